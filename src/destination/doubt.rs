//! Tells a broken destination from bad events.
//!
//! A bad deployment answers every event as if it were the event's fault. So once a run of different records has failed
//! with no success between, failures count as an outage. The events may yet be truly bad, and so one becomes a dead
//! letter every few backoffs: a bad run gets through in the end, while a day's outage costs few events.

use super::{
    handler::{Outcome, Parcel},
    setup::Setup,
};
use crate::event::Scope;

const DEFAULT_RUN: usize = 5;
/// How many backoffs pass for each event that is given up on. A refusal is likelier to be its fault than an error is.
const ROUNDS_IF_REFUSED: u32 = 5;
const ROUNDS_IF_FAILED: u32 = 20;

#[derive(PartialEq, Eq, Debug)]
pub enum Judgement {
    /// The outcome stands.
    Believed,
    Doubted,
    GivenUp,
}

pub struct Doubt {
    run: usize,
    /// Those that have failed since the last success; at most one more than `run`.
    records: Vec<u64>,
    /// The journal's outages when the doubt began, or an event was last given up on.
    since: u32,
}

impl Doubt {
    pub fn new(setup: &mut Setup) -> Result<Option<Self>, String> {
        let run = setup.number("failure_run", 0..=1000)?.unwrap_or(DEFAULT_RUN);
        Ok((run > 0).then_some(Self { run, records: Vec::new(), since: 0 }))
    }

    pub fn judge(&mut self, parcel: &Parcel, outcome: &Outcome, outages: u32) -> Judgement {
        let rounds = match outcome {
            Outcome::Success => {
                self.records.clear();
                return Judgement::Believed;
            }
            Outcome::Unavailable { .. } => {
                // A plain outage brings no event closer to being given up on.
                self.since = outages + 1;
                return Judgement::Believed;
            }
            Outcome::Unrecoverable(_) => ROUNDS_IF_REFUSED,
            Outcome::Recoverable(_) => ROUNDS_IF_FAILED,
        };
        if self.records.len() <= self.run {
            let record =
                if parcel.identity.scope == Scope::Record { parcel.identity.key } else { parcel.delivery.sequence };
            if !self.records.contains(&record) {
                self.records.push(record);
            }
            self.since = outages;
            if self.records.len() <= self.run {
                return Judgement::Believed;
            }
        }
        if outages < self.since + rounds {
            return Judgement::Doubted;
        }
        self.since = outages;
        Judgement::GivenUp
    }
}
