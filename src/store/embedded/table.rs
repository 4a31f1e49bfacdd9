//! Journals and the catalog, in sled. Writes gather in memory, and reach sled as one batch at a checkpoint.

use std::{
    collections::BTreeMap,
    fs::File,
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
};

use anyhow::{Context, Result};
use prost::Message;

use super::{
    database::{Database, collect_garbage},
    folder::sync_directory,
    segment::Position,
};
use crate::{
    fatal::{Locking, stop},
    limits::MIB,
};

/// sled moves a node with larger values to a file of its own, which it neither syncs nor reclaims. It also keeps
/// about the last 16,000 values in memory, whatever its cache's size.
const CHUNK_BYTES: usize = 1024;
/// Past this much in memory, the table asks for a checkpoint. sled needs over ten times a batch's size to apply it.
const HEAVY_BYTES: usize = MIB / 2;

const KEY_BYTES: usize = 17;
const CHECKPOINT: Key = Key(0, 0, 0);

/// A kind (0 is the store's own) and two numbers.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Debug)]
pub struct Key(pub u8, pub u64, pub u64);

impl Key {
    fn bytes(self) -> Vec<u8> {
        [&[self.0][..], &self.1.to_be_bytes(), &self.2.to_be_bytes()].concat()
    }

    fn of_chunk(bytes: &[u8]) -> Option<Self> {
        let number = |at: usize| Some(u64::from_be_bytes(*bytes.get(at..)?.first_chunk()?));
        Some(Self(*bytes.first()?, number(1)?, number(9)?))
    }
}

/// `None` removes.
type Writes = BTreeMap<Key, Option<Vec<u8>>>;

#[derive(Default)]
struct Pending {
    fresh: Writes,
    fresh_bytes: usize,
    /// On its way to sled.
    frozen: Arc<Writes>,
}

pub struct Table {
    path: PathBuf,
    database: Database,
    pending: Mutex<Pending>,
}

impl Table {
    pub(super) fn open(path: &Path) -> Result<Self> {
        let open = || -> Result<Database> {
            let database = Database::open(path)?;
            File::open(path.join("conf"))?.sync_all()?;
            sync_directory(path)?;
            sync_directory(&path.join(".."))?;
            Ok(database)
        };
        let database = open().with_context(|| format!("cannot open the journals in {}", path.display()))?;
        Ok(Self { path: path.to_owned(), database, pending: Mutex::default() })
    }

    pub fn get(&self, key: Key) -> Option<Vec<u8>> {
        let pending = self.pending.locked();
        if let Some(value) = pending.fresh.get(&key).or_else(|| pending.frozen.get(&key)) {
            return value.clone();
        }
        drop(pending);
        self.read(&key.bytes()).pop().map(|(_, value)| value)
    }

    pub fn put(&self, key: Key, value: Option<Vec<u8>>) {
        let weight = |value: &Option<Vec<u8>>| 64 + value.as_ref().map_or(0, Vec::len);
        let mut pending = self.pending.locked();
        pending.fresh_bytes += weight(&value);
        if let Some(old) = pending.fresh.insert(key, value) {
            pending.fresh_bytes -= weight(&old);
        }
    }

    /// What the last checkpoint has of one kind, or of one kind and first number, in order.
    pub fn scan(&self, kind: u8, first: Option<u64>) -> Vec<(Key, Vec<u8>)> {
        self.read(&Key(kind, first.unwrap_or(0), 0).bytes()[..if first.is_some() { 9 } else { 1 }])
    }

    fn read(&self, prefix: &[u8]) -> Vec<(Key, Vec<u8>)> {
        let mut values: Vec<(Key, Vec<u8>)> = Vec::new();
        let sled = self.database.get().unwrap_or_else(|error| self.unreadable(error));
        for chunk in sled.scan_prefix(prefix) {
            let (key, chunk) = chunk.unwrap_or_else(|error| self.unreadable(error));
            let key = Key::of_chunk(&key).unwrap_or_else(|| self.unreadable("a key is too short"));
            match values.last_mut() {
                Some((last, value)) if *last == key => value.extend_from_slice(&chunk),
                _ => values.push((key, chunk.to_vec())),
            }
        }
        values
    }

    fn unreadable(&self, cause: impl std::fmt::Display) -> ! {
        stop(format_args!(
            "cannot read the journals in {} ({cause}); restore the data folder from a backup",
            self.path.display()
        ))
    }

    /// From where the log must be replayed.
    pub(super) fn checkpoint(&self) -> Position {
        let decode = |bytes: Vec<u8>| Position::decode(&bytes[..]).unwrap_or_else(|error| self.unreadable(error));
        self.get(CHECKPOINT).map_or(Position { segment: 1, offset: 0 }, decode)
    }

    /// Whether `rest` would give memory back.
    pub fn wants_rest(&self) -> bool {
        self.database.is_spare()
    }

    /// Blocks.
    pub fn rest(&self) {
        self.database.close_if_spare();
    }

    pub(super) fn is_heavy(&self) -> bool {
        self.pending.locked().fresh_bytes > HEAVY_BYTES
    }

    pub(super) fn freeze(&self) {
        let mut pending = self.pending.locked();
        assert!(pending.frozen.is_empty(), "a checkpoint began before the last one had finished");
        pending.frozen = Arc::new(std::mem::take(&mut pending.fresh));
        pending.fresh_bytes = 0;
    }

    /// Writes what was frozen, with the position in the log that it reflects, all or nothing.
    pub(super) fn write_frozen(&self, position: Position) -> Result<()> {
        let frozen = self.pending.locked().frozen.clone();
        let checkpoint = Some(position.encode_to_vec());
        let write = || -> Result<()> {
            let (sled, mut batch, mut changes) = (self.database.get()?, sled::Batch::default(), 0);
            for (key, value) in frozen.iter().chain([(&CHECKPOINT, &checkpoint)]) {
                let mut name = key.bytes();
                for old in sled.scan_prefix(&name).keys() {
                    batch.remove(old?);
                    changes += 1;
                }
                let Some(value) = value else { continue };
                for number in 0..value.len().div_ceil(CHUNK_BYTES).max(1) {
                    changes += 1;
                    name.truncate(KEY_BYTES);
                    name.extend((number as u32).to_be_bytes());
                    batch.insert(&name[..], &value[number * CHUNK_BYTES..value.len().min((number + 1) * CHUNK_BYTES)]);
                }
            }
            sled.apply_batch(batch)?;
            sled.flush()?;
            collect_garbage(changes);
            // On Linux, sled's flush is a sync_file_range, which a power cut undoes.
            Ok(File::open(self.path.join("db"))?.sync_data()?)
        };
        write().with_context(|| format!("cannot write the journals in {}", self.path.display()))?;
        self.pending.locked().frozen = Arc::default();
        Ok(())
    }
}
