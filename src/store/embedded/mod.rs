//! The store in a local folder: a log of checksummed segments, and a table in sled.

mod compact;
mod copy;
mod database;
mod folder;
mod inventory;
mod record;
mod records;
mod recovery;
mod salvage;
mod segment;
mod snapshot;
mod space;
mod survey;
mod table;
#[cfg(test)]
mod tests;
mod tree;
mod witness;
mod writer;

use std::{
    collections::BTreeMap,
    ops::{Range, RangeInclusive},
    path::{Path, PathBuf},
    sync::{Arc, Condvar, Mutex, RwLock, atomic::Ordering::Relaxed, mpsc},
};

use anyhow::{Context, Result};
use bytes::Bytes;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};

use self::{
    folder::Folder,
    inventory::Inventory,
    segment::{Index, Position},
    writer::{Queue, Work},
};
pub use self::{
    folder::{REMEDY, UNFINISHED_BACKUP, sync_directory},
    salvage::{Findings, Salvage, Salvaged},
    snapshot::Sink,
    space::is_full,
    table::Table,
    tree::Key,
};
use super::{Block, Loaded, Ticket, Timing, cache::Cache};
use crate::{fatal::Locking, limits::MIB};

/// Publishers wait while this much is on its way to the disk.
const UNWRITTEN_BYTES: usize = 16 * MIB;

/// A share of the bound on what is on its way to the disk. The writer gives it back.
pub struct Room(#[expect(dead_code, reason = "it is held for its drop")] OwnedSemaphorePermit);

/// A segment that no start will replay, and so may be compacted or removed.
#[derive(Clone, Debug)]
pub struct Sealed {
    pub number: u64,
    pub events: u64,
    /// Every event in it has a sequence in one of these.
    pub sequences: Vec<RangeInclusive<u64>>,
}

/// What the store and its writer share.
struct Log {
    folder: Folder,
    segment_bytes: u64,
    queue: Mutex<Queue>,
    work_waits: Condvar,
    durable: watch::Sender<Ticket>,
    indexes: Mutex<BTreeMap<u64, Index>>,
    /// Files of removed segments. Overwriting one syncs about twice as fast as growing a new one.
    spares: Mutex<Vec<PathBuf>>,
}

pub struct Store {
    log: Arc<Log>,
    table: Arc<Table>,
    cache: Mutex<Cache>,
    room: Arc<Semaphore>,
    /// Readers share it, and replacing or removing a segment's file takes it alone.
    files: RwLock<()>,
    checkpoint: Mutex<Position>,
    inventory: Mutex<Inventory>,
    /// The segments that a backup has yet to read.
    pinned: Mutex<Range<u64>>,
}

/// A store whose table can be read, and whose log is still to be replayed.
pub struct Opening {
    folder: Folder,
    checkpoint: Position,
    pub table: Arc<Table>,
}

impl Opening {
    /// Calls `each` with the changes since the checkpoint. Also returns the highest sequence in the replayed log, which
    /// may belong to a request that a crash cut short.
    pub fn replay(self, segment_bytes: u64, each: impl FnMut(Bytes) -> Result<()>) -> Result<(Store, u64)> {
        if let Some(cause) = &self.table.rebuilt {
            tracing::warn!(folder = %self.folder.table().display(), cause, "rebuilt the journals from the log");
        }
        let checkpoint = self.checkpoint;
        let recovered = recovery::recover(&self.folder, checkpoint, each)?;
        // Only now, so that an older version can still open a folder that this one refuses.
        self.folder.upgrade()?;
        self.table.mend_copy()?;
        let inventory = Inventory::take(&self.folder, &self.table, &recovered.indexes);
        let log = Arc::new(Log {
            folder: self.folder,
            segment_bytes,
            queue: Mutex::default(),
            work_waits: Condvar::new(),
            durable: watch::Sender::new(0),
            indexes: Mutex::new(recovered.indexes),
            spares: Mutex::default(),
        });
        writer::start(log.clone(), recovered.active)?;
        let store = Store {
            log,
            table: self.table,
            cache: Mutex::default(),
            room: Arc::new(Semaphore::new(UNWRITTEN_BYTES)),
            files: RwLock::default(),
            checkpoint: Mutex::new(checkpoint),
            inventory: Mutex::new(inventory),
            pinned: Mutex::default(),
        };
        Ok((store, recovered.highest_sequence))
    }
}

/// A checkpoint whose table has been set aside.
pub struct Checkpoint(mpsc::Receiver<Position>);

impl Store {
    /// Locks the folder, and makes it if it is new.
    pub fn open(path: &Path) -> Result<Opening> {
        let folder = Folder::open(path)?;
        let table = Arc::new(Table::open(&folder)?);
        Ok(Opening { folder, checkpoint: table.checkpoint(), table })
    }

    pub async fn room(&self, bytes: usize) -> Room {
        let permits = (bytes + 1024).min(UNWRITTEN_BYTES) as u32;
        Room(self.room.clone().acquire_many_owned(permits).await.expect("the semaphore is never closed"))
    }

    /// Logs events and then the changes that go with them. After a crash, events may be there without their changes.
    pub fn append(&self, blocks: Vec<Arc<Block>>, changes: Vec<u8>, room: Option<Room>) -> Ticket {
        self.enqueue(Timing::OnAcceptance, blocks, changes, room)
    }

    /// Keeps memory events readable without logging them.
    pub fn hold(&self, block: Arc<Block>) {
        self.cache.locked().hold(block);
    }

    /// Lets go of the held events up to `through`, after logging those in `needed`.
    pub fn append_behind(&self, needed: Vec<Arc<Block>>, through: u64, changes: Vec<u8>) -> Ticket {
        let ticket = self.enqueue(Timing::Behind, needed, changes, None);
        self.cache.locked().release_through(through);
        ticket
    }

    fn enqueue(&self, timing: Timing, blocks: Vec<Arc<Block>>, changes: Vec<u8>, room: Option<Room>) -> Ticket {
        let ticket = self.log.enqueue(Work::Append { timing, blocks: blocks.clone(), changes, _room: room });
        if !blocks.is_empty() {
            let mut cache = self.cache.locked();
            blocks.into_iter().for_each(|block| cache.add_recent(timing, block, ticket));
            cache.trim(self.durable());
        }
        ticket
    }

    pub fn durable(&self) -> Ticket {
        *self.log.durable.borrow()
    }

    pub async fn until_durable(&self, ticket: Ticket) {
        if self.durable() < ticket {
            // The sender lives as long as `self`.
            let _ = self.log.durable.subscribe().wait_for(|&durable| durable >= ticket).await;
        }
    }

    pub fn cached(&self, sequence: u64) -> Option<Arc<Block>> {
        self.cache.locked().block_with(sequence)
    }

    /// Reads the stretch of the log that has the event, if one does. Blocks.
    pub fn load(&self, sequence: u64) -> Result<Option<Arc<Loaded>>> {
        let _files = self.files.read();
        for timing in [Timing::OnAcceptance, Timing::Behind] {
            let span = self.log.indexes.locked().values().find_map(|index| index.span_with(timing, sequence));
            let Some((id, span)) = span else { continue };
            let blocks = segment::read_span(&self.log.folder, id, timing, span)?;
            let loaded = Arc::new(Loaded::new(blocks, (span.end - span.start) as usize));
            if loaded.block_with(sequence).is_some() {
                let mut cache = self.cache.locked();
                cache.add_loaded(loaded.clone());
                cache.trim(self.durable());
                return Ok(Some(loaded));
            }
        }
        Ok(None)
    }

    /// Gives back the memory that has not been used for a while.
    pub fn trim(&self) {
        self.cache.locked().trim(self.durable());
    }

    /// Whether a start would have much to replay, or the table holds much in memory.
    pub fn wants_checkpoint(&self) -> bool {
        let active = self.log.indexes.locked().last_key_value().map_or(0, |(&number, _)| number);
        active > self.checkpoint.locked().segment || self.table.wants_checkpoint()
    }

    /// Call it when the table reflects exactly what has been appended, and finish it before the next. With `close`, the
    /// active segment is closed if it holds a fair amount, so that it can be removed.
    pub fn begin_checkpoint(&self, close: bool) -> Checkpoint {
        let (sender, receiver) = mpsc::channel();
        self.table.freeze();
        self.log.enqueue(Work::Mark { close, position: sender });
        Checkpoint(receiver)
    }

    /// If it fails because the disk [`is_full`], the next one makes up for it. Blocks.
    pub fn finish_checkpoint(&self, checkpoint: Checkpoint) -> Result<()> {
        let position = checkpoint.0.recv().context("the log's writer has stopped")?;
        let listed = self.inventory.locked().list(&self.log.indexes.locked(), position.segment);
        self.table.write_frozen(position, listed)?;
        *self.checkpoint.locked() = position;
        Ok(())
    }

    /// Those from the number `from` on.
    pub fn sealed(&self, from: u64) -> Vec<Sealed> {
        let replayed_from = self.checkpoint.locked().segment;
        let indexes = self.log.indexes.locked();
        indexes
            .range(from.min(replayed_from)..replayed_from)
            .map(|(&number, index)| Sealed { number, events: index.events, sequences: index.sequences() })
            .collect()
    }

    /// The size of the log, less its spare files.
    pub fn stored_bytes(&self) -> u64 {
        self.log.indexes.locked().values().map(Index::bytes).sum()
    }

    /// Counts the ballast as free, and tops it up.
    pub fn free_disk(&self) -> std::io::Result<u64> {
        self.log.folder.space.watch()
    }

    /// Whether the log waits for room on a full disk, or stops the hub.
    pub fn wait_for_room(&self, patient: bool) {
        self.log.folder.space.patient.store(patient, Relaxed);
    }
}

impl Drop for Store {
    fn drop(&mut self) {
        let (done, ended) = mpsc::channel();
        self.log.enqueue(Work::Stop { _done: done });
        let _ = ended.recv();
    }
}
