//! The work that every system gets.

pub const SUBSCRIBERS: usize = 3;
pub const EVENT_BYTES: usize = 600;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Work {
    /// As fast as possible, batched and pipelined.
    Batched,
    /// One event a request, each answered before the next is sent.
    Single,
    /// A steady rate.
    Latency,
}

impl Work {
    pub const ALL: [Self; 3] = [Self::Batched, Self::Single, Self::Latency];

    pub fn name(self) -> &'static str {
        match self {
            Self::Batched => "batched",
            Self::Single => "single",
            Self::Latency => "latency",
        }
    }

    pub fn rate(self) -> Option<u64> {
        (self == Self::Latency).then_some(1000)
    }
}

pub struct Outcome {
    pub events_per_second: u64,
    pub p50_us: u64,
    pub p99_us: u64,
}
