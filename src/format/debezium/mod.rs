//! Reads and writes Debezium's change events, as Kafka Connect's JSON converter and Debezium Server write them.

mod logical;
mod mongodb;
mod schema;
mod write;

use std::collections::BTreeMap;

use changehub::proto::{Event, Operation, Origin};
use prost_types::Timestamp;

pub use self::write::write;
use self::{
    logical::{MICROS, MILLIS, NANOS},
    schema::{Schema, Schemas},
};
use super::{
    json::{Json, Object, Record},
    read::{Parsed, Skipped},
};

/// The members of `source` that say where a change happened, and where it is in the database's log.
const ATTRIBUTES: [&str; 13] = [
    "db",
    "schema",
    "file",
    "pos",
    "row",
    "gtid",
    "lsn",
    "scn",
    "commit_scn",
    "change_lsn",
    "commit_lsn",
    "event_serial_no",
    "ord",
];

/// Stands for a large value that did not change, and that the database therefore left out of its log.
const UNAVAILABLE: &str = "__debezium_unavailable_value";
const UNAVAILABLE_IN_BASE64: &str = "X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ==";

#[derive(Default)]
pub struct Debezium {
    schemas: Schemas,
}

impl Debezium {
    pub fn recognizes(line: &Object) -> bool {
        if line.has("operation") || line.has("publisher") {
            return false;
        }
        is_envelope(line) || line.has("op") || skipped(line).is_some()
    }

    pub fn read(&mut self, line: &Object) -> Result<Parsed, String> {
        if !is_envelope(line) {
            return read_payload(line, None);
        }
        match line.read("payload", Json::object)? {
            Some(payload) => read_payload(&payload, line.read("schema", |schema| self.schemas.get(schema))?),
            None => Ok(Parsed::Skipped(Skipped::KafkaTombstone)),
        }
    }
}

fn is_envelope(line: &Object) -> bool {
    line.has("payload") && line.members().len() == 1 + usize::from(line.has("schema"))
}

/// Each kind must show all its marks: a row that was taken for one would be lost.
fn skipped(payload: &Object) -> Option<Skipped> {
    let has = |keys: &[&str]| keys.iter().all(|key| payload.has(key));
    if has(&["ts_ms"]) && payload.members().len() == 1 {
        Some(Skipped::Heartbeat)
    } else if has(&["status", "id", "event_count", "data_collections"]) {
        Some(Skipped::TransactionMarker)
    } else if has(&["source", "ddl"]) || has(&["source", "tableChanges"]) {
        Some(Skipped::SchemaChange)
    } else {
        None
    }
}

fn read_payload(payload: &Object, schema: Option<&Schema>) -> Result<Parsed, String> {
    let Some(op) = payload.read("op", Json::text)? else {
        return skipped(payload).map(Parsed::Skipped).ok_or_else(|| {
            "it has no \"op\", so it is no Debezium change event; if a transform such as ExtractNewRecordState \
             flattened it, take that out"
                .into()
        });
    };
    let operation = match &*op.to_ascii_lowercase() {
        "c" => Operation::Create,
        "u" => Operation::Update,
        "d" => Operation::Delete,
        "r" => Operation::Load,
        "t" => Operation::Truncate,
        "m" => return Ok(Parsed::Skipped(Skipped::LogMessage)),
        _ => return Err(format!("op: expected c, u, d, r or t, found {}", super::quoted(&op))),
    };
    let mut event = payload.read("source", |source| read_source(&source.object()?))?.unwrap_or_default();
    event.set_operation(operation);
    if event.time.is_none() {
        event.time = time(payload)?;
    }
    let transaction = payload.read("transaction", |transaction| transaction.object()?.read("id", Json::label))?;
    if let Some(id) = transaction.flatten() {
        let origin = event.origin.get_or_insert_default();
        // PostgreSQL's has a log position in it, and so differs within a transaction. Its txId does not.
        if origin.transaction.is_empty() {
            origin.transaction = id;
        }
    }
    read_records(payload, schema, &mut event)?;
    Ok(Parsed::Event(event))
}

fn read_source(source: &Object) -> Result<Event, String> {
    let text = |key| source.read(key, Json::label).map(|text| text.filter(|text| !text.is_empty()));
    let mut attributes = BTreeMap::new();
    for key in ATTRIBUTES {
        attributes.extend(text(key)?.map(|value| (key.to_owned(), value)));
    }
    let origin = Origin {
        user: text("user_name")?.unwrap_or_default(),
        transaction: text("txId")?.unwrap_or_default(),
        ..Origin::default()
    };
    Ok(Event {
        publisher: text("name")?.unwrap_or_default(),
        name: text("table")?.or(text("collection")?).unwrap_or_default(),
        time: time(source)?,
        origin: (origin != Origin::default()).then_some(origin),
        attributes,
        ..Event::default()
    })
}

/// The finest of the times given. Snapshots by older versions give 0 for none.
fn time(object: &Object) -> Result<Option<Timestamp>, String> {
    for (key, unit) in [("ts_ns", NANOS), ("ts_us", MICROS), ("ts_ms", MILLIS)] {
        if let Some(count) = object.read(key, Json::integer)?.filter(|count| *count != 0) {
            return Ok(Some(logical::since_epoch(count, unit)));
        }
    }
    Ok(None)
}

fn read_records(payload: &Object, schema: Option<&Schema>, event: &mut Event) -> Result<(), String> {
    let mut documents = false;
    let mut read = |side| {
        payload.read(side, |json| {
            documents |= json.is_text();
            if json.is_text() {
                mongodb::document(&json.text()?)
            } else {
                row(json, schema.and_then(|s| s.field(side)))
            }
        })
    };
    let (before, after) = (read("before")?, read("after")?);
    if after.is_none() && matches!(event.operation(), Operation::Create | Operation::Update | Operation::Load) {
        return Err(if payload.has("updateDescription") || payload.has("patch") {
            "the update lacks its document; set the connector's capture.mode to change_streams_update_full".into()
        } else {
            "it has no \"after\", which only a delete or a truncate may lack".into()
        });
    }
    (event.before, event.after) = (before.unwrap_or_default(), after.unwrap_or_default());
    if documents && (event.before.contains_key(mongodb::KEY) || event.after.contains_key(mongodb::KEY)) {
        event.key_fields = vec![mongodb::KEY.into()];
    }
    Ok(())
}

fn row(json: Json, schema: Option<&Schema>) -> Result<Record, String> {
    json.record(|name, field| {
        if is_unavailable(field) {
            return Ok(None);
        }
        logical::decode(field, schema.and_then(|schema| schema.field(name))).map(Some)
    })
}

/// The placeholder takes the shape of its column: text, bytes, an array of either or of its bytes, or a map.
fn is_unavailable(json: Json) -> bool {
    let is_placeholder = |json: Json| {
        json.is_text() && json.text().is_ok_and(|text| text == UNAVAILABLE || text == UNAVAILABLE_IN_BASE64)
    };
    if json.raw().len() > 256 {
        false
    } else if json.is_array() {
        let items: Vec<_> = json.array().into_iter().flatten().collect();
        matches!(items[..], [item] if is_placeholder(item))
            || items.iter().map(|item| item.raw().parse().ok()).eq(UNAVAILABLE.bytes().map(Some))
    } else if json.is_object() {
        json.object().is_ok_and(|map| map.members().map(|(key, _)| key).eq([UNAVAILABLE]))
    } else if json.raw().starts_with("\"{") && json.raw().contains(UNAVAILABLE) {
        // An hstore column is a map in JSON text.
        json.text().is_ok_and(|text| Json::parse(&text).is_ok_and(is_unavailable))
    } else {
        is_placeholder(json)
    }
}
