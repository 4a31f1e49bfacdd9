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
    change::{Change, Record},
    json::{Json, Object},
    own,
    read::{Output, Skipped},
};
use crate::event::KEY_FIELDS;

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

/// What topic routing adds to a key. It is no column.
const ROUTED_TABLE: &str = "__dbz__physicalTableIdentifier";

#[derive(Default)]
pub struct Debezium {
    schemas: Schemas,
}

impl Debezium {
    pub fn recognizes(line: &Object) -> bool {
        is_envelope(line) || line.has("op") || skipped(line).is_some()
    }

    /// Stricter than `recognizes`, for what may as well be anybody's record.
    pub fn is_change(line: &Object) -> bool {
        let is_payload = |payload: &Object| payload.has_all(&["op", "source", "ts_ms"]);
        let payload = line.read("payload", Json::object).ok().flatten().filter(|_| is_envelope(line));
        is_payload(payload.as_ref().unwrap_or(line))
    }

    pub fn read(&mut self, line: &Object, key: Option<&Object>, out: &mut Output) -> Result<(), String> {
        let Some((payload, schema)) = self.open(line)? else { return out.skip(Skipped::KafkaTombstone) };
        let Some(op) = payload.read("op", Json::text)? else {
            return out.skip(skipped(&payload).ok_or(
                "it has no \"op\", so it is no Debezium change event; if a transform such as ExtractNewRecordState \
                 flattened it, take that out",
            )?);
        };
        let Some(operation) = operation(&op)? else { return out.skip(Skipped::LogMessage) };
        let source = payload.read("source", Json::object)?.unwrap_or_default();
        let mut event = read_source(&source).map_err(|cause| format!("source: {cause}"))?;
        event.set_operation(operation);
        add_outer_members(&payload, &mut event)?;
        let change = read_records(&payload, schema, event)?;
        self.push_with_key(change, key, &source, out)
    }

    /// Debezium's CloudEvents have the members of `source` as attributes, and only the records as data.
    pub fn read_cloud_event(
        &mut self,
        cloud: &Object,
        data: Option<&Object>,
        key: Option<&Object>,
        out: &mut Output,
    ) -> Result<(), String> {
        let source = cloud.with_prefix("iodebezium");
        let op = source.read("op", Json::text)?.unwrap_or_default();
        let Some(operation) = operation(&op)? else { return out.skip(Skipped::LogMessage) };
        let mut event = read_source(&source)?;
        event.set_operation(operation);
        event.time = event.time.or(cloud.read("time", own::time)?);
        let opened = data.map(|data| self.open(data)).transpose()?.flatten();
        let (payload, schema) = opened.unwrap_or_default();
        let change = read_records(&payload, schema, event).map_err(|cause| format!("data: {cause}"))?;
        self.push_with_key(change, key, &source, out)
    }

    /// The payload and its schema, whether or not they come in an envelope. A tombstone has neither.
    fn open<'a>(&mut self, line: &Object<'a>) -> Result<Option<(Object<'a>, Option<&Schema>)>, String> {
        if !is_envelope(line) {
            return Ok(Some((line.clone(), None)));
        }
        let Some(payload) = line.read("payload", Json::object)? else { return Ok(None) };
        Ok(Some((payload, line.read("schema", |schema| self.schemas.get(schema))?)))
    }

    fn push_with_key(
        &mut self,
        mut change: Change,
        key: Option<&Object>,
        source: &Object,
        out: &mut Output,
    ) -> Result<(), String> {
        let in_key = |cause| format!("key: {cause}");
        let Some(key) = key.filter(|_| change.event.operation() != Operation::Truncate) else {
            return out.push(change);
        };
        // A table's key may be a column named `payload`.
        let is_bare = key.read("payload", |json| Ok(json.is_object())) == Ok(Some(false));
        let opened = if is_bare { Some((key.clone(), None)) } else { self.open(key).map_err(in_key)? };
        let (key, schema) = opened.unwrap_or_default();
        let record = match key.read("id", Ok)?.filter(|_| source.has("collection")) {
            Some(id) => {
                change.event.key_fields = vec![mongodb::KEY.into()];
                mongodb::key(id)
            }
            None => {
                let mut fields = Vec::new();
                for (name, json) in key.members().filter(|(name, _)| *name != ROUTED_TABLE).take(KEY_FIELDS + 1) {
                    let kind = logical::decode(json, schema.and_then(|schema| schema.field(name))).map_err(in_key)?;
                    fields.push((name.to_owned().into(), kind.into()));
                    change.event.key_fields.push(name.into());
                }
                Record::new(fields)
            }
        };
        let record = record.map_err(in_key)?;
        if change.event.operation() == Operation::Delete {
            change.before.fill(&record);
        }
        out.push(change)
    }
}

fn is_envelope(line: &Object) -> bool {
    line.has("payload") && line.members().len() == 1 + usize::from(line.has("schema"))
}

/// Each kind must show all its marks: a row that was taken for one would be lost.
fn skipped(payload: &Object) -> Option<Skipped> {
    let has = |keys: &[&str]| payload.has_all(keys);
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

/// A log message has none.
fn operation(op: &str) -> Result<Option<Operation>, String> {
    Ok(Some(match &*op.to_ascii_lowercase() {
        "c" => Operation::Create,
        "u" => Operation::Update,
        "d" => Operation::Delete,
        "r" => Operation::Load,
        "t" => Operation::Truncate,
        "m" => return Ok(None),
        _ => return Err(format!("op: expected c, u, d, r or t, found {}", super::quoted(op))),
    }))
}

/// What the payload says beside `source`.
fn add_outer_members(payload: &Object, event: &mut Event) -> Result<(), String> {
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
    Ok(())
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

fn read_records<'a>(payload: &Object<'a>, schema: Option<&Schema>, mut event: Event) -> Result<Change<'a>, String> {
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
    let (before, after) = (before.unwrap_or_default(), after.unwrap_or_default());
    if documents && (before.has(mongodb::KEY) || after.has(mongodb::KEY)) {
        event.key_fields = vec![mongodb::KEY.into()];
    }
    Ok(Change { event, before, after })
}

fn row<'a>(json: Json<'a>, schema: Option<&Schema>) -> Result<Record<'a>, String> {
    json.record(|name, json| match schema.and_then(|schema| schema.field(name)) {
        _ if is_unavailable(json) => Ok(None),
        None => json.field().map(Some),
        schema => logical::decode(json, schema).map(|kind| Some(kind.into())),
    })
}

/// The placeholder takes the shape of its column: text, bytes, an array of either or of its bytes, or a map.
fn is_unavailable(json: Json) -> bool {
    let is_placeholder = |json: Json| {
        json.is_text() && json.text().is_ok_and(|text| text == UNAVAILABLE || text == UNAVAILABLE_IN_BASE64)
    };
    if !(UNAVAILABLE.len()..=256).contains(&json.raw().len()) {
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
