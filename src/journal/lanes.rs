//! Per-key ordering: a lane for each record, of which only the first entry can be delivered.
//!
//! An update that changes the key stands in two lanes. A truncate stands in none: it is a gate across all of its name.
//! Whatever waits here waits for a lower offset, so there is no deadlock.

use std::collections::{VecDeque, hash_map};

use foldhash::HashMap;

use super::schedule::Claim;
use crate::event::{Identity, Scope};

/// Past either of these, no more entries are taken in until some have left.
const MOST_LANES: usize = 250_000;
const MOST_QUEUED_BYTES: usize = 32 << 20;

struct Lane {
    first: Claim,
    /// The others, in a byte or two each, since millions may wait behind a record that is stuck: a varint of
    /// `offset step << 5 | priority << 1 | name changes`, and then the new name if it does.
    rest: VecDeque<u8>,
    last_offset: u64,
    last_name: u64,
}

impl Lane {
    fn push(&mut self, claim: Claim) {
        let renamed = claim.name != self.last_name;
        let mut number = (claim.offset - self.last_offset) << 5 | u64::from(claim.priority) << 1 | u64::from(renamed);
        while number >= 0x80 {
            self.rest.push_back(number as u8 | 0x80);
            number >>= 7;
        }
        self.rest.push_back(number as u8);
        if renamed {
            self.rest.extend(claim.name.to_le_bytes());
        }
        (self.last_offset, self.last_name) = (claim.offset, claim.name);
    }

    /// Drops the first entry, and returns the new first.
    fn advance(&mut self) -> Option<Claim> {
        let mut number = 0;
        for shift in (0..).step_by(7) {
            let byte = self.rest.pop_front()?;
            number |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                break;
            }
        }
        self.first.offset += number >> 5;
        self.first.priority = (number >> 1) as u8 & 15;
        if number & 1 != 0 {
            self.first.name = self.rest.drain(..8).rev().fold(0, |name, byte| name << 8 | u64::from(byte));
        }
        if self.rest.capacity() > 64 + 4 * self.rest.len() {
            self.rest.shrink_to(2 * self.rest.len());
        }
        Some(self.first)
    }
}

struct Gate {
    truncate: Claim,
    /// How many entries of the name lie between this gate and the next.
    behind: u64,
    /// Those of them that are first in their lanes.
    stopped: Vec<Claim>,
}

#[derive(Default)]
struct Name {
    /// How many entries lie before the first gate.
    open: u64,
    gates: VecDeque<Gate>,
}

#[derive(Default)]
pub struct Lanes {
    lanes: HashMap<u64, Lane>,
    /// Both keys of the entries that stand in two lanes, by offset.
    pairs: HashMap<u64, [u64; 2]>,
    names: HashMap<u64, Name>,
    gates: usize,
    queued_bytes: usize,
}

impl Lanes {
    pub fn is_full(&self) -> bool {
        self.lanes.len() + self.pairs.len() + self.gates >= MOST_LANES
            || self.names.len() >= MOST_LANES
            || self.queued_bytes >= MOST_QUEUED_BYTES
    }

    /// Takes in the next entry of the journal, and calls `ready` if it can be delivered at once.
    pub fn add(&mut self, offset: u64, priority: u8, identity: Identity, ready: &mut impl FnMut(Claim)) {
        let lane = (identity.scope != Scope::Truncate).then_some(identity.key);
        let claim = Claim { offset, priority, name: identity.name, lane, waited: false };
        let name = self.names.entry(identity.name).or_default();
        if lane.is_none() {
            if name.open == 0 && name.gates.is_empty() {
                ready(claim);
            }
            name.gates.push_back(Gate { truncate: claim, behind: 0, stopped: Vec::new() });
            self.gates += 1;
            return;
        }
        *name.gates.back_mut().map_or(&mut name.open, |gate| &mut gate.behind) += 1;
        let mut first = self.join(identity.key, claim);
        if identity.old_key != identity.key {
            self.pairs.insert(offset, [identity.key, identity.old_key]);
            first &= self.join(identity.old_key, claim);
        }
        if first {
            self.pass_gates(claim, ready);
        }
    }

    /// Removes an entry that was ready, and calls `ready` with those that waited for it.
    pub fn finish(&mut self, claim: Claim, ready: &mut impl FnMut(Claim)) {
        if let Some(key) = claim.lane {
            match self.pairs.remove(&claim.offset) {
                Some(keys) => keys.into_iter().for_each(|key| self.advance(key, ready)),
                None => self.advance(key, ready),
            }
        }
        let hash_map::Entry::Occupied(mut found) = self.names.entry(claim.name) else { return };
        let name = found.get_mut();
        if claim.lane.is_some() {
            name.open -= 1;
        } else if let Some(gate) = name.gates.pop_front() {
            self.gates -= 1;
            name.open = gate.behind;
            gate.stopped.into_iter().for_each(&mut *ready);
        }
        match name.gates.front() {
            _ if name.open > 0 => {}
            Some(gate) => ready(gate.truncate),
            None => drop(found.remove()),
        }
    }

    /// Returns whether the entry is first in the lane.
    fn join(&mut self, key: u64, claim: Claim) -> bool {
        match self.lanes.entry(key) {
            hash_map::Entry::Occupied(found) => {
                let lane = found.into_mut();
                self.queued_bytes -= lane.rest.len();
                lane.push(claim);
                self.queued_bytes += lane.rest.len();
                false
            }
            hash_map::Entry::Vacant(free) => {
                let first = Claim { lane: Some(key), ..claim };
                free.insert(Lane { first, rest: VecDeque::new(), last_offset: claim.offset, last_name: claim.name });
                true
            }
        }
    }

    fn advance(&mut self, key: u64, ready: &mut impl FnMut(Claim)) {
        let hash_map::Entry::Occupied(mut found) = self.lanes.entry(key) else { return };
        let lane = found.get_mut();
        self.queued_bytes -= lane.rest.len();
        let Some(next) = lane.advance() else {
            found.remove();
            return;
        };
        self.queued_bytes += lane.rest.len();
        let first_in = |key| self.lanes.get(key).is_some_and(|lane| lane.first.offset == next.offset);
        if self.pairs.get(&next.offset).is_none_or(|keys| keys.iter().all(first_in)) {
            self.pass_gates(next, ready);
        }
    }

    fn pass_gates(&mut self, claim: Claim, ready: &mut impl FnMut(Claim)) {
        if self.gates > 0
            && let Some(Name { gates, .. }) = self.names.get_mut(&claim.name)
            && let Some(last_before) = gates.partition_point(|gate| gate.truncate.offset < claim.offset).checked_sub(1)
        {
            gates[last_before].stopped.push(claim);
        } else {
            ready(claim);
        }
    }
}
