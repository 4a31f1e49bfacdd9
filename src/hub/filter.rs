//! Picking entries of a journal by an `EntryFilter`.

use std::ops::{Range, RangeInclusive};

use changehub::proto::{EntryFilter, EntryState, Projection};
use tonic::Status;

use super::{clock, shaped};
use crate::{
    event::trims,
    journal::{Events, Found, Journal, Missing, State},
    routing::{Scope, Selection},
};

pub struct Filter {
    pub states: &'static [State],
    pub range: RangeInclusive<u64>,
    /// Rising. Empty means all.
    offsets: Vec<u64>,
    selection: Option<Selection>,
    accepted_nanos: Option<Range<i128>>,
    failure: String,
    caller: Scope,
    own_only: bool,
    projection: Option<Projection>,
}

impl Filter {
    pub fn new(filter: &EntryFilter) -> Result<Self, Status> {
        let refuse = |cause: String| Status::invalid_argument(format!("filter: {cause}"));
        let states: &[State] = match EntryState::try_from(filter.state) {
            Ok(EntryState::Unspecified) => &[State::Waiting, State::Dead, State::Kept],
            Ok(EntryState::Waiting) => &[State::Waiting],
            Ok(EntryState::Dead) => &[State::Dead],
            Ok(EntryState::Kept) => &[State::Kept],
            Err(_) => {
                return Err(refuse(format!(
                    "state is {}, which this version does not know; choose one of its values",
                    filter.state
                )));
            }
        };
        let range = filter.first_offset..=if filter.last_offset == 0 { u64::MAX } else { filter.last_offset };
        if range.is_empty() {
            return Err(refuse("first_offset is after last_offset; swap them".into()));
        }
        let times = filter.since.map_or(i128::MIN, clock::nanos)..filter.until.map_or(i128::MAX, clock::nanos);
        if times.start > times.end {
            return Err(refuse("since is after until; swap them".into()));
        }
        let selection =
            filter.selector.as_ref().map(|selector| Selection::compile(std::slice::from_ref(selector), false));
        let mut offsets = filter.offsets.clone();
        offsets.sort_unstable();
        Ok(Self {
            states,
            range,
            offsets,
            selection: selection.transpose().map_err(refuse)?,
            accepted_nanos: (filter.since.is_some() || filter.until.is_some()).then_some(times),
            failure: filter.failure.clone(),
            caller: Scope::default(),
            own_only: false,
            projection: None,
        })
    }

    /// It then picks only what the caller sees, and its condition reads only what the subscriber's projection shows.
    pub fn seen_by(self, caller: Scope, projection: Option<Projection>) -> Self {
        Self { caller, projection: projection.filter(trims), ..self }
    }

    /// It then leaves out the events that the caller shares with other companies or divisions.
    pub fn own_only(self) -> Self {
        Self { own_only: true, ..self }
    }

    /// The first entry from `from` on that has the right state and may have the right offset.
    pub fn next_candidate(&self, journal: &mut Journal, from: u64) -> Option<Found> {
        let mut from = from.max(*self.range.start());
        if !self.offsets.is_empty() {
            from = *self.offsets.get(self.offsets.partition_point(|&offset| offset < from))?;
        }
        journal.find(from, self.states).filter(|found| self.range.contains(&found.offset))
    }

    /// Whether it picks an entry that has the right state.
    pub fn picks(&self, found: &Found, events: &mut dyn Events) -> Result<bool, Missing> {
        let listed = self.offsets.is_empty() || self.offsets.binary_search(&found.offset).is_ok();
        let failed_so =
            self.failure.is_empty() || found.failure.as_ref().is_some_and(|(reason, _)| reason.contains(&self.failure));
        if !(listed && failed_so && self.range.contains(&found.offset)) {
            return Ok(false);
        }
        if self.selection.is_none() && self.accepted_nanos.is_none() && !self.caller.is_narrowed() {
            return Ok(true);
        }
        let event = events.get(found.sequence())?;
        Ok(self.accepted_nanos.as_ref().is_none_or(|times| times.contains(&event.accepted_nanos.into()))
            && if self.own_only { self.caller.owns_stored(&event.body) } else { self.caller.sees_stored(&event.body) }
            && self.selection.as_ref().is_none_or(|selection| match &self.projection {
                None => selection.selects(&event.body),
                projection => selection.selects(&shaped(event.body.clone(), found.view(), projection.as_ref())),
            }))
    }
}
