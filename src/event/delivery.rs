//! The message `Delivery`, around an event that stays the bytes that arrived.

use bytes::{BufMut, Bytes};
use prost::encoding::{self, WireType, encode_key, encode_varint};
use prost_types::Timestamp;

const NANOS_IN_SECOND: u64 = 1_000_000_000;

/// What a delivery takes in a response beside its event, at most.
pub const DELIVERY_OVERHEAD: usize = 96;

#[derive(Clone, Default, Debug)]
pub struct Delivery {
    pub offset: u64,
    pub sequence: u64,
    pub event: Bytes,
    pub attempt: u32,
    pub accepted_nanos: u64,
    pub lease: u64,
    pub journal: u64,
    pub requeues: u32,
}

impl Delivery {
    /// Appends the message up to its event's bytes, which come last.
    pub fn put_head(&self, out: &mut Vec<u8>) {
        put_number(1, self.offset, out);
        put_number(2, self.sequence, out);
        put_number(4, self.attempt.into(), out);
        encoding::message::encode(5, &timestamp(self.accepted_nanos), out);
        put_number(6, self.lease, out);
        if self.journal != 0 {
            encoding::fixed64::encode(7, &self.journal, out);
        }
        put_number(8, self.requeues.into(), out);
        put_length(3, self.event.len(), out);
    }
}

/// From nanoseconds since 1970.
pub fn timestamp(nanos: u64) -> Timestamp {
    Timestamp { seconds: (nanos / NANOS_IN_SECOND) as i64, nanos: (nanos % NANOS_IN_SECOND) as i32 }
}

/// Appends a varint field, unless it has the default value.
pub fn put_number(tag: u32, number: u64, out: &mut impl BufMut) {
    if number != 0 {
        encoding::uint64::encode(tag, &number, out);
    }
}

/// Appends the start of a field that has `length` bytes.
pub fn put_length(tag: u32, length: usize, out: &mut impl BufMut) {
    encode_key(tag, WireType::LengthDelimited, out);
    encode_varint(length as u64, out);
}
