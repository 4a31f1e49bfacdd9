//! Events and values as the agent protocol writes them, and when two of them are the same.

use std::collections::BTreeMap;

use bigdecimal::BigDecimal;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

/// Field names, and their values as `KIND:TEXT`.
pub type Record = BTreeMap<String, String>;

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct Event {
    pub publisher: String,
    pub name: String,
    pub operation: String,
    pub key_fields: Vec<String>,
    pub before: Record,
    pub after: Record,
}

/// A create of `shop:orders`.
pub fn order(id: i64) -> Event {
    Event {
        publisher: "shop".into(),
        name: "orders".into(),
        operation: "create".into(),
        key_fields: vec!["id".into()],
        before: Record::new(),
        after: [("id".into(), format!("int:{id}"))].into(),
    }
}

impl Event {
    pub fn with(mut self, field: &str, value: String) -> Self {
        self.after.insert(field.into(), value);
        self
    }
}

/// A line for each field that did not arrive as it was sent.
pub fn differences(sent: &Record, received: &Record) -> Vec<String> {
    let added = received.keys().filter(|field| !sent.contains_key(*field));
    let difference = |field| match (sent.get(field), received.get(field)) {
        (Some(sent), Some(received)) if essence(sent) == essence(received) => None,
        (sent, received) => Some(format!("{field}: sent {sent:?}, received {received:?}")),
    };
    sent.keys().chain(added).filter_map(difference).collect()
}

/// The one spelling of a value, which leaves out only what a client need not keep.
fn essence(value: &str) -> String {
    match value.split_once(':') {
        Some(("double", bits)) if u64::from_str_radix(bits, 16).is_ok_and(|bits| f64::from_bits(bits).is_nan()) => {
            "double:nan".into()
        }
        Some(("decimal", number)) => format!("decimal:{}", digits_and_scale(number)),
        Some(("json", text)) => format!("json:{}", json_essence(text)),
        _ => value.into(),
    }
}

fn digits_and_scale(number: &str) -> String {
    number.parse::<BigDecimal>().map_or(number.into(), |number| format!("{:?}", number.into_bigint_and_exponent()))
}

fn json_essence(text: &str) -> String {
    if let Ok(items) = serde_json::from_str::<Vec<&RawValue>>(text) {
        format!("{:?}", Vec::from_iter(items.iter().map(|item| json_essence(item.get()))))
    } else if let Ok(members) = serde_json::from_str::<BTreeMap<String, &RawValue>>(text) {
        format!("{:?}", BTreeMap::from_iter(members.iter().map(|(name, item)| (name, json_essence(item.get())))))
    } else if let Ok(string) = serde_json::from_str::<String>(text) {
        format!("{string:?}")
    } else {
        digits_and_scale(text)
    }
}

#[test]
fn only_spelling_may_differ() {
    for (sent, received, same) in [
        ("decimal:1.20e3", "decimal:1.20E+3", true),
        ("decimal:1.20e3", "decimal:1200", false),
        ("decimal:1.50", "decimal:1.5", false),
        ("decimal:42", "int:42", false),
        ("double:7ff8000000000000", "double:fff8000000000001", true),
        ("double:8000000000000000", "double:0000000000000000", false),
        (r#"json:{"a":["Å",1],"b":null}"#, r#"json:{ "b": null, "a": ["\u00c5", 1] }"#, true),
        ("json:[9007199254740993]", "json:[9007199254740992]", false),
        ("json:[12.50]", "json:[12.5]", false),
        ("json:[1]", r#"json:["1"]"#, false),
    ] {
        let [sent, received] = [sent, received].map(|value| Record::from([("field".into(), value.into())]));
        assert_eq!(differences(&sent, &received).is_empty(), same, "{sent:?} and {received:?}");
    }
    let null = Record::from([("field".into(), "null:".into())]);
    assert_eq!((differences(&null, &Record::new()).len(), differences(&Record::new(), &null).len()), (1, 1));
}
