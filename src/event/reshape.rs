//! An event as one subscriber gets it: seen through a mirror and trimmed by a projection.

use changehub::proto::{Operation, Projection};

use super::{
    Quoted, Side, View,
    record::{Entry, Record, Sorted},
    same_value,
    wire::{Fields, put_bytes, tag},
};
use crate::limits::RECORD_FIELDS;

pub fn check_projection(projection: &Projection) -> Result<(), String> {
    for (list, names) in [("fields", &projection.fields), ("hidden_fields", &projection.hidden_fields)] {
        if names.len() > RECORD_FIELDS {
            let count = names.len();
            return Err(format!("`{list}` has {count} names, over the limit of {RECORD_FIELDS}; name fewer"));
        }
        if names.iter().any(String::is_empty) {
            return Err(format!("`{list}` has an empty name; remove it"));
        }
    }
    let hidden = Names::of(&projection.hidden_fields);
    match projection.fields.iter().find(|name| hidden.has(name.as_bytes())) {
        Some(name) => Err(format!("{} is in both `fields` and `hidden_fields`; remove it from one", Quoted(name))),
        None => Ok(()),
    }
}

/// Whether it may leave a field out.
pub fn trims(projection: &Projection) -> bool {
    projection.changes_only || !projection.fields.is_empty() || !projection.hidden_fields.is_empty()
}

/// Appends an accepted event to `out` as a subscriber gets it. All but the records and the operation is copied as
/// it is, unknown fields included.
pub fn reshape(event: &[u8], view: View, projection: Option<&Projection>, out: &mut Vec<u8>) {
    let projection = projection.filter(|projection| trims(projection));
    if view == View::AsPublished && projection.is_none() {
        out.extend_from_slice(event);
        return;
    }

    out.reserve(event.len());
    let mut operation = 0;
    let mut key_fields = Vec::new();
    for (field, encoded) in Fields(event).trusted() {
        match field.number {
            tag::BEFORE | tag::AFTER => {}
            tag::OPERATION => operation = field.varint().unwrap_or_default() as i32,
            number => {
                if number == tag::KEY_FIELDS {
                    key_fields.extend(field.bytes());
                }
                out.extend_from_slice(encoded);
            }
        }
    }
    let key_fields = Names::new(key_fields);

    let (before, after) = (Record::new(event, Side::Before, None), Record::new(event, Side::After, None));
    let (operation, mut before, mut after) = match view {
        View::AsPublished => (operation, before.sorted(), after.sorted()),
        View::AsCreate => (Operation::Create.into(), Sorted::default(), after.laid_over(before)),
        View::AsDelete => {
            // The copy holds the record under its old key. What `before` leaves out of the key did not change.
            let key = after.sorted().0.into_iter().filter(|entry| key_fields.has(entry.name));
            (Operation::Delete.into(), Sorted::new(key.chain(before.sorted().0).collect()), Sorted::default())
        }
    };

    if let Some(projection) = projection {
        let is_update = operation == i32::from(Operation::Update);
        if projection.changes_only
            && is_update
            && !(projection.whole_on_key_change && changes_key(&before, &after, &key_fields))
        {
            after.0.retain(|&new| key_fields.has(new.name) || before.find(new.name).is_none_or(|old| differ(old, new)));
            before.0.retain(|old| key_fields.has(old.name) || after.find(old.name).is_some());
        }
        let (chosen, hidden) = (Names::of(&projection.fields), Names::of(&projection.hidden_fields));
        let is_shown = |name| (chosen.0.is_empty() || chosen.has(name)) && !hidden.has(name);
        for record in [&mut before, &mut after] {
            record.0.retain(|entry| is_shown(entry.name) || key_fields.has(entry.name));
        }
    }

    prost::encoding::int32::encode(tag::OPERATION, &operation, out);
    for (side, record) in [(Side::Before, before), (Side::After, after)] {
        for entry in record.0 {
            put_bytes(side.tag(), entry.encoded, out);
        }
    }
}

fn differ(old: Entry, new: Entry) -> bool {
    old.encoded != new.encoded && !same_value(old.value(), new.value())
}

fn changes_key(before: &Sorted, after: &Sorted, key_fields: &Names) -> bool {
    key_fields.0.iter().any(|name| before.find(name).zip(after.find(name)).is_some_and(|(old, new)| differ(old, new)))
}

/// Field names, sorted.
struct Names<'a>(Vec<&'a [u8]>);

impl<'a> Names<'a> {
    fn new(mut names: Vec<&'a [u8]>) -> Self {
        names.sort_unstable();
        Self(names)
    }

    fn of(names: &'a [String]) -> Self {
        Self::new(names.iter().map(String::as_bytes).collect())
    }

    fn has(&self, name: &[u8]) -> bool {
        self.0.binary_search(&name).is_ok()
    }
}
