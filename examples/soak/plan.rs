//! The load: who publishes, who subscribes, and what each event must look like.

use std::time::SystemTime;

use changehub::proto::{Event, Operation, Ordering};

/// How many records a stream changes in turn.
pub const KEYS: u64 = 250;

/// A stream is what one publisher sends: events numbered from 0. Its remainder by this is its publisher's slot.
pub const PUBLISHERS: u64 = 4;

/// This stream's events have ids, and it goes on from its last answer when its publisher is killed. The others rely on
/// producer numbers, and end with their publisher.
pub const STREAM_WITH_IDS: u64 = 2;

pub fn is_memory(stream: u64) -> bool {
    stream % PUBLISHERS == 3
}

pub struct Role {
    pub name: &'static str,
    pub ordering: Ordering,
    pub consumers: usize,
    pub retries: bool,
    pub rejects: bool,
    /// Without memory events, its ledger is known exactly.
    pub memory: bool,
}

pub const SUBSCRIBERS: [Role; 5] = [
    Role { name: "ordered", ordering: Ordering::Ordered, consumers: 2, retries: true, rejects: false, memory: true },
    Role { name: "holding", ordering: Ordering::Ordered, consumers: 1, retries: false, rejects: true, memory: false },
    Role { name: "per-key", ordering: Ordering::PerKey, consumers: 2, retries: true, rejects: true, memory: true },
    Role { name: "unordered", ordering: Ordering::Unordered, consumers: 2, retries: true, rejects: true, memory: true },
    Role { name: "absent", ordering: Ordering::Ordered, consumers: 1, retries: false, rejects: false, memory: false },
];
pub const ABSENT: usize = 4;

impl Role {
    /// Events of one stream and lane must be handled in order.
    pub fn lane(&self, number: u64) -> Option<u64> {
        match self.ordering {
            Ordering::Unordered => None,
            Ordering::Ordered if !self.rejects => Some(0),
            _ => Some(number % KEYS),
        }
    }
}

pub fn event(stream: u64, number: u64) -> Event {
    let mut random = fastrand::Rng::with_seed(stream << 40 | number);
    let most = if random.u32(..1000) == 0 { 50_000 } else { 500 };
    let mut payload = vec![0; random.usize(..most)];
    random.fill(&mut payload);
    let event = Event::new("soak", if is_memory(stream) { "memory" } else { "durable" }, Operation::Update)
        .with_key_fields(["stream", "key"])
        .with_after("stream", stream as i64)
        .with_after("key", (number % KEYS) as i64)
        .with_after("number", number as i64);
    Event { id: if stream == STREAM_WITH_IDS { number.to_string() } else { String::new() }, payload, ..event }
}

/// A time that all the processes share.
pub fn millis() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_millis() as u64)
}
