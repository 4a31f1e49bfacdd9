//! The hub's clocks.

use std::{
    sync::LazyLock,
    time::{Duration, SystemTime},
};

use prost_types::Timestamp;
use tokio::time::Instant;

pub use crate::event::timestamp;
use crate::journal::{Millis, Now};

pub const NANOS_IN_MILLI: u64 = 1_000_000;
const NANOS_IN_SECOND: u64 = 1_000_000_000;

static START: LazyLock<Instant> = LazyLock::new(Instant::now);

pub fn now() -> Now {
    Now { wall: wall_nanos() / NANOS_IN_MILLI, steady: START.elapsed().as_millis() as u64 }
}

pub fn wall_nanos() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_nanos() as u64)
}

/// When `Now::steady` shows this.
pub fn instant(steady: Millis) -> Instant {
    *START + Duration::from_millis(steady)
}

pub fn nanos(time: Timestamp) -> i128 {
    i128::from(time.seconds) * i128::from(NANOS_IN_SECOND) + i128::from(time.nanos)
}
