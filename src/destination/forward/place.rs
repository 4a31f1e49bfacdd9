//! What a remote hub has of a journal: the position of the cursor there.
//!
//! An ordered journal hands out its oldest unsettled entry first, and what it settled is on disk before each call. So
//! nothing before a call's first offset comes again, except with new `requeues`. First deliveries thus need only their
//! highest offset, and requeued ones are listed until a call begins past them.

use prost::Message;

use crate::event::Delivery;

/// A position has 1 KiB, and a run takes up to 25 bytes of it.
const MOST_RUNS: usize = 40;

#[derive(Clone, PartialEq, Message)]
pub struct Place {
    #[prost(fixed64, tag = "1")]
    journal: u64,
    /// The highest offset that was sent with `requeues` at 0.
    #[prost(uint64, tag = "2")]
    offset: u64,
    /// In the order of their sending.
    #[prost(message, repeated, tag = "3")]
    requeued: Vec<Run>,
}

/// Consecutive offsets with the same `requeues`.
#[derive(Clone, Copy, PartialEq, Message)]
struct Run {
    #[prost(uint64, tag = "1")]
    first: u64,
    #[prost(uint32, tag = "2")]
    count: u32,
    #[prost(uint32, tag = "3")]
    requeues: u32,
}

impl Run {
    fn end(&self) -> u64 {
        self.first.saturating_add(self.count.into())
    }
}

impl Place {
    /// What matters of this place to a call that begins with `oldest`.
    pub fn since(&self, oldest: &Delivery) -> Self {
        if self.journal != oldest.journal {
            return Self { journal: oldest.journal, ..Self::default() };
        }
        let mut place = self.clone();
        place.requeued.retain(|run| run.end() > oldest.offset);
        place.requeued.truncate(MOST_RUNS);
        place
    }

    pub fn has(&self, Delivery { offset, requeues, .. }: &Delivery) -> bool {
        match requeues {
            0 => *offset <= self.offset,
            _ => self.requeued.iter().any(|run| run.requeues == *requeues && (run.first..run.end()).contains(offset)),
        }
    }

    /// Adds as many of the first deliveries as there is room for, and returns how many: at least one.
    pub fn add<'a>(&mut self, deliveries: impl Iterator<Item = &'a Delivery>) -> usize {
        // Half stays free for what is redriven while this request's answer is unknown.
        let (old_runs, mut added) = (self.requeued.len(), 0);
        let most_runs = old_runs + (MOST_RUNS - old_runs) / 2;
        for delivery in deliveries {
            let (offset, requeues, runs) = (delivery.offset, delivery.requeues, self.requeued.len());
            if requeues == 0 {
                self.offset = self.offset.max(offset);
            } else if !self.has(delivery) {
                match self.requeued[old_runs.min(runs)..].last_mut() {
                    Some(run) if (run.end(), run.requeues) == (offset, requeues) => run.count += 1,
                    _ if runs >= most_runs && added > 0 => break,
                    _ => {
                        // Only redrives at ever lower offsets fill it, and the latest of them is likeliest to be settled.
                        self.requeued.truncate(MOST_RUNS - 1);
                        self.requeued.push(Run { first: offset, count: 1, requeues });
                    }
                }
            }
            added += 1;
        }
        added
    }
}

#[cfg(test)]
mod tests {
    use std::collections::{BTreeMap, BTreeSet};

    use super::*;

    #[test]
    fn the_largest_place_fits_a_cursor() {
        let run = Run { first: u64::MAX, count: u32::MAX, requeues: u32::MAX };
        assert!(Place { journal: 1, offset: u64::MAX, requeued: vec![run; MOST_RUNS] }.encoded_len() <= 1024);
    }

    #[test]
    fn it_knows_exactly_what_was_sent_through_lost_answers_and_requeues() {
        let seed = std::env::var("SEED").map_or_else(|_| fastrand::u64(..), |seed| seed.parse().unwrap());
        println!("SEED={seed}");
        let mut random = fastrand::Rng::with_seed(seed);
        // Offsets, with their requeues.
        let (mut waiting, mut settled) = (BTreeMap::new(), BTreeMap::new());
        let (mut place, mut sent) = (Place::default(), BTreeSet::new());
        for round in 0..2000 {
            waiting.extend((1..=2).map(|new| (round * 2 + new, 0)));
            if random.u8(..40) == 0 {
                let (from, gaps) = (random.u64(..=round * 2).max((round * 2).saturating_sub(400)), random.u8(1..4));
                let mut chosen = settled.split_off(&from);
                chosen.retain(|&offset, &mut requeues| {
                    random.u8(..gaps) == 0 || settled.insert(offset, requeues).is_some()
                });
                waiting.extend(chosen.into_iter().map(|(offset, requeues)| (offset, requeues + 1)));
            }
            let batch = waiting.iter().take(random.usize(1..100));
            let batch: Vec<_> = batch
                .map(|(&offset, &requeues)| Delivery { journal: 7, offset, requeues, ..Delivery::default() })
                .collect();
            let before = place.since(&batch[0]);
            place = before.clone();
            let (count, answered) = (place.add(batch.iter()), random.u8(..3) > 0);
            assert!(count > 0 && place.requeued.len() <= MOST_RUNS);
            for delivery in &batch[..count] {
                assert_eq!(before.has(delivery), !sent.insert((delivery.offset, delivery.requeues)), "{delivery:?}");
                if answered {
                    settled.extend(waiting.remove_entry(&delivery.offset));
                }
            }
        }
    }
}
