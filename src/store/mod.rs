//! Where the hub keeps what must last: a log of events and changes, and a table that is written behind it.
//!
//! The store does not look into changes or table values. A checkpoint says up to where the table reflects the log, and a
//! start hands back the changes after it.

mod block;
mod cache;
mod embedded;

pub use self::{
    block::{Block, Draft, Drafter, Facts, Item},
    cache::Loaded,
    embedded::{
        Findings, Key, REMEDY, Room, Salvage, Salvaged, Sealed, Sink, Store, Table, UNFINISHED_BACKUP, is_full,
        sync_directory,
    },
};

/// Counts appends. One is durable once [`Store::durable`] has reached its ticket.
pub type Ticket = u64;

/// Events reach the log in two streams, each in the order of their sequences.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
enum Timing {
    OnAcceptance = 0,
    /// Memory events that were still needed a moment later.
    Behind = 1,
}
