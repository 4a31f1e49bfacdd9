//! Bounds what all connections together can hold: their number, their windows and their calls' buffers.

use std::{
    collections::BTreeMap,
    net::SocketAddr,
    sync::{
        Arc, Mutex, Weak,
        atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed},
    },
};

use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore};
use tonic::Status;

use crate::{
    fatal::Locking,
    hub::{Quota, Seat},
    limits::MIB,
};

/// What a peer may send that the hub has not read. It is set once for a connection, so the first get the large ones.
const WINDOWS: [(usize, usize); 2] = [(16, 8 * MIB), (128, MIB)];
const LEAST_WINDOW: usize = 64 << 10;
/// About what a call costs before it has any message.
const CALL_BYTES: usize = 16 << 10;
const LEAST_BATCH_BYTES: usize = 16 << 10;

pub struct Connections {
    most: usize,
    budget: usize,
    /// Oldest first.
    open: Mutex<BTreeMap<u64, Weak<Connection>>>,
    last_number: AtomicU64,
    windows: [Arc<Semaphore>; 2],
    held: AtomicUsize,
    calls: AtomicUsize,
}

pub struct Connection {
    pub peer: SocketAddr,
    pub window: usize,
    all: Arc<Connections>,
    number: u64,
    _window: Option<OwnedSemaphorePermit>,
    held: AtomicUsize,
    /// One for each tenant that it has called.
    seats: Mutex<Vec<Seat>>,
    is_evicted: AtomicBool,
    evicted: Notify,
}

impl Connections {
    pub fn new(most: usize, budget: usize) -> Self {
        Self {
            most,
            budget,
            open: Mutex::default(),
            last_number: AtomicU64::new(0),
            windows: WINDOWS.map(|(count, _)| Arc::new(Semaphore::new(count))),
            held: AtomicUsize::new(0),
            calls: AtomicUsize::new(0),
        }
    }

    /// At the limit, the oldest connection that has made no call with a valid token gives way. If there is none, the error
    /// is the limit.
    pub fn admit(self: &Arc<Self>, peer: SocketAddr, files_to_spare: usize) -> Result<Arc<Connection>, usize> {
        let most = self.most.min(files_to_spare);
        if self.open.locked().len() >= most {
            self.snapshot().into_iter().find(|each| each.seats.locked().is_empty()).ok_or(most)?.evict();
        }
        let mut windows = self.windows.iter().zip(WINDOWS);
        let window = windows.find_map(|(free, (_, bytes))| Some((free.clone().try_acquire_owned().ok()?, bytes)));
        let connection = Arc::new(Connection {
            peer,
            window: window.as_ref().map_or(LEAST_WINDOW, |(_, bytes)| *bytes),
            all: self.clone(),
            number: self.last_number.fetch_add(1, Relaxed),
            _window: window.map(|(permit, _)| permit),
            held: AtomicUsize::new(0),
            seats: Mutex::default(),
            is_evicted: AtomicBool::new(false),
            evicted: Notify::new(),
        });
        self.open.locked().insert(connection.number, Arc::downgrade(&connection));
        Ok(connection)
    }

    fn snapshot(&self) -> Vec<Arc<Connection>> {
        self.open.locked().values().filter_map(Weak::upgrade).collect()
    }

    /// Closes the connection that holds the most, unless closing those that are on their way out is enough.
    fn relieve(&self) {
        let open = self.snapshot();
        let held = |connection: &&Arc<Connection>| connection.held.load(Relaxed);
        if open.iter().map(|each| held(&each)).sum::<usize>() > self.budget
            && let Some(largest) = open.iter().max_by_key(held)
        {
            tracing::warn!(
                peer = %largest.peer,
                bytes = held(&largest),
                "closing the connection that holds the most, since all together are over --connection-memory"
            );
            largest.evict();
        }
    }
}

impl Connection {
    fn evict(&self) {
        self.leave();
        self.is_evicted.store(true, Relaxed);
        self.evicted.notify_one();
    }

    /// Frees its places. Its calls' memory counts until they have ended.
    pub fn leave(&self) {
        self.all.open.locked().remove(&self.number);
        self.seats.locked().clear();
    }

    pub async fn evicted(&self) {
        self.evicted.notified().await;
    }

    /// Counts it among the tenant's connections, if it is not yet.
    pub fn seat(&self, quota: &Arc<Quota>, exempt: bool) -> Result<(), Status> {
        if self.is_evicted.load(Relaxed) {
            return Err(Status::unavailable("the hub is closing this connection, which held too much; connect again"));
        }
        let mut seats = self.seats.locked();
        if !seats.iter().any(|seat| seat.is_in(quota)) {
            seats.push(quota.seat(exempt)?);
        }
        Ok(())
    }

    pub fn charge(self: &Arc<Self>) -> Arc<Charge> {
        self.all.calls.fetch_add(1, Relaxed);
        let charge = Charge { connection: self.clone(), buffers: Default::default() };
        charge.grow(Buffer::Call, CALL_BYTES);
        Arc::new(charge)
    }
}

#[derive(Clone, Copy)]
pub enum Buffer {
    Call,
    Request,
    Response,
    /// What a stream keeps between the two.
    Queue,
}

/// The memory of one call. A buffer keeps the largest size that it has had, so that is what counts, until the call has
/// ended and its last response has been sent.
pub struct Charge {
    pub connection: Arc<Connection>,
    buffers: [AtomicUsize; 4],
}

impl Charge {
    pub fn grow(&self, buffer: Buffer, bytes: usize) {
        let more = bytes.saturating_sub(self.buffers[buffer as usize].fetch_max(bytes, Relaxed));
        if more > 0 {
            let all = &self.connection.all;
            self.connection.held.fetch_add(more, Relaxed);
            if all.held.fetch_add(more, Relaxed) + more > all.budget {
                all.relieve();
            }
        }
    }

    /// How large a stream's responses should be, so that thousands of streams fit the budget.
    pub fn batch_bytes(&self) -> usize {
        let all = &self.connection.all;
        (all.budget / 32 / all.calls.load(Relaxed).max(1)).max(LEAST_BATCH_BYTES)
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        let bytes = self.buffers.iter().map(|buffer| buffer.load(Relaxed)).sum();
        self.connection.held.fetch_sub(bytes, Relaxed);
        self.connection.all.held.fetch_sub(bytes, Relaxed);
        self.connection.all.calls.fetch_sub(1, Relaxed);
    }
}
