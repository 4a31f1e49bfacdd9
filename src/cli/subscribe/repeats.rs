//! Knows the events that were acknowledged lately, which a hub that crashed may deliver again.

use changehub::Received;
use roaring::RoaringTreemap;

/// Far more than pass in the second that an acknowledgement may take to become durable.
const GENERATION: u64 = 1 << 22;

#[derive(Default)]
pub struct Repeats {
    journal: u64,
    newer: RoaringTreemap,
    newer_count: u64,
    older: RoaringTreemap,
}

impl Repeats {
    /// What an operator has put back is meant to come again.
    pub fn is_repeat(&self, received: &Received) -> bool {
        (received.journal(), received.requeues()) == (self.journal, 0)
            && (self.newer.contains(received.offset()) || self.older.contains(received.offset()))
    }

    pub fn remember(&mut self, received: &Received) {
        if received.journal() != self.journal {
            *self = Self { journal: received.journal(), ..Self::default() };
        }
        if self.newer_count == GENERATION {
            self.older = std::mem::take(&mut self.newer);
            self.newer_count = 0;
        }
        self.newer_count += u64::from(self.newer.insert(received.offset()));
    }
}
