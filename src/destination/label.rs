//! What a broker is told about an event beside its body.

use super::handler::Parcel;
use crate::{event::Skimmed, format::operation_word};

pub struct Label<'a> {
    pub publisher: &'a str,
    pub name: &'a str,
    pub operation: &'static str,
    /// Names the record. Brokers store it and partition by it, so it must never change.
    pub key: String,
}

impl<'a> Label<'a> {
    pub fn of(parcel: &'a Parcel) -> Result<Self, String> {
        let event = Skimmed::read_allowing_notices(&parcel.delivery.event).map_err(|invalid| invalid.cause)?;
        let operation = operation_word(event.operation);
        Ok(Self { publisher: event.publisher, name: event.name, operation, key: record_key(&event) })
    }
}

/// The ordering key, or else `publisher:name:value:value` with the key's new values.
fn record_key(event: &Skimmed) -> String {
    if !event.ordering_key.is_empty() {
        return String::from_utf8_lossy(event.ordering_key).into_owned();
    }
    let mut key = String::with_capacity(64);
    push_part(event.publisher, &mut key);
    push_part(event.name, &mut key);
    key.make_ascii_lowercase();
    if event.key.is_some() {
        for (_, value) in event.key_fields().filter_map(|name| event.key_values(name)) {
            push_part(&value.key_text(), &mut key);
        }
    }
    key.pop();
    key
}

fn push_part(part: &str, key: &mut String) {
    for character in part.chars() {
        if matches!(character, ':' | '\\') {
            key.push('\\');
        }
        key.push(character);
    }
    key.push(':');
}

#[cfg(test)]
mod tests {
    use changehub::proto::{Event, Operation, Value};
    use prost::Message;

    use super::*;

    fn key(event: Event) -> String {
        record_key(&Skimmed::read(&event.encode_to_vec()).unwrap())
    }

    #[test]
    fn a_record_has_one_key_and_no_other_record_has_it() {
        let line = |operation| Event::new("Shop", "Lines", operation).with_key_fields(["a", "b"]);
        assert_eq!(key(line(Operation::Create).with_after("a", "X").with_after("b", 7)), "shop:lines:X:7");
        let deleted = line(Operation::Delete).with_before("a", "X").with_before("b", Value::decimal("7.0"));
        assert_eq!(key(deleted), "shop:lines:X:7");
        assert_eq!(key(line(Operation::Create).with_after("a", "1:2").with_after("b", "\\")), r"shop:lines:1\:2:\\");
        let moved = line(Operation::Update).with_before("a", 1).with_after("a", 2).with_after("b", "");
        assert_eq!(key(moved.clone()), "shop:lines:2:");
        assert_eq!(key(Event { ordering_key: "Order:5".into(), ..moved }), "Order:5");
        assert_eq!(key(line(Operation::Truncate)), "shop:lines");
    }
}
