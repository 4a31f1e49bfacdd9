//! What a broker is told about an event beside its body.

use super::handler::push_idempotency_key;
use crate::{
    event::{Delivery, Skimmed},
    format::operation_word,
};

#[derive(Clone, Default, Debug)]
pub struct Label {
    /// The key, publisher, name and idempotency key, in one allocation.
    text: String,
    ends: [usize; 3],
    pub operation: &'static str,
}

impl Label {
    pub fn of(delivery: &Delivery) -> Result<Self, String> {
        let event = Skimmed::read_allowing_notices(&delivery.event).map_err(|invalid| invalid.cause)?;
        let mut text = record_key(&event);
        let ends = ["", event.publisher, event.name].map(|part| {
            text.push_str(part);
            text.len()
        });
        push_idempotency_key(delivery, &mut text);
        Ok(Self { text, ends, operation: operation_word(event.operation) })
    }

    /// Names the record. Brokers store it and partition by it, so it must never change.
    pub fn key(&self) -> &str {
        &self.text[..self.ends[0]]
    }

    pub fn publisher(&self) -> &str {
        &self.text[self.ends[0]..self.ends[1]]
    }

    pub fn name(&self) -> &str {
        &self.text[self.ends[1]..self.ends[2]]
    }

    pub fn idempotency_key(&self) -> &str {
        &self.text[self.ends[2]..]
    }
}

/// The ordering key, or else `publisher:name:value:value` with the key's new values.
fn record_key(event: &Skimmed) -> String {
    if !event.ordering_key.is_empty() {
        return String::from_utf8_lossy(event.ordering_key).into_owned();
    }
    let mut key = String::with_capacity(96);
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
