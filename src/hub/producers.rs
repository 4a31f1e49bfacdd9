//! The number that each producer has reached, so that a retried request is not accepted twice.

use std::collections::BTreeSet;

use foldhash::{HashMap, HashSet};
use prost::Message;

use super::{changes::Numbered, clock, keys};
use crate::{
    journal::Millis,
    store::{Key, Table},
};

const REMEMBERED_FOR: Millis = 24 * 60 * 60 * 1000;
const MOST_PRODUCERS: usize = 100_000;

#[derive(Clone, Copy, Message)]
struct Producer {
    #[prost(uint64, tag = "1")]
    number: u64,
    #[prost(uint64, tag = "2")]
    seen: Millis,
}

#[derive(Default)]
pub struct Producers {
    known: HashMap<u128, Producer>,
    by_age: BTreeSet<(Millis, u128)>,
    unsaved: HashSet<u128>,
}

impl Producers {
    pub fn load(table: &Table) -> anyhow::Result<Self> {
        let mut this = Self::default();
        for (Key(_, high, low), value) in table.scan(keys::PRODUCER, None) {
            let (id, producer): (_, Producer) = (u128::from(high) << 64 | u128::from(low), keys::decode(&value)?);
            this.known.insert(id, producer);
            this.by_age.insert((producer.seen, id));
        }
        Ok(this)
    }

    /// The number that the producer's next request must have.
    pub fn expected(&self, producer: u128) -> u64 {
        self.known.get(&producer).map_or(0, |known| known.number) + 1
    }

    pub fn note(&mut self, request: Numbered, now: Millis) {
        let id = request.producer();
        if let Some(old) = self.known.insert(id, Producer { number: request.number, seen: now }) {
            self.by_age.remove(&(old.seen, id));
        }
        // Before it joins `by_age`, so that a clock which was set back cannot make it the one to go.
        while let Some(&(seen, oldest)) = self.by_age.first()
            && (self.known.len() > MOST_PRODUCERS || clock::age(seen, now) > REMEMBERED_FOR)
        {
            self.by_age.pop_first();
            self.known.remove(&oldest);
            self.unsaved.insert(oldest);
        }
        self.by_age.insert((now, id));
        self.unsaved.insert(id);
    }

    pub fn save(&mut self, table: &Table) {
        for id in std::mem::take(&mut self.unsaved) {
            table.put(keys::of_hash(keys::PRODUCER, id), self.known.get(&id).map(Message::encode_to_vec));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_longest_silent_producer_is_forgotten_first() {
        let mut producers = Producers::default();
        for id in 0..MOST_PRODUCERS as u64 {
            producers.note(Numbered::new(id.into(), 1), id);
        }
        producers.note(Numbered::new(0, 2), 200_000);
        producers.note(Numbered::new(u128::MAX, 1), 200_001);
        assert_eq!([0, 1, 2, u128::MAX].map(|id| producers.expected(id)), [3, 1, 2, 2]);

        producers.note(Numbered::new(7, 2), 200_000 + REMEMBERED_FOR);
        assert_eq!([0, 2, 7].map(|id| producers.expected(id)), [3, 1, 3]);
    }
}
