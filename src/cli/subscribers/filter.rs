//! The flags that pick entries of a journal.

use changehub::proto::{EntryFilter, EntryState, Subscription};
use prost_types::Timestamp;

use crate::cli::WrongCall;
use crate::cli::selection::not_blank;
use crate::cli::units::parse_time;

/// To the hub an offset of 0 means that none is set, which would pick everything.
fn offset() -> clap::builder::RangedU64ValueParser {
    clap::value_parser!(u64).range(1..)
}

#[derive(clap::Args, Default, PartialEq)]
pub struct Filter {
    /// Only events of this PUBLISHER:NAME[:OPERATIONS]
    selector: Option<Subscription>,
    /// Only events that meet this CEL condition
    #[arg(long = "where", value_name = "CEL", value_parser = not_blank, help_heading = "Filter")]
    condition: Option<String>,
    /// Only events accepted at or after this: an RFC 3339 time, a date in UTC, or how long ago, such as 2h
    #[arg(long, value_name = "TIME", value_parser = parse_time, help_heading = "Filter")]
    since: Option<Timestamp>,
    /// Only events accepted before this
    #[arg(long, value_name = "TIME", value_parser = parse_time, help_heading = "Filter")]
    until: Option<Timestamp>,
    /// Only these offsets
    #[arg(long, value_name = "N,...", value_delimiter = ',', value_parser = offset(), help_heading = "Filter")]
    offset: Vec<u64>,
    /// Only this offset and later ones
    #[arg(long, value_name = "N", value_parser = offset(), help_heading = "Filter")]
    first_offset: Option<u64>,
    /// Only this offset and earlier ones
    #[arg(long, value_name = "N", value_parser = offset(), help_heading = "Filter")]
    last_offset: Option<u64>,
    /// Only events whose latest failure contains this text
    #[arg(long, value_name = "TEXT", value_parser = not_blank, alias = "failure", help_heading = "Filter")]
    reason: Option<String>,
}

impl Filter {
    pub fn pick(self, state: EntryState) -> Result<EntryFilter, WrongCall> {
        let instant = |time: Timestamp| (time.seconds, time.nanos);
        if self.since.zip(self.until).is_some_and(|(since, until)| instant(since) >= instant(until)) {
            return Err(WrongCall("--since is not before --until, so nothing can match; swap them".into()));
        }
        if self.first_offset.zip(self.last_offset).is_some_and(|(first, last)| first > last) {
            return Err(WrongCall("--first-offset is after --last-offset, so nothing can match; swap them".into()));
        }
        let selector = match self.condition {
            Some(condition) => Some(Subscription { condition, ..self.selector.unwrap_or_default() }),
            None => self.selector,
        };
        Ok(EntryFilter {
            state: state.into(),
            offsets: self.offset,
            selector,
            since: self.since,
            until: self.until,
            first_offset: self.first_offset.unwrap_or(0),
            last_offset: self.last_offset.unwrap_or(0),
            failure: self.reason.unwrap_or_default(),
        })
    }
}

/// For a command that cannot be undone, and so takes everything only when told to.
#[derive(clap::Args)]
pub struct FilterOrAll {
    #[command(flatten)]
    filter: Filter,
    /// All of them, in place of a filter
    #[arg(long, help_heading = "Filter")]
    all: bool,
}

impl FilterOrAll {
    pub fn pick(self, state: EntryState) -> Result<EntryFilter, WrongCall> {
        match (self.filter != Filter::default(), self.all) {
            (false, false) => Err(WrongCall(
                "say which events: give a selector or a filter such as --offset, --since or --where, or else --all"
                    .into(),
            )),
            (true, true) => Err(WrongCall("--all contradicts the filter; give one or the other".into())),
            _ => self.filter.pick(state),
        }
    }

    /// For a command that loses nothing.
    pub fn pick_all_by_default(mut self, state: EntryState) -> Result<EntryFilter, WrongCall> {
        self.all |= self.filter == Filter::default();
        self.pick(state)
    }
}
