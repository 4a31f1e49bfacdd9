//! A bound on the bytes that all callers together can make the hub hold at one stage.
//!
//! Past it a request is refused, not made to wait: a waiting stream fills its connection's window, and would starve the
//! very requests that it waits for.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use tonic::Status;

use super::publish::refuse_for_now;
use crate::limits::MIB;

const MOST_BYTES: usize = 256 * MIB;
/// A request this small is never refused, so that large ones cannot shut everybody out.
const ALWAYS_ADMITTED: usize = 64 << 10;

pub struct Pressure(AtomicUsize);

impl Pressure {
    pub const fn new() -> Self {
        Self(AtomicUsize::new(0))
    }

    pub fn share(&'static self) -> Held {
        Held { pressure: self, bytes: 0 }
    }
}

/// One request's bytes. Dropping it gives them back.
pub struct Held {
    pressure: &'static Pressure,
    bytes: usize,
}

impl Held {
    pub fn add(&mut self, bytes: usize) -> Result<(), Status> {
        self.bytes += bytes;
        if self.pressure.0.fetch_add(bytes, Relaxed) + bytes <= MOST_BYTES || self.bytes <= ALWAYS_ADMITTED {
            return Ok(());
        }
        let most = MOST_BYTES / MIB;
        Err(refuse_for_now(format!(
            "the hub has its limit of {most} MiB of requests on their way in; send this one again later"
        )))
    }

    pub fn clear(&mut self) {
        self.pressure.0.fetch_sub(std::mem::take(&mut self.bytes), Relaxed);
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        self.clear();
    }
}
