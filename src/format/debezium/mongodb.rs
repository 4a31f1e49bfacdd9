//! Reads MongoDB's documents, which Debezium sends as Extended JSON in text.

use changehub::proto::value::Kind;

use super::logical::{MILLIS, since_epoch};
use crate::format::{
    change::Record,
    json::{self, Json},
};

pub const KEY: &str = "_id";

/// Nested documents and arrays stay as they were written.
pub fn document(text: &str) -> Result<Record<'static>, String> {
    let document = Json::parse(text).map_err(|_| "expected an object, or a MongoDB document as JSON text")?;
    let read = |_: &str, json| unwrapped(json).map_or_else(|| json.value(), Ok).map(|kind| Some(kind.into()));
    document.record(read).map(Record::into_owned)
}

/// From the `id` of a message's key, which is the document's `_id` as JSON text.
pub fn key(id: Json) -> Result<Record<'static>, String> {
    let text = id.label()?;
    let id = Json::parse(&text).unwrap_or(id);
    Record::new(vec![(KEY.into(), unwrapped(id).map_or_else(|| id.value(), Ok)?.into())])
}

/// The value inside a wrapper such as `{"$oid": ...}`, when the hub has a kind that holds all of it.
fn unwrapped(field: Json) -> Option<Kind> {
    let object = field.is_object().then(|| field.object())?.ok()?;
    let members: Vec<_> = object.members().take(3).collect();
    match members[..] {
        [("$oid", id)] => Some(Kind::StringValue(id.text().ok()?.into())),
        [("$numberInt" | "$numberLong", number)] => number.integer().ok().map(Kind::IntValue),
        [("$numberDouble", number)] => number.text().ok()?.parse().ok().map(Kind::DoubleValue),
        [("$numberDecimal", number)] => {
            let text = number.text().ok()?;
            let number = Json::parse(&text).ok().filter(|json| json.is_number());
            Some(Kind::DecimalValue(number?.raw().into()))
        }
        [("$date", date)] if date.is_text() => json::timestamp(&date.text().ok()?).map(Kind::TimestampValue),
        [("$date", date)] => {
            let millis = if date.is_object() { date.object().ok()?.read("$numberLong", Ok).ok()?? } else { date };
            json::within_timestamps(since_epoch(millis.integer().ok()?, MILLIS)).map(Kind::TimestampValue)
        }
        [("$binary", bytes), ("$type", subtype)] if subtype.raw() == "\"00\"" => {
            bytes.bytes().ok().map(Kind::BytesValue)
        }
        _ => None,
    }
}
