//! All of an event that decides who may see it, so that events can be counted by that.

use bytes::Bytes;
use changehub::proto::{Event, Operation};
use prost::Message;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::scope::UNSCOPED;
use crate::event::Skimmed;

/// More than a token's company or division may have, so a part that is cut here still equals none.
const KEPT_CHARACTERS: usize = 80;

/// Events with the same hash are seen by the same callers.
#[inline]
pub fn owner_hash(event: &Skimmed) -> u64 {
    match u64::from(event.attribute(UNSCOPED).is_some()) {
        unscoped if event.company.is_empty() && event.division.is_empty() => unscoped,
        unscoped => xxh3_64_with_seed(event.division, xxh3_64_with_seed(event.company, unscoped)),
    }
}

/// A small event with the name of an accepted one, which the same callers see.
pub fn specimen(accepted: &[u8]) -> Bytes {
    let Ok(event) = Skimmed::read(accepted) else { return Bytes::new() };
    let cut = |part| String::from_utf8_lossy(part).chars().take(KEPT_CHARACTERS).collect();
    let specimen = Event {
        company: cut(event.company),
        division: cut(event.division),
        attributes: event.attribute(UNSCOPED).map(|_| (UNSCOPED.to_owned(), String::new())).into_iter().collect(),
        ..Event::new(event.publisher, event.name, Operation::Create)
    };
    specimen.encode_to_vec().into()
}
