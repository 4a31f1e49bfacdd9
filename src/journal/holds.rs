//! Dead letters, and the records that they hold: a record's later events become dead letters too.

use std::collections::BTreeMap;

use super::{
    Alarm, Journal, Now, Ordering, STEP, State, alarm,
    edit::Fate,
    entry::{Grave, Note},
    pages::ANY_PRIORITY,
};
use crate::event::{Identity, Scope};

/// The most records that a footprint tells apart, which bounds its memory.
pub const MOST_RECORDS: usize = 1_800_000;

/// The records that some entries belong to, each with its lowest offset. Trees, since a hash table of
/// this size needs half as much again while it grows.
#[derive(Default)]
pub struct Footprint {
    records: BTreeMap<u64, u64>,
    /// Names with an entry in `records`.
    names: BTreeMap<u64, u64>,
    truncates: BTreeMap<u64, u64>,
}

impl Footprint {
    /// Returns false if it is full.
    pub fn add(&mut self, offset: u64, identity: Identity) -> bool {
        let lower = |map: &mut BTreeMap<u64, u64>, key| {
            let room = map.len() < MOST_RECORDS || map.contains_key(&key);
            if room {
                map.entry(key).and_modify(|lowest| *lowest = offset.min(*lowest)).or_insert(offset);
            }
            room
        };
        match identity.scope {
            Scope::Record => {
                lower(&mut self.records, identity.key)
                    && lower(&mut self.records, identity.old_key)
                    && lower(&mut self.names, identity.name)
            }
            Scope::Truncate => lower(&mut self.truncates, identity.name),
            Scope::Keyless => true,
        }
    }

    /// An earlier entry that the event at `offset` must not overtake.
    pub fn earlier(&self, offset: u64, identity: Identity) -> Option<u64> {
        let same_record = match identity.scope {
            Scope::Record => [self.records.get(&identity.key), self.records.get(&identity.old_key)],
            Scope::Truncate => [self.names.get(&identity.name), None],
            Scope::Keyless => [None, None],
        };
        let truncate = self.truncates.get(&identity.name);
        same_record.into_iter().chain([truncate]).flatten().copied().filter(|&lowest| lowest < offset).min()
    }
}

pub struct Holds {
    footprint: Footprint,
    /// Dead letters from this offset on are not in the footprint yet.
    unread_from: Option<u64>,
    /// Some dead letters did not fit, so nothing can be delivered safely.
    pub full: bool,
}

impl Holds {
    /// To be read from the dead letters again.
    pub fn unknown() -> Self {
        Self { footprint: Footprint::default(), unread_from: Some(0), full: false }
    }

    pub fn is_known(&self) -> bool {
        self.unread_from.is_none()
    }
}

impl Journal {
    /// Makes a waiting entry a dead letter.
    pub(super) fn bury(&mut self, offset: u64, identity: Identity, size: u32, reason: &str, now: Now) {
        self.dig(offset, Grave::new(identity, size, false), reason, now);
        self.upkeep.seek_followers(offset);
        if !alarm::is_notice(identity) {
            let reason = super::entry::shortened(reason);
            self.alarms.raise(Alarm::DeadLetter, 1, || format!("offset {offset} became a dead letter: {reason}"));
        }
    }

    /// Makes a waiting entry a dead letter if an earlier event of its record is one.
    pub(super) fn follow(&mut self, offset: u64, identity: Identity, size: u32, now: Now) -> bool {
        if self.dead_letters() == 0 {
            return false;
        }
        let Some(earlier) = self.holds.footprint.earlier(offset, identity) else { return false };
        if self.pages.note(offset).is_some_and(|note| note.forced) {
            return false;
        }
        let reason = format!("it follows the dead letter at offset {earlier}, of the same record");
        self.dig(offset, Grave::new(identity, size, true), &reason, now);
        if !alarm::is_notice(identity) {
            self.alarms.add_to(Alarm::DeadLetter, || format!("offset {offset} became a dead letter: {reason}"));
        }
        true
    }

    fn dig(&mut self, offset: u64, grave: Grave, reason: &str, now: Now) {
        let failures = self.pages.note(offset).map_or(0, |note| note.failures);
        let mut note = Note { failures, grave: Some(grave), ..Note::default() };
        note.fail(reason, now);
        self.annotate(offset, note);
        self.hold(offset, grave.identity());
        self.health.moved = true;
    }

    fn hold(&mut self, offset: u64, identity: Identity) {
        if self.rules.ordering != Ordering::Unordered {
            self.holds.full |= !self.holds.footprint.add(offset, identity);
        }
    }

    /// Reads some more dead letters into the holds, and releases the followers that no longer follow anything.
    /// Returns true once all are read.
    pub(super) fn read_holds(&mut self) -> bool {
        let Some(mut from) = self.holds.unread_from else { return true };
        let mut released = false;
        let mut unread = None;
        for step in 1.. {
            let Some((offset, _)) = self.pages.next(from, &[State::Dead], ANY_PRIORITY) else { break };
            from = offset + 1;
            let Some(grave) = self.pages.note(offset).and_then(|note| note.grave) else { continue };
            if grave.follower && !self.holds.full && self.holds.footprint.earlier(offset, grave.identity()).is_none() {
                self.change(offset, Fate::Requeued, grave.size);
                released = true;
            } else {
                self.hold(offset, grave.identity());
            }
            if step >= STEP {
                unread = Some(from);
                break;
            }
        }
        self.holds.unread_from = unread;
        if released {
            self.reschedule();
        }
        unread.is_none()
    }
}
