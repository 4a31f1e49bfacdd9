//! Which record an event is about. These hashes are stored, so they must never change.

use xxhash_rust::xxh3::xxh3_64_with_seed;

#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
pub enum Scope {
    /// It has key values or an ordering key.
    Record,
    Keyless,
    Truncate,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
pub struct Identity {
    /// See [`name_hash`].
    pub name: u64,
    /// The name and key values, or the ordering key. Equal to `name` unless the scope is a record.
    pub key: u64,
    /// The key before an update that changes it, else equal to `key`.
    pub old_key: u64,
    pub scope: Scope,
}

/// Hashes a publisher and an event name without regard to ASCII case.
pub fn name_hash(publisher: &str, name: &str) -> u64 {
    hash_folded(name, hash_folded(publisher, 0))
}

fn hash_folded(text: &str, seed: u64) -> u64 {
    let mut buffer = [0; 64];
    text.as_bytes().chunks(buffer.len()).fold(seed, |hash, chunk| {
        let folded = &mut buffer[..chunk.len()];
        folded.copy_from_slice(chunk);
        folded.make_ascii_lowercase();
        xxh3_64_with_seed(folded, hash)
    })
}
