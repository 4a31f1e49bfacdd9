//! How far a file has been published, which the hub keeps in a cursor.

use std::path::Path;

use changehub::proto::CursorMove;
use xxhash_rust::xxh3::{xxh3_64_with_seed, xxh3_128};

/// A place between two events. It goes by the events and not by their bytes, so a file may be saved anew or grow, and
/// other flags count as a change.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Position {
    pub events: u64,
    /// Of all the events before it.
    digest: u64,
}

impl Position {
    pub fn after(self, event: &[u8]) -> Self {
        Self { events: self.events + 1, digest: xxh3_64_with_seed(event, self.digest) }
    }

    fn encode(self) -> Vec<u8> {
        format!("{} {:016x}", self.events, self.digest).into()
    }

    fn decode(bytes: &[u8]) -> Option<Self> {
        let (events, digest) = str::from_utf8(bytes).ok()?.split_once(' ')?;
        Some(Self { events: events.parse().ok()?, digest: u64::from_str_radix(digest, 16).ok()? })
    }
}

/// A run without `--resume` moves it too, so that it can be resumed, and removes it with its last event.
pub struct Cursor {
    pub name: String,
    pub resumes: bool,
    /// What the hub has.
    pub stands_at: Vec<u8>,
    end: Position,
}

impl Cursor {
    pub fn new(path: &Path, resumes: bool, end: Position) -> Self {
        let name = format!("publish/{:032x}", xxh3_128(path.as_os_str().as_encoded_bytes()));
        Self { name, resumes, stands_at: Vec::new(), end }
    }

    /// Where this run begins. `None` if the cursor holds something else.
    pub fn start(&self) -> Option<Position> {
        if self.resumes && !self.stands_at.is_empty() {
            Position::decode(&self.stands_at)
        } else {
            Some(Position::default())
        }
    }

    pub fn move_to(&self, position: Position) -> CursorMove {
        let to = if position == self.end && !self.resumes { Vec::new() } else { position.encode() };
        CursorMove { name: self.name.clone(), from: self.stands_at.clone(), to }
    }
}
