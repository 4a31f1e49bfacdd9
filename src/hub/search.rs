//! Reading a journal without consuming it.

use changehub::proto::{EntryState, SearchJournalRequest};
use prost_types::Timestamp;
use tonic::Status;

use super::{
    DELIVERY_OVERHEAD, Delivery, Hub,
    catalog::{numeric_token, page_size},
    clock::{self, NANOS_IN_MILLI},
    filter::Filter,
    jobs::STEP,
    shaped,
};
use crate::{
    journal::{Events, State},
    limits::{MIB, RESPONSE_BYTES},
    routing::Scope,
};

/// The most entries that one call looks at.
const SCANNED_ENTRIES: usize = 100_000;

pub struct JournalEntry {
    pub delivery: Delivery,
    pub state: EntryState,
    pub failure: Option<(String, Timestamp)>,
}

#[derive(Default)]
pub struct Page {
    pub entries: Vec<JournalEntry>,
    pub next_page_token: String,
}

impl Hub {
    /// A page's token is the offset that it starts from.
    pub async fn search(&self, request: SearchJournalRequest, caller: &Scope) -> Result<Page, Status> {
        let filter = Filter::new(&request.filter.unwrap_or_default())?;
        let mut from = numeric_token(&request.page_token)?.unwrap_or(0);
        let (number, filter) = {
            let mut tenant = self.lock();
            let number = tenant.readable(&request.subscriber, caller)?;
            (number, filter.seen_by(caller.clone(), tenant.subscriber(number)?.settings.projection.clone()))
        };
        let (size, mut entries, mut bytes, mut scanned) = (page_size(request.page_size), Vec::new(), 0, 0);
        let more = self.stepwise(|tenant, reader| {
            let released = tenant.released(&self.store);
            let subscriber = tenant.subscriber(number)?;
            for _ in 0..STEP {
                let found =
                    filter.next_candidate(&mut subscriber.journal, from).filter(|found| found.sequence() <= released);
                let Some(found) = found else { return Ok(Some(false)) };
                if entries.len() == size || scanned == SCANNED_ENTRIES {
                    return Ok(Some(true));
                }
                if filter.picks(&found, reader)? {
                    let event = reader.get(found.sequence())?;
                    bytes += event.body.len()
                        + 2 * DELIVERY_OVERHEAD
                        + found.failure.as_ref().map_or(0, |failure| failure.0.len());
                    if bytes > RESPONSE_BYTES - MIB / 2 && !entries.is_empty() {
                        return Ok(Some(true));
                    }
                    let delivery = Delivery {
                        offset: found.offset,
                        sequence: found.sequence(),
                        // A copy, since a slice would pin its whole stretch of the log.
                        event: shaped(
                            event.body.to_vec().into(),
                            found.view(),
                            subscriber.settings.projection.as_ref(),
                        ),
                        attempt: found.attempt,
                        accepted_nanos: event.accepted_nanos,
                        lease: 0,
                        journal: subscriber.id,
                        requeues: found.requeues(),
                    };
                    let state = match found.state() {
                        State::Dead => EntryState::Dead,
                        State::Kept => EntryState::Kept,
                        State::Waiting | State::Gone => EntryState::Waiting,
                    };
                    let failure = found.failure.map(|(reason, time)| (reason, clock::timestamp(time * NANOS_IN_MILLI)));
                    entries.push(JournalEntry { delivery, state, failure });
                }
                (from, scanned) = (found.offset + 1, scanned + 1);
            }
            Ok(None)
        });
        let next_page_token = if more.await? { from.to_string() } else { String::new() };
        Ok(Page { entries, next_page_token })
    }
}
