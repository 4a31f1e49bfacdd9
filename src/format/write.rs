//! Writes deliveries in the hub's own JSON.

use std::{collections::BTreeMap, fmt::Display, io::Write};

use base64::{Engine, prelude::BASE64_STANDARD};
use changehub::proto::{Delivery, Event, Operation, Origin, Value, value::Kind};

use crate::event::{ValueRef, same_value};

/// Appends `delivery` as one JSON object, without a newline. What is not set is left out.
pub fn write_delivery(delivery: &Delivery, out: &mut Vec<u8>) {
    let mut object = ObjectWriter::open(out);
    if let Some(event) = &delivery.event {
        write_event(event, &mut object);
    }
    // A tail has no journal, and so no offset.
    let journaled = delivery.offset != 0;
    if journaled {
        write_integer(delivery.offset, object.key("offset"));
    }
    write_integer(delivery.sequence, object.key("sequence"));
    if journaled {
        write_integer(delivery.attempt, object.key("attempt"));
    }
    if let Some(time) = delivery.accept_time {
        write_quoted(time, object.key("accept_time"));
    }
    if journaled {
        write_quoted(format_args!("{:016x}", delivery.journal), object.key("journal"));
        write_integer(delivery.requeues, object.key("requeues"));
    }
    object.close();
}

fn write_event(event: &Event, object: &mut ObjectWriter) {
    object.text("publisher", &event.publisher);
    object.text("name", &event.name);
    match Operation::try_from(event.operation) {
        Ok(operation) => object.text("operation", operation_word(operation)),
        Err(_) => write_integer(event.operation, object.key("operation")),
    }
    if !event.key_fields.is_empty() {
        write_texts(event.key_fields.iter(), object.key("key_fields"));
    }
    for (key, record) in [("before", &event.before), ("after", &event.after)] {
        if !record.is_empty() {
            write_record(record, object.key(key));
        }
    }
    if event.operation() == Operation::Update {
        let differs = |old, new| !same_value(borrowed(old), borrowed(new));
        let changed =
            event.after.iter().filter(|(name, new)| event.before.get(*name).is_none_or(|old| differs(old, new)));
        write_texts(changed.map(|(name, _)| name), object.key("changed"));
    }
    object.text("id", &event.id);
    if let Some(time) = event.time {
        write_quoted(time, object.key("time"));
    }
    if let Some(origin) = &event.origin {
        write_origin(origin, object.key("origin"));
    }
    object.text("company", &event.company);
    object.text("division", &event.division);
    if !event.attributes.is_empty() {
        let mut attributes = ObjectWriter::open(object.key("attributes"));
        event.attributes.iter().for_each(|(name, text)| write_text(text, attributes.key(name)));
        attributes.close();
    }
    if !event.payload.is_empty() {
        write_quoted(BASE64_STANDARD.encode(&event.payload), object.key("payload"));
    }
    object.text("content_type", &event.content_type);
    object.text("ordering_key", &event.ordering_key);
    if event.priority != 0 {
        write_integer(event.priority, object.key("priority"));
    }
    if let Some(ttl) = event.ttl {
        write_quoted(ttl, object.key("ttl"));
    }
}

/// So that `changed` agrees with a condition's `changed()`.
fn borrowed(value: &Value) -> ValueRef<'_> {
    match &value.kind {
        None | Some(Kind::NullValue(_)) => ValueRef::Null,
        Some(Kind::BoolValue(truth)) => ValueRef::Bool(*truth),
        Some(Kind::IntValue(number)) => ValueRef::Int(*number),
        Some(Kind::DoubleValue(number)) => ValueRef::Double(*number),
        Some(Kind::StringValue(text)) => ValueRef::Text(text),
        Some(Kind::BytesValue(bytes)) => ValueRef::Bytes(bytes),
        Some(Kind::DecimalValue(digits)) => ValueRef::Decimal(digits),
        Some(Kind::TimestampValue(time)) => ValueRef::Timestamp(*time),
        Some(Kind::JsonValue(json)) => ValueRef::Json(json),
    }
}

pub fn operation_word(operation: Operation) -> &'static str {
    match operation {
        Operation::Unspecified => "",
        Operation::Create => "create",
        Operation::Update => "update",
        Operation::Delete => "delete",
        Operation::Start => "start",
        Operation::Exit => "exit",
        Operation::Fail => "fail",
        Operation::Request => "request",
        Operation::Response => "response",
        Operation::Load => "load",
        Operation::Truncate => "truncate",
    }
}

fn write_origin(origin: &Origin, out: &mut Vec<u8>) {
    let mut object = ObjectWriter::open(out);
    object.text("program", &origin.program);
    object.text("initial_program", &origin.initial_program);
    object.text("user", &origin.user);
    object.text("transaction", &origin.transaction);
    object.close();
}

fn write_record(record: &BTreeMap<String, Value>, out: &mut Vec<u8>) {
    let mut object = ObjectWriter::open(out);
    record.iter().for_each(|(name, value)| write_value(value.kind.as_ref(), object.key(name)));
    object.close();
}

pub(super) fn write_value(kind: Option<&Kind>, out: &mut Vec<u8>) {
    match kind {
        None | Some(Kind::NullValue(_)) => out.extend_from_slice(b"null"),
        Some(Kind::BoolValue(truth)) => out.extend_from_slice(if *truth { b"true" } else { b"false" }),
        Some(Kind::IntValue(number)) => write_integer(*number, out),
        Some(Kind::DoubleValue(number)) => write_double(*number, out),
        Some(Kind::StringValue(text)) => write_text(text, out),
        Some(Kind::BytesValue(bytes)) => write_quoted(BASE64_STANDARD.encode(bytes), out),
        Some(Kind::DecimalValue(digits)) => out.extend_from_slice(digits.as_bytes()),
        Some(Kind::TimestampValue(time)) => write_quoted(time, out),
        Some(Kind::JsonValue(json)) => write_on_one_line(json, out),
    }
}

fn write_integer(number: impl itoa::Integer, out: &mut Vec<u8>) {
    out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
}

/// JSON has no number for NaN and the infinities, so they are text, spelled as in protobuf's JSON.
fn write_double(number: f64, out: &mut Vec<u8>) {
    match serde_json::Number::from_f64(number) {
        Some(finite) => write_plain(finite, out),
        None if number.is_nan() => write_quoted("NaN", out),
        None => write_quoted(if number > 0.0 { "Infinity" } else { "-Infinity" }, out),
    }
}

fn write_plain(shown: impl Display, out: &mut Vec<u8>) {
    write!(out, "{shown}").expect("a Vec takes every write");
}

/// For text that needs no escapes.
fn write_quoted(shown: impl Display, out: &mut Vec<u8>) {
    write_plain(format_args!("\"{shown}\""), out);
}

fn write_texts<'a>(texts: impl Iterator<Item = &'a String>, out: &mut Vec<u8>) {
    out.push(b'[');
    for (index, text) in texts.enumerate() {
        if index > 0 {
            out.push(b',');
        }
        write_text(text, out);
    }
    out.push(b']');
}

/// `text` in double quotes, with all escaped that a terminal would obey.
pub fn json_text(text: &str) -> String {
    let mut out = Vec::new();
    write_text(text, &mut out);
    String::from_utf8(out).expect("JSON is written as UTF-8")
}

fn write_text(text: &str, out: &mut Vec<u8>) {
    out.push(b'"');
    if text.bytes().all(|byte| matches!(byte, b' '..=b'~') && byte != b'"' && byte != b'\\') {
        out.extend_from_slice(text.as_bytes());
    } else {
        for character in text.chars() {
            match character {
                '"' | '\\' => out.extend_from_slice(&[b'\\', character as u8]),
                '\n' => out.extend_from_slice(b"\\n"),
                '\r' => out.extend_from_slice(b"\\r"),
                '\t' => out.extend_from_slice(b"\\t"),
                _ => write_character(character, out),
            }
        }
    }
    out.push(b'"');
}

/// Escapes more than JSON asks for: all that a terminal would obey, or a reader take for the end of a line.
fn write_character(character: char, out: &mut Vec<u8>) {
    if character.is_control() || matches!(character, '\u{2028}' | '\u{2029}') {
        write_plain(format_args!("\\u{:04x}", u32::from(character)), out);
    } else {
        out.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes());
    }
}

/// Copies JSON without the white space between its tokens. Numbers keep their digits, and keys their order.
fn write_on_one_line(json: &str, out: &mut Vec<u8>) {
    let (mut in_text, mut escaped) = (false, false);
    for character in json.chars() {
        if in_text || !character.is_ascii_whitespace() {
            write_character(character, out);
        }
        in_text ^= character == '"' && !escaped;
        escaped = character == '\\' && !escaped;
    }
}

pub(super) struct ObjectWriter<'a> {
    out: &'a mut Vec<u8>,
    empty: bool,
}

impl<'a> ObjectWriter<'a> {
    pub fn open(out: &'a mut Vec<u8>) -> Self {
        out.push(b'{');
        Self { out, empty: true }
    }

    /// Begins a member, and returns where its value goes.
    pub fn key(&mut self, key: &str) -> &mut Vec<u8> {
        if !std::mem::take(&mut self.empty) {
            self.out.push(b',');
        }
        write_text(key, self.out);
        self.out.push(b':');
        self.out
    }

    fn text(&mut self, key: &str, text: &str) {
        if !text.is_empty() {
            write_text(text, self.key(key));
        }
    }

    pub fn close(self) {
        self.out.push(b'}');
    }
}
