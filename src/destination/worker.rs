//! One worker's calls to a handler: opening it, the timeout, and what each outcome means to the journal.

use std::{sync::Arc, time::Duration};

use super::{
    Destination,
    doubt::Judgement,
    handler::{Connection, Outcome, Parcel},
    secrets::scrub,
};
use crate::{
    fatal::Locking,
    journal::{Blame, Fault},
};

/// The bounds on a wait that the far side asks for.
const SHORTEST_RETRY_AFTER: Duration = Duration::from_millis(100);
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(60 * 60);

/// A batch that has been written out.
pub struct Load {
    pub leases: Vec<u64>,
    /// For the first leases.
    pub(super) parcels: Vec<Parcel>,
    /// Why the lease after those has none.
    pub(super) unwritable: Option<String>,
}

impl Load {
    /// Keeps the leases that are `live`.
    pub fn retain(&mut self, live: &[bool]) {
        if !live.contains(&false) {
            return;
        }
        self.unwritable.take_if(|_| !live[self.parcels.len()]);
        let (mut leases, mut parcels) = (live.iter(), live.iter());
        self.leases.retain(|_| leases.next() == Some(&true));
        self.parcels.retain(|_| parcels.next() == Some(&true));
    }
}

pub struct Worker {
    destination: Arc<Destination>,
    connection: Option<Box<dyn Connection>>,
}

impl Worker {
    pub fn new(destination: Arc<Destination>) -> Self {
        Self { destination, connection: None }
    }

    /// Returns a result for each lease that was tried. `outages` is the journal's count of them in a row.
    pub async fn send(&mut self, load: &Load, outages: u32) -> Vec<Result<(), Fault>> {
        let outcomes = if load.parcels.is_empty() { Vec::new() } else { self.handle(&load.parcels).await };
        let mut results = self.destination.weigh(&load.parcels, outcomes, outages);
        if let Some(cause) = load.unwritable.clone().filter(|_| results.len() == load.parcels.len()) {
            results.push(Err(Fault { blame: Blame::Reject, reason: cause, delay: None }));
        }
        results
    }

    async fn handle(&mut self, parcels: &[Parcel]) -> Vec<Outcome> {
        let Self { destination, connection } = self;
        // A call that is cut off leaves no connection behind.
        let call = async {
            let mut open = match connection.take() {
                Some(open) => open,
                None => destination.handler.open().await?,
            };
            let outcomes = open.handle(parcels).await;
            if outcomes.is_empty() {
                return Err("it tried none of the events".to_owned());
            }
            if !outcomes.iter().any(|outcome| matches!(outcome, Outcome::Unavailable { .. })) {
                *connection = Some(open);
            }
            Ok(outcomes)
        };
        let late =
            || Err(format!("no answer within the timeout of {}", humantime::format_duration(destination.timeout)));
        let outcomes = tokio::time::timeout(destination.timeout, call).await.unwrap_or_else(|_| late());
        outcomes.unwrap_or_else(|reason| vec![Outcome::unavailable(reason)])
    }

    pub async fn close(self) {
        if let Some(connection) = self.connection {
            connection.close().await;
        }
    }
}

impl Destination {
    fn weigh(&self, parcels: &[Parcel], outcomes: Vec<Outcome>, outages: u32) -> Vec<Result<(), Fault>> {
        let mut doubt = self.doubt.as_ref().map(Locking::locked);
        let weigh = |(parcel, outcome): (&Parcel, Outcome)| {
            let judgement = doubt.as_mut().map_or(Judgement::Believed, |doubt| doubt.judge(parcel, &outcome, outages));
            self.blame(outcome, judgement)
        };
        parcels.iter().zip(outcomes).map(weigh).collect()
    }

    fn blame(&self, outcome: Outcome, judgement: Judgement) -> Result<(), Fault> {
        let (blame, reason, wait) = match (outcome, judgement) {
            (Outcome::Success, _) => return Ok(()),
            (Outcome::Unavailable { reason, retry_after }, _) => (Blame::Unavailable, reason, retry_after),
            (Outcome::Recoverable(reason) | Outcome::Unrecoverable(reason), Judgement::Doubted) => {
                (Blame::Doubted, format!("events of many records fail in a row, the latest with: {reason}"), None)
            }
            (Outcome::Recoverable(reason), Judgement::Believed) => (Blame::Retry, reason, None),
            (Outcome::Recoverable(reason) | Outcome::Unrecoverable(reason), _) => (Blame::Reject, reason, None),
        };
        let delay = wait.map(|wait| wait.clamp(SHORTEST_RETRY_AFTER, LONGEST_RETRY_AFTER).as_millis() as u64);
        Err(Fault { blame, reason: scrub(reason, &self.secrets), delay })
    }
}
