//! Conditions: CEL expressions over an event.

use changehub::proto;

use crate::event::{Side, ValueRef};

/// The event that a condition is asked about.
pub trait Subject {
    fn field(&self, side: Side, name: &str) -> Option<ValueRef<'_>>;
    fn field_names(&self, side: Side) -> Vec<&str>;
    fn operation(&self) -> proto::Operation;
    /// The event without its records and payload.
    fn envelope(&self) -> &proto::Event;
}

#[derive(Clone, PartialEq, Eq, Debug)]
pub enum Verdict {
    Match,
    NoMatch,
    /// No match, and a record field that the condition read or asked `has()` about was absent.
    Missing,
    Failed(String),
}

/// The names under which a condition reads a record.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Debug)]
pub enum Variable {
    Before,
    After,
    Record,
}

#[derive(Debug)]
pub struct Condition {
    fields: Vec<(Variable, String)>,
    compares_images: bool,
}

impl Condition {
    pub fn compile(_text: &str) -> Result<Self, String> {
        Err("conditions are not supported yet".into())
    }

    pub fn evaluate(&self, _subject: &dyn Subject) -> Verdict {
        Verdict::Failed("conditions are not supported yet".into())
    }

    /// The record fields that the condition names literally.
    pub fn fields(&self) -> &[(Variable, String)] {
        &self.fields
    }

    /// Whether it uses `before`, `changed` or `event.operation`, which a mirror may not.
    pub fn compares_images(&self) -> bool {
        self.compares_images
    }
}
