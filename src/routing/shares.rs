//! Gathers what each group of subscribers gets of one request, and turns that into routes.

use std::{rc::Rc, sync::Arc};

use foldhash::{HashMap, HashSet};

use super::{
    Pick, Route, Selection,
    audience::Audience,
    decide::{Outcome, Verdicts, decide},
    hints::Observation,
    pattern::Label,
    scope::UNSCOPED,
    subject::Reader,
};
use crate::event::{Invalid, Quoted, Skimmed};

/// Events times subscribers has no other bound, and a request of small events could ask for gigabytes.
const ROUTING_BYTES: usize = 128 << 20;
/// About what a subscription costs in an audience and in the routes.
const SUBSCRIPTION_BYTES: usize = 64;

/// What one group gets.
#[derive(Default)]
struct Share {
    picks: Vec<Pick>,
    failures: Vec<(u32, Rc<str>)>,
    /// One for each filter, unless none has a condition.
    observations: Vec<Observation>,
    /// Tells of the first event that was hidden from narrowed readers.
    unscoped: Option<String>,
}

#[derive(Default)]
pub struct Shares {
    /// Each audience met so far, with a share for each of its groups.
    audiences: Vec<(Arc<Audience>, Vec<Share>)>,
    places: HashMap<*const Audience, usize>,
    verdicts: Vec<[Option<Outcome>; 3]>,
    bytes: usize,
}

impl Shares {
    /// The number by which `add` knows an audience.
    pub fn place(&mut self, audience: &Arc<Audience>) -> usize {
        *self.places.entry(Arc::as_ptr(audience)).or_insert_with(|| {
            let shares = audience.groups.iter().map(|group| {
                let watched = if group.evidence.is_empty() { 0 } else { group.filters.len() };
                Share { observations: vec![Observation::default(); watched], ..Share::default() }
            });
            self.bytes += audience.size * SUBSCRIPTION_BYTES + audience.groups.len() * size_of::<Share>();
            self.audiences.push((audience.clone(), shares.collect()));
            self.audiences.len() - 1
        })
    }

    /// `priority` is the event's, for subscriptions that do not override it.
    pub fn add(&mut self, place: usize, index: u32, event: &Skimmed, priority: u8) -> Result<(), Invalid> {
        let (audience, shares) = &mut self.audiences[place];
        let reader = Reader::new(event);
        let mut verdicts = Verdicts::new(&reader, &audience.conditions, &mut self.verdicts);
        let lacking = event.attribute(UNSCOPED);
        for (group, share) in audience.groups.iter().zip(shares) {
            if let Some(field) = lacking
                && share.unscoped.is_none()
                && group.filters.iter().any(|filter| filter.operations.has(event.operation))
            {
                share.unscoped = Some(format!(
                    "An event of {} lacked the field {}, which its spec names for the company or division, and so is hidden \
                     from narrowed readers; add the field, or correct the spec.",
                    Label(event.publisher, event.name),
                    Quoted(field)
                ));
            }
            if !group.scope.sees(event) {
                continue;
            }
            if let Some(decision) = decide(&group.filters, group.mirror, &mut verdicts) {
                share.picks.push(Pick { index, priority: decision.priority.unwrap_or(priority), view: decision.view });
                self.bytes += size_of::<Pick>();
                if let Some(reason) = decision.failure {
                    self.bytes += (size_of::<(u32, String)>() + reason.len()) * group.members.len();
                    share.failures.push((index, reason));
                }
            }
            for (filter, observation) in group.filters.iter().zip(&mut share.observations) {
                if let Some(condition) = filter.condition.filter(|_| filter.operations.has(event.operation)) {
                    observation.add(&reader, &audience.conditions[condition], group.mirror);
                }
            }
        }
        check_bytes(self.bytes)
    }

    pub fn into_routes(mut self, targets: &[(u64, Arc<Selection>)]) -> Result<Vec<Route>, Invalid> {
        let groups = || self.audiences.iter().flat_map(|(audience, shares)| audience.groups.iter().zip(shares));
        let filled: Vec<_> = groups().filter(|(_, share)| !share.picks.is_empty()).collect();
        let mut memberships = Vec::new();
        for (share, (group, _)) in filled.iter().enumerate() {
            memberships.extend(group.members.iter().map(|&target| (target, share)));
        }
        memberships.sort_unstable();

        let mut routes: Vec<Route> = Vec::new();
        let mut first_with_shares: HashMap<Vec<usize>, usize> = HashMap::default();
        let mut distinct_picks: HashSet<Arc<[Pick]>> = HashSet::default();
        for of_target in memberships.chunk_by(|a, b| a.0 == b.0) {
            let target = targets[of_target[0].0].0;
            let shares = of_target.iter().map(|&(_, share)| share);
            let first = *first_with_shares.entry(shares.clone().collect()).or_insert(routes.len());
            if let Some(same) = routes.get(first) {
                routes.push(Route { target, ..same.clone() });
                continue;
            }

            let (mut picks, mut failures) = (Vec::new(), Vec::new());
            for share in shares.map(|share| filled[share].1) {
                picks.extend_from_slice(&share.picks);
                failures.extend(share.failures.iter().map(|(index, reason)| (*index, reason.to_string())));
            }
            picks.sort_by_key(|pick| pick.index);
            failures.sort_by_key(|failure| failure.0);
            let picks = distinct_picks.get(&picks[..]).cloned().unwrap_or_else(|| {
                self.bytes += size_of_val(&picks[..]);
                let picks = Arc::<[Pick]>::from(picks);
                distinct_picks.insert(picks.clone());
                picks
            });
            check_bytes(self.bytes)?;
            routes.push(Route { target, picks, failures });
        }

        for (group, share) in groups() {
            if let Some(hint) = &share.unscoped {
                group.members.iter().for_each(|&target| targets[target].1.set_unscoped(Some(hint.clone())));
            }
            for (filter, evidence) in &group.evidence {
                evidence.add(&share.observations[*filter]);
            }
        }
        Ok(routes)
    }
}

fn check_bytes(bytes: usize) -> Result<(), Invalid> {
    if bytes <= ROUTING_BYTES {
        return Ok(());
    }
    let limit = ROUTING_BYTES >> 20;
    let cause =
        format!("routing this request would take over {limit} MiB of memory; send fewer events in each request");
    Err(Invalid { too_large: true, cause })
}
