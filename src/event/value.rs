//! A field's value, borrowed from the event's bytes.

use prost_types::Timestamp;

#[derive(Clone, Copy, PartialEq, Debug)]
pub enum ValueRef<'a> {
    Null,
    Bool(bool),
    Int(i64),
    Double(f64),
    Text(&'a str),
    Bytes(&'a [u8]),
    Decimal(&'a str),
    Timestamp(Timestamp),
    Json(&'a str),
}

/// Whether a field is unchanged.
pub fn same_value(a: ValueRef, b: ValueRef) -> bool {
    a == b
}
