//! Companies and divisions: which an event belongs to, and who may see it.

use std::{borrow::Cow, fmt};

use changehub::proto::{EventSpec, Operation};
use xxhash_rust::xxh3::{xxh3_64, xxh3_128_with_seed};

use crate::event::{Quoted, Side, Skimmed, ValueRef, put_attribute, put_company, put_division};

/// The attribute of an event that lacks a field which its spec names. Its value is that field's name.
pub const UNSCOPED: &str = "changehub.unscoped";
/// As a spec's company field, it says that these events are everybody's, whatever a wider spec says.
pub const NO_COMPANY: &str = "-";
const PART_BYTES: usize = 64;

/// The part of a tenant that a token or a subscriber is narrowed to. The default is the whole tenant.
#[derive(Clone, Default, PartialEq, Eq, Hash, Debug)]
pub struct Scope {
    pub company: String,
    pub division: String,
}

impl Scope {
    pub fn new(company: &str, division: &str) -> Self {
        Self { company: company.into(), division: division.into() }
    }

    pub fn check(&self) -> Result<(), String> {
        if self.company.is_empty() && !self.division.is_empty() {
            return Err("division is set without a company; name the company that it is part of".into());
        }
        let is_plain =
            |text: &str| text.trim() == text && !text.contains(|c: char| c.is_control() || c == '/' || c == '*');
        match [&self.company, &self.division].into_iter().find(|part| part.len() > PART_BYTES || !is_plain(part)) {
            Some(part) => Err(format!(
                "{} is no company or division; give one code of up to {PART_BYTES} bytes, without \"/\", \"*\" or blanks around it",
                Quoted(part)
            )),
            None => Ok(()),
        }
    }

    pub fn is_narrowed(&self) -> bool {
        !self.company.is_empty()
    }

    /// Whether it sees all that `other` sees.
    pub fn covers(&self, other: &Self) -> bool {
        self.holds(other.company.as_bytes(), other.division.as_bytes())
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        self.covers(other) || other.covers(self)
    }

    /// Keeps the ids of one scope's publishers apart from all others', so that none can pass for a repeat of another's.
    /// The result is stored, so it must never change.
    pub fn salt(&self, id: u128) -> u128 {
        match self.is_narrowed() {
            true => id ^ xxh3_128_with_seed(self.division.as_bytes(), xxh3_64(self.company.as_bytes())),
            false => id,
        }
    }

    fn holds(&self, company: &[u8], division: &[u8]) -> bool {
        let fits = |own: &str, other: &[u8]| own.is_empty() || own.as_bytes() == other;
        fits(&self.company, company) && fits(&self.division, division)
    }

    pub fn sees(&self, event: &Skimmed) -> bool {
        if !self.is_narrowed() {
            return true;
        }
        // A notice tells of a whole subscriber, and may quote any of its events.
        if event.is_notice() {
            return self.holds(event.company, event.division);
        }
        let in_company =
            event.company == self.company.as_bytes() || (event.company.is_empty() && event.division.is_empty());
        let in_division =
            self.division.is_empty() || event.division.is_empty() || event.division == self.division.as_bytes();
        in_company && in_division && event.attribute(UNSCOPED).is_none()
    }

    /// The same, for an accepted event.
    pub fn sees_stored(&self, event: &[u8]) -> bool {
        !self.is_narrowed() || Skimmed::read_allowing_notices(event).is_ok_and(|event| self.sees(&event))
    }

    /// Whether an accepted event is its own, and not merely one that it shares with others.
    pub fn owns_stored(&self, event: &[u8]) -> bool {
        Skimmed::read_allowing_notices(event)
            .is_ok_and(|event| self.sees(&event) && self.holds(event.company, event.division))
    }

    /// Appends what the event gains from its spec's fields and from this scope, which is its publisher's. The error says
    /// why this publisher may not send it.
    pub(super) fn place(&self, event: &Skimmed, spec: &EventSpec, added: &mut Vec<u8>) -> Result<(), String> {
        if !self.is_narrowed() && spec.company_field.is_empty() || event.is_notice() {
            return Ok(());
        }
        if event.operation == Operation::Truncate {
            if self.is_narrowed() {
                return Err(format!(
                    "a truncate removes every company's records, and the token is narrowed to {self}; send deletes"
                ));
            }
            // Every copy needs it, and without a record it tells nothing of any company.
            if event.record(Side::Before).size() + event.record(Side::After).size() == 0 {
                return Ok(());
            }
        }
        let company =
            Part { stated: event.company, field: &spec.company_field, allowed: &self.company, put: put_company };
        let division =
            Part { stated: event.division, field: &spec.division_field, allowed: &self.division, put: put_division };
        let mut lacking = None;
        // A blank division is the whole company's, but a blank company would be everybody's.
        for (part, may_be_blank) in [(company, false), (division, true)] {
            let values = part.values(event);
            let claims = values.iter().flatten().map(|value| value.as_bytes());
            let mut claims = claims.chain(Some(part.stated).filter(|stated| !stated.is_empty()));
            if !part.allowed.is_empty() && claims.any(|claim| claim != part.allowed.as_bytes()) {
                return Err(format!(
                    "it is outside {self}, which the token is narrowed to; publish it with another token"
                ));
            }
            let value = values
                .as_ref()
                .map(|[_, new]| &**new)
                .filter(|new| may_be_blank || !new.is_empty())
                .or(Some(part.allowed).filter(|own| !own.is_empty()));
            match value {
                _ if !part.stated.is_empty() => {}
                Some("") => {}
                Some(value) => (part.put)(value.as_bytes(), added),
                None => lacking = lacking.or(Some(part.field).filter(|field| !field.is_empty())),
            }
        }
        lacking.into_iter().for_each(|field| put_attribute(UNSCOPED, field.as_bytes(), added));
        Ok(())
    }
}

impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match (self.company.as_str(), self.division.as_str()) {
            ("", _) => write!(f, "the whole tenant"),
            (company, "") => write!(f, "company {company}"),
            (company, division) => write!(f, "company {company}, division {division}"),
        }
    }
}

/// An event's company, or its division.
struct Part<'a> {
    /// By the event itself.
    stated: &'a [u8],
    /// The spec's. Empty if it names none.
    field: &'a str,
    /// Empty if the publisher may state any.
    allowed: &'a str,
    put: fn(&[u8], &mut Vec<u8>),
}

impl Part<'_> {
    /// The field's old and new value, without the blanks that fixed-width columns add.
    fn values<'e>(&self, event: &Skimmed<'e>) -> Option<[Cow<'e, str>; 2]> {
        let (old, new) = event.key_values(Some(self.field).filter(|field| !field.is_empty())?.as_bytes())?;
        Some([old, new].map(|value| match value {
            ValueRef::Null => "".into(),
            ValueRef::Text(text) => text.trim().into(),
            value => value.key_text(),
        }))
    }
}
