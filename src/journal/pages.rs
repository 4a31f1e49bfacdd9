//! A journal's entries, in pages. A few pages are open; of the others only a summary is in memory.

use std::{
    collections::{BTreeMap, VecDeque},
    ops::{Range, RangeInclusive},
};

use prost::Message;

use super::{
    Millis, NEVER,
    entry::{Entry, Note, State},
    runs,
};

/// Small in unit tests, so that they cross pages and close them.
const PAGE_ENTRIES: u64 = if cfg!(test) { 4 } else { 1024 };
const OPEN_PAGES: usize = if cfg!(test) { 2 } else { 24 };

pub const ANY_PRIORITY: u32 = u32::MAX;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Debug)]
pub enum Slot {
    Head,
    Summary(u64),
    Page(u64),
}

/// Where one journal keeps what it does not need in memory.
pub trait Shelf: Send {
    fn get(&self, slot: Slot) -> Option<Vec<u8>>;
    fn put(&self, slot: Slot, value: Option<Vec<u8>>);
    /// Every summary, with its page's number. Only called before the first `put`.
    fn summaries(&self) -> Vec<(u64, Vec<u8>)>;
}

/// Lets a scan pass over a page without opening it. The counts are exact; the rest errs towards opening it.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct Summary {
    #[prost(uint32, tag = "1")]
    waiting: u32,
    #[prost(uint32, tag = "2")]
    dead: u32,
    #[prost(uint32, tag = "3")]
    kept: u32,
    #[prost(uint64, tag = "4")]
    lowest_sequence: u64,
    #[prost(uint64, tag = "5")]
    highest_sequence: u64,
    /// A bit for each priority.
    #[prost(uint32, tag = "6")]
    priorities: u32,
    #[prost(message, required, tag = "7")]
    pub earliest: Earliest,
}

impl Summary {
    pub fn count(&self, state: State) -> u32 {
        match state {
            State::Waiting => self.waiting,
            State::Dead => self.dead,
            State::Kept => self.kept,
            State::Gone => 0,
        }
    }

    fn count_mut(&mut self, state: State) -> Option<&mut u32> {
        match state {
            State::Waiting => Some(&mut self.waiting),
            State::Dead => Some(&mut self.dead),
            State::Kept => Some(&mut self.kept),
            State::Gone => None,
        }
    }
}

/// The earliest times among a page's entries, which tell when it must be swept.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct Earliest {
    #[prost(uint64, tag = "1")]
    pub accepted: Millis,
    #[prost(uint64, tag = "2")]
    pub expires: Millis,
    #[prost(uint64, tag = "3")]
    pub kept: Millis,
}

impl Earliest {
    pub const NONE: Self = Self { accepted: NEVER, expires: NEVER, kept: NEVER };

    pub fn lower(&mut self, other: Self) {
        self.accepted = self.accepted.min(other.accepted);
        self.expires = self.expires.min(other.expires);
        self.kept = self.kept.min(other.kept);
    }
}

#[derive(Message)]
struct StoredPage {
    #[prost(uint64, tag = "1")]
    first: u64,
    #[prost(bytes, tag = "2")]
    runs: Vec<u8>,
    #[prost(message, repeated, tag = "3")]
    notes: Vec<StoredNote>,
}

/// Each is told by how it differs from the one before.
#[derive(Message)]
struct StoredNote {
    #[prost(uint64, tag = "1")]
    step: u64,
    #[prost(message, required, tag = "2")]
    note: Note,
    /// The reason is left out, being that of the note before.
    #[prost(bool, tag = "3")]
    same_reason: bool,
}

pub fn decode<T: Message + Default>(bytes: &[u8]) -> T {
    T::decode(bytes).expect("the shelf holds what the journal put there")
}

#[derive(Default)]
struct Page {
    /// The offset of `entries[0]`.
    first: u64,
    entries: VecDeque<Entry>,
    notes: BTreeMap<u64, Note>,
    changed: bool,
    last_use: u64,
}

impl Page {
    fn read(bytes: &[u8]) -> Self {
        let stored: StoredPage = decode(bytes);
        let (mut offset, mut reason, mut shared) = (0, String::new(), (0, 0));
        let notes = stored.notes.into_iter().map(|StoredNote { step, note, same_reason }| {
            if !same_reason {
                reason.clone_from(&note.reason);
            }
            let note = Note { reason: reason.clone(), ..note }.against(shared);
            (offset, shared) = (offset + step, note.shared());
            (offset, note)
        });
        Self {
            first: stored.first,
            entries: runs::decode(&stored.runs).collect(),
            notes: notes.collect(),
            ..Self::default()
        }
    }

    fn write(&self) -> Vec<u8> {
        let mut last = (0, "", (0, 0));
        let notes = self.notes.iter().map(|(&offset, note)| {
            let (last_offset, last_reason, shared) =
                std::mem::replace(&mut last, (offset, &note.reason, note.shared()));
            let same_reason = last_reason == note.reason;
            let reason = if same_reason { String::new() } else { note.reason.clone() };
            StoredNote { step: offset - last_offset, note: Note { reason, ..*note }.against(shared), same_reason }
        });
        StoredPage { first: self.first, runs: runs::encode(self.entries.iter().copied()), notes: notes.collect() }
            .encode_to_vec()
    }

    fn get(&self, offset: u64) -> Option<Entry> {
        self.entries.get(offset.checked_sub(self.first)? as usize).copied().filter(|entry| entry.state != State::Gone)
    }

    fn replace(&mut self, offset: u64, entry: Entry) -> Entry {
        self.changed = true;
        if self.entries.is_empty() {
            self.first = offset;
        }
        while offset < self.first {
            self.entries.push_front(Entry::GONE);
            self.first -= 1;
        }
        let index = (offset - self.first) as usize;
        while index >= self.entries.len() {
            self.entries.push_back(Entry::GONE);
        }
        let old = std::mem::replace(&mut self.entries[index], entry);
        while self.entries.front().is_some_and(|entry| entry.state == State::Gone) {
            self.entries.pop_front();
            self.first += 1;
        }
        if matches!(entry.state, State::Gone | State::Kept) && !self.notes.is_empty() {
            self.notes.remove(&offset);
        }
        old
    }

    fn entries_from(&self, from: u64) -> impl Iterator<Item = (u64, Entry)> {
        let skipped = (from.saturating_sub(self.first) as usize).min(self.entries.len());
        (self.first + skipped as u64..).zip(self.entries.range(skipped..).copied())
    }
}

struct Place {
    summary: Summary,
    page: Option<Box<Page>>,
    shelved: bool,
}

pub struct Pages {
    shelf: Box<dyn Shelf>,
    places: BTreeMap<u64, Place>,
    open: Vec<u64>,
    uses: u64,
    uses_at_save: u64,
    counts: [u64; 4],
    /// A bit for each priority that has waited since nothing did.
    priorities: u32,
    freed: Option<RangeInclusive<u64>>,
}

impl Pages {
    pub fn open(shelf: Box<dyn Shelf>) -> Self {
        let (mut counts, mut priorities) = ([0; 4], 0);
        let places = shelf.summaries().into_iter().map(|(number, bytes)| {
            let summary: Summary = decode(&bytes);
            for state in [State::Waiting, State::Dead, State::Kept] {
                counts[state as usize] += u64::from(summary.count(state));
            }
            priorities |= summary.priorities;
            (number, Place { summary, page: None, shelved: true })
        });
        let places = places.collect();
        Self { shelf, places, open: Vec::new(), uses: 0, uses_at_save: 0, counts, priorities, freed: None }
    }

    pub fn shelf(&self) -> &dyn Shelf {
        &*self.shelf
    }

    pub fn count(&self, state: State) -> u64 {
        self.counts[state as usize]
    }

    pub fn priorities(&self) -> u32 {
        self.priorities
    }

    pub fn get(&mut self, offset: u64) -> Option<Entry> {
        self.page(offset / PAGE_ENTRIES)?.1.get(offset)
    }

    pub fn note(&mut self, offset: u64) -> Option<&Note> {
        self.page(offset / PAGE_ENTRIES)?.1.notes.get(&offset)
    }

    pub fn set_note(&mut self, offset: u64, note: Option<Note>) {
        let Some((_, page)) = self.page(offset / PAGE_ENTRIES) else { return };
        page.changed = true;
        match note {
            Some(note) => page.notes.insert(offset, note),
            None => page.notes.remove(&offset),
        };
    }

    /// Puts `entry` at `offset`, and returns what was there.
    pub fn replace(&mut self, offset: u64, entry: Entry, times: Earliest) -> Entry {
        let number = offset / PAGE_ENTRIES;
        let (summary, page) = match self.page(number) {
            Some(found) => found,
            None => self.add_page(number),
        };
        let old = page.replace(offset, entry);
        if let Some(count) = summary.count_mut(old.state) {
            *count -= 1;
        }
        if let Some(count) = summary.count_mut(entry.state) {
            *count += 1;
            summary.lowest_sequence = summary.lowest_sequence.min(entry.sequence);
            summary.highest_sequence = summary.highest_sequence.max(entry.sequence);
            summary.priorities |= 1 << entry.priority;
            summary.earliest.lower(times);
        }
        if page.entries.is_empty() {
            self.remove_page(number);
        }

        if old.state != State::Gone {
            self.counts[old.state as usize] -= 1;
        }
        match entry.state {
            State::Gone if old.state == State::Gone => {}
            State::Gone => self.free(old.sequence..=old.sequence),
            state => self.counts[state as usize] += 1,
        }
        if entry.state == State::Waiting {
            self.priorities |= 1 << entry.priority;
        } else if self.count(State::Waiting) == 0 {
            self.priorities = 0;
        }
        old
    }

    /// The first entry from `from` on that is in one of `states` and has one of the `priorities` bits.
    pub fn next(&mut self, mut from: u64, states: &[State], priorities: u32) -> Option<(u64, Entry)> {
        loop {
            let offsets = self.next_page(from, |summary| {
                summary.priorities & priorities != 0 && states.iter().any(|&state| summary.count(state) > 0)
            })?;
            let (_, page) = self.page(offsets.start / PAGE_ENTRIES)?;
            let wanted = |entry: &Entry| states.contains(&entry.state) && priorities >> entry.priority & 1 != 0;
            if let Some(found) = page.entries_from(from).find(|(_, entry)| wanted(entry)) {
                return Some(found);
            }
            from = offsets.end;
        }
    }

    pub fn next_waiting(&mut self, from: u64) -> Option<(u64, Entry)> {
        self.next(from, &[State::Waiting], ANY_PRIORITY)
    }

    /// The offsets of the first page, from the one that has `from` on, whose summary is `wanted`.
    pub fn next_page(&self, from: u64, wanted: impl Fn(&Summary) -> bool) -> Option<Range<u64>> {
        let (number, _) = self.places.range(from / PAGE_ENTRIES..).find(|(_, place)| wanted(&place.summary))?;
        Some(number * PAGE_ENTRIES..(number + 1) * PAGE_ENTRIES)
    }

    pub fn summaries(&self) -> impl Iterator<Item = &Summary> {
        self.places.values().map(|place| &place.summary)
    }

    /// Records the exact times that a sweep found in the page that has `offset`.
    pub fn set_earliest(&mut self, offset: u64, earliest: Earliest) {
        if let Some((summary, page)) = self.page(offset / PAGE_ENTRIES) {
            page.changed |= std::mem::replace(&mut summary.earliest, earliest) != earliest;
        }
    }

    /// Calls `each` with the entries whose sequence is in `range`, until it returns false.
    pub fn visit_sequences(&mut self, range: &RangeInclusive<u64>, mut each: impl FnMut(u64, Entry) -> bool) {
        let overlaps =
            |summary: &Summary| summary.lowest_sequence <= *range.end() && *range.start() <= summary.highest_sequence;
        let mut from = 0;
        while let Some(offsets) = self.next_page(from, overlaps) {
            let Some((_, page)) = self.page(offsets.start / PAGE_ENTRIES) else { return };
            for (offset, entry) in page.entries_from(0) {
                if entry.state != State::Gone && range.contains(&entry.sequence) && !each(offset, entry) {
                    return;
                }
            }
            from = offsets.end;
        }
    }

    pub fn take_freed(&mut self) -> Option<RangeInclusive<u64>> {
        self.freed.take()
    }

    /// Shelves every changed page, and closes those that were not used since the last save.
    pub fn save(&mut self) {
        for number in self.open.clone() {
            if self.shelve(number) <= self.uses_at_save {
                self.close(number);
            }
        }
        self.uses_at_save = self.uses;
    }

    pub fn destroy(mut self) -> Option<RangeInclusive<u64>> {
        while let Some((&number, place)) = self.places.first_key_value() {
            self.free(place.summary.lowest_sequence..=place.summary.highest_sequence);
            self.remove_page(number);
        }
        self.shelf.put(Slot::Head, None);
        self.freed
    }

    fn free(&mut self, sequences: RangeInclusive<u64>) {
        self.freed = Some(match &self.freed {
            Some(freed) => *freed.start().min(sequences.start())..=*freed.end().max(sequences.end()),
            None => sequences,
        });
    }

    /// Opens the page if need be.
    fn page(&mut self, number: u64) -> Option<(&mut Summary, &mut Page)> {
        if self.open.len() > OPEN_PAGES {
            self.close_least_used();
        }
        let place = self.places.get_mut(&number)?;
        let page = place.page.get_or_insert_with(|| {
            self.open.push(number);
            Box::new(Page::read(&self.shelf.get(Slot::Page(number)).expect("a page with a summary is on the shelf")))
        });
        self.uses += 1;
        page.last_use = self.uses;
        Some((&mut place.summary, page))
    }

    fn add_page(&mut self, number: u64) -> (&mut Summary, &mut Page) {
        let summary = Summary { lowest_sequence: u64::MAX, earliest: Earliest::NONE, ..Summary::default() };
        self.open.push(number);
        self.uses += 1;
        let place = self.places.entry(number).or_insert(Place { summary, page: None, shelved: false });
        (&mut place.summary, place.page.insert(Box::new(Page { last_use: self.uses, ..Page::default() })))
    }

    fn remove_page(&mut self, number: u64) {
        self.open.retain(|&open| open != number);
        if self.places.remove(&number).is_some_and(|place| place.shelved) {
            self.shelf.put(Slot::Page(number), None);
            self.shelf.put(Slot::Summary(number), None);
        }
    }

    fn close_least_used(&mut self) {
        let last_use = |number: &u64| self.places[number].page.as_ref().map(|page| page.last_use);
        if let Some(number) = self.open.iter().copied().min_by_key(last_use) {
            self.shelve(number);
            self.close(number);
        }
    }

    /// Shelves an open page if it has changed, and returns its last use.
    fn shelve(&mut self, number: u64) -> u64 {
        let Some(Place { summary, page: Some(page), shelved }) = self.places.get_mut(&number) else { return 0 };
        if std::mem::take(&mut page.changed) {
            let sequences = page.entries.iter().filter(|entry| entry.state != State::Gone).map(|entry| entry.sequence);
            (summary.lowest_sequence, summary.highest_sequence) =
                sequences.fold((u64::MAX, 0), |(low, high), sequence| (low.min(sequence), high.max(sequence)));
            self.shelf.put(Slot::Page(number), Some(page.write()));
            self.shelf.put(Slot::Summary(number), Some(summary.encode_to_vec()));
            *shelved = true;
        }
        page.last_use
    }

    fn close(&mut self, number: u64) {
        self.open.retain(|&open| open != number);
        if let Some(place) = self.places.get_mut(&number) {
            place.page = None;
        }
    }
}
