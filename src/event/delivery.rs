//! The message `Delivery`, around an event that stays the bytes that arrived.

use bytes::Bytes;
use changehub::{Received, proto};
use prost::{Message, encoding::WireType};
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
        put_length(5, 0, out);
        let time_start = out.len();
        put_number(1, self.accepted_nanos / NANOS_IN_SECOND, out);
        put_number(2, self.accepted_nanos % NANOS_IN_SECOND, out);
        out[time_start - 1] = (out.len() - time_start) as u8;
        put_number(6, self.lease, out);
        if self.journal != 0 {
            put_key(7, WireType::SixtyFourBit, out);
            out.extend_from_slice(&self.journal.to_le_bytes());
        }
        put_number(8, self.requeues.into(), out);
        put_length(3, self.event.len(), out);
    }
}

impl From<proto::Delivery> for Delivery {
    fn from(delivery: proto::Delivery) -> Self {
        let proto::Delivery { offset, sequence, event, attempt, accept_time, lease, journal, requeues } = delivery;
        let (event, accepted_nanos) =
            (event.unwrap_or_default().encode_to_vec().into(), nanos(accept_time.unwrap_or_default()));
        Self { offset, sequence, event, attempt, accepted_nanos, lease, journal, requeues }
    }
}

/// Without the lease.
impl From<&Received> for Delivery {
    fn from(received: &Received) -> Self {
        Self {
            offset: received.offset(),
            sequence: received.sequence(),
            event: Bytes::copy_from_slice(received.encoded_event()),
            attempt: received.attempt(),
            accepted_nanos: nanos(received.accept_time()),
            lease: 0,
            journal: received.journal(),
            requeues: received.requeues(),
        }
    }
}

fn nanos(time: Timestamp) -> u64 {
    (time.seconds as u64).saturating_mul(NANOS_IN_SECOND).saturating_add(time.nanos as u64)
}

/// From nanoseconds since 1970.
pub fn timestamp(nanos: u64) -> Timestamp {
    Timestamp { seconds: (nanos / NANOS_IN_SECOND) as i64, nanos: (nanos % NANOS_IN_SECOND) as i32 }
}

/// prost's own goes through `BufMut` a byte at a time, which is slow on this path.
pub fn put_varint(mut number: u64, out: &mut Vec<u8>) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}

fn put_key(tag: u32, wire_type: WireType, out: &mut Vec<u8>) {
    put_varint(u64::from(tag) << 3 | wire_type as u64, out);
}

/// Appends a varint field, unless it has the default value.
pub fn put_number(tag: u32, number: u64, out: &mut Vec<u8>) {
    if number != 0 {
        put_key(tag, WireType::Varint, out);
        put_varint(number, out);
    }
}

/// Appends the start of a field that has `length` bytes.
pub fn put_length(tag: u32, length: usize, out: &mut Vec<u8>) {
    put_key(tag, WireType::LengthDelimited, out);
    put_varint(length as u64, out);
}
