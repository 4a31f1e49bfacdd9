//! Events as the bytes that arrived: checking, reading and reshaping them.

mod identity;
mod value;

pub use identity::{Identity, Scope, name_hash};
pub use value::{ValueRef, same_value};

/// One of an event's two records.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
pub enum Side {
    Before,
    After,
}

/// How a mirror sees an update.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
pub enum View {
    AsPublished,
    /// The update brought its record into the copy.
    AsCreate,
    /// The update took its record out of the copy.
    AsDelete,
}
