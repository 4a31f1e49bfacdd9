//! The names that were published lately, for telling a mistyped selector from a quiet one.

use std::{
    collections::VecDeque,
    sync::{PoisonError, RwLock},
};

use foldhash::HashSet;

use super::pattern::{FullName, Label, NamePattern, Pattern};
use crate::event::name_hash;

const NAMES: usize = 1024;

#[derive(Default)]
pub struct SeenNames(RwLock<Names>);

#[derive(Default)]
struct Names {
    oldest_first: VecDeque<Seen>,
    hashes: HashSet<u64>,
}

struct Seen {
    hash: u64,
    folded: FullName,
    written: (String, String),
}

impl SeenNames {
    pub(super) fn add(&self, publisher: &str, name: &str) {
        let hash = name_hash(publisher, name);
        let mut names = self.0.write().unwrap_or_else(PoisonError::into_inner);
        if !names.hashes.insert(hash) {
            return;
        }
        let written = (publisher.to_owned(), name.to_owned());
        names.oldest_first.push_back(Seen { hash, folded: FullName::new(publisher, name), written });
        if names.oldest_first.len() > NAMES
            && let Some(oldest) = names.oldest_first.pop_front()
        {
            names.hashes.remove(&oldest.hash);
        }
    }

    /// The name that a pattern was probably meant for, unless it is known to be right as it is.
    pub(super) fn mistaken_for(&self, pattern: &NamePattern, received: &dyn Fn(u64) -> bool) -> Option<String> {
        let literal = pattern.publisher.literal().zip(pattern.name.literal());
        if pattern.is_for_notices() || literal.is_some_and(|(publisher, name)| received(name_hash(publisher, name))) {
            return None;
        }
        let names = self.0.read().unwrap_or_else(PoisonError::into_inner);
        let mut publisher_is_known = false;
        for Seen { folded, .. } in &names.oldest_first {
            if pattern.publisher.matches(&folded.publisher) {
                publisher_is_known = true;
                if pattern.name.matches(&folded.name) {
                    return None;
                }
            }
        }
        let is_similar = |FullName { publisher, name }: &FullName| {
            if publisher_is_known {
                pattern.publisher.matches(publisher) && nearly_matches(&pattern.name, name)
            } else if pattern.name.matches(name) {
                !pattern.name.is_any() || nearly_matches(&pattern.publisher, publisher)
            } else {
                nearly_matches(&pattern.publisher, publisher) && nearly_matches(&pattern.name, name)
            }
        };
        // A name that the subscriber gets through another subscription is not the one that it misses.
        let similar = names.oldest_first.iter().find(|seen| is_similar(&seen.folded) && !received(seen.hash))?;
        Some(Label(&similar.written.0, &similar.written.1).to_string())
    }
}

fn nearly_matches(pattern: &Pattern, text: &str) -> bool {
    let Some(literal) = pattern.literal() else {
        let prefix = pattern.prefix().as_bytes();
        let mut starts =
            (prefix.len().saturating_sub(1)..=prefix.len() + 1).filter_map(|end| text.as_bytes().get(..end));
        return !text.as_bytes().starts_with(prefix) && starts.any(|start| is_near(prefix, start));
    };
    // One of them may have a schema in front, as in public.orders.
    let qualifies = |long: &str, short: &str| long.strip_suffix(short).is_some_and(|schema| schema.ends_with('.'));
    is_near(literal.as_bytes(), text.as_bytes()) || qualifies(literal, text) || qualifies(text, literal)
}

/// Whether two names differ only by case or one slip of the keys. Unlike an edit distance it takes linear time, and
/// it runs for every pair of a quiet subscription and a seen name.
pub(super) fn is_near(a: &[u8], b: &[u8]) -> bool {
    let longer = a.len().max(b.len());
    let same = |(a, b): &(&u8, &u8)| a.eq_ignore_ascii_case(b);
    let start = a.iter().zip(b).take_while(same).count();
    let (a, b) = (&a[start..], &b[start..]);
    let end = a.iter().rev().zip(b.iter().rev()).take_while(same).count();
    let (a, b) = (&a[..a.len() - end], &b[..b.len() - end]);

    let is_number = |part: &[u8]| !part.is_empty() && part.iter().all(u8::is_ascii_digit);
    match (a, b) {
        ([], []) => true,
        // Numbered names, such as shard1 and shard2, differ on purpose.
        _ if longer < 4 || (is_number(a) && is_number(b)) => false,
        ([a1, a2], [b1, b2]) => same(&(a1, b2)) && same(&(a2, b1)),
        (b"y", b"ies") | (b"ies", b"y") | (b"", b"es") | (b"es", b"") => true,
        _ => a.len().max(b.len()) == 1,
    }
}
