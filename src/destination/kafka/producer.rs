//! One worker's producer. A partition has one batch in flight, so a retry overtakes nothing.

use std::{
    collections::{BTreeMap, HashMap, hash_map::Entry},
    sync::Arc,
    time::{Duration, Instant, SystemTime},
};

use futures_util::future::join_all;

use super::{
    Settings,
    broker::Broker,
    records::{self, Record, Turn},
    wire::{Code, Metadata, Request},
};
use crate::{
    destination::handler::{Connection, Outcome, Parcel},
    fatal::Locking,
};

/// Just below a broker's default `message.max.bytes`.
const BATCH_BYTES: usize = 1_000_000;
/// A broker serves one request of a connection at a time, so a small cluster's partitions are spread over this many.
const CONNECTIONS: usize = 4;
/// How soon added partitions are used. Java's producer waits as long.
const RENEW_AFTER: Duration = Duration::from_secs(5 * 60);

/// Outlives a connection. The next one raises the epoch, so that brokers refuse a request of the old one that comes late.
#[derive(Clone)]
pub struct ProducerId {
    cluster: String,
    id: i64,
    epoch: i16,
}

pub struct Producer {
    settings: Arc<Settings>,
    metadata: Metadata,
    opened: Instant,
    id: ProducerId,
    /// The number of each partition's next record.
    sequences: Vec<i32>,
    brokers: HashMap<Line, Broker>,
    /// Shrinks when the topic refuses a batch.
    batch_bytes: usize,
}

impl Drop for Producer {
    fn drop(&mut self) {
        self.settings.spare_ids.locked().push(self.id.clone());
    }
}

/// A broker's id, and which of the connections to it.
type Line = (i32, usize);

/// The places in the call of the records that go to each partition.
type Round = BTreeMap<usize, Vec<usize>>;

impl Producer {
    pub async fn open(settings: Arc<Settings>) -> Result<Self, String> {
        let (mut broker, metadata) = bootstrap(&settings).await?;
        let spare = settings.spare_ids.locked().pop();
        let id = match spare.filter(|spare| spare.cluster == metadata.cluster && spare.epoch < i16::MAX - 1) {
            Some(spare) => ProducerId { epoch: spare.epoch + 1, ..spare },
            None => match broker.call(Request::producer_id(), |reply| reply.producer_id()).await? {
                (Code::NONE, id, epoch) => ProducerId { cluster: metadata.cluster.clone(), id, epoch },
                (code, ..) => return Err(format!("{} gives no producer id: {code}", broker.address)),
            },
        };
        let (sequences, brokers) = (vec![0; metadata.leaders.len()], HashMap::new());
        Ok(Self { settings, metadata, opened: Instant::now(), id, sequences, brokers, batch_bytes: BATCH_BYTES })
    }

    /// The next records without an outcome, up to the first that does not fit its partition's batch.
    fn next_round(&self, records: &[Record], outcomes: &[Option<Outcome>]) -> Round {
        let (mut round, mut sizes) = (Round::new(), vec![0; self.sequences.len()]);
        for (place, (record, outcome)) in records.iter().zip(outcomes).enumerate() {
            match outcome {
                Some(Outcome::Unrecoverable(_)) if self.settings.ordered => break,
                Some(_) => continue,
                None => {}
            }
            let partition = records::partition(record.key(), sizes.len());
            sizes[partition] += record.size();
            // A record that is likely to be refused goes alone, so that nothing passes it.
            let overflows = sizes[partition] > self.batch_bytes;
            if !overflows || round.is_empty() {
                round.entry(partition).or_default().push(place);
            }
            if overflows {
                break;
            }
        }
        round
    }

    async fn connect_to_leader(&mut self, partition: usize) -> Result<Line, String> {
        let leader = self.metadata.leaders[partition];
        let brokers = self.metadata.brokers.len().max(1);
        let line = (leader, partition / brokers % (CONNECTIONS / brokers).max(1));
        if let Entry::Vacant(entry) = self.brokers.entry(line) {
            let address = self.metadata.brokers.get(&leader);
            let (host, port) = address.ok_or_else(|| format!("partition {partition} has no leader"))?;
            let broker = Broker::connect(&self.settings, host, *port).await;
            entry.insert(broker.map_err(|cause| format!("broker {leader} is advertised as {host}:{port}: {cause}"))?);
        }
        Ok(line)
    }

    /// Sends to all leaders at once, and nothing unless each of them can be reached.
    async fn send(&mut self, round: &Round, records: &[Record<'_>]) -> Result<HashMap<usize, Code>, String> {
        // Not the event's time, by which Kafka would delete an old backlog as it arrives.
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as i64;
        let mut partitions: HashMap<Line, Vec<usize>> = HashMap::new();
        for &partition in round.keys() {
            partitions.entry(self.connect_to_leader(partition).await?).or_default().push(partition);
        }
        let Self { settings, id, sequences, brokers, .. } = self;
        let request = |partitions: &[usize]| {
            let places = partitions.iter().flat_map(|partition| &round[partition]);
            let bytes = places.map(|&place| records[place].size()).sum();
            let mut request = Request::produce(&settings.topic, partitions.len(), bytes);
            for &partition in partitions {
                let turn = Turn { producer: id.id, epoch: id.epoch, sequence: sequences[partition] };
                let records = round[&partition].iter().map(|&place| &records[place]);
                request.batch(partition, |out| records::put_batch(records, &turn, now, out));
            }
            request
        };
        let mut calls = Vec::new();
        for (line, broker) in brokers {
            if let Some(partitions) = partitions.get(line) {
                // Each is put together while those before it are with the broker.
                calls.push(async { broker.call(request(partitions), |reply| reply.produce()).await });
            }
        }
        let mut codes = HashMap::new();
        for answer in join_all(calls).await {
            codes.extend(answer?);
        }
        Ok(codes)
    }

    /// Fills in outcomes until none is missing that may be tried. An error is an outage.
    async fn produce(&mut self, records: &[Record<'_>], outcomes: &mut [Option<Outcome>]) -> Result<(), String> {
        loop {
            let round = self.next_round(records, outcomes);
            if round.is_empty() {
                return Ok(());
            }
            let (codes, mut outage) = (self.send(&round, records).await?, None);
            for (partition, places) in round {
                let code = *codes.get(&partition).ok_or_else(|| format!("no reply for partition {partition}"))?;
                if code == Code::NONE {
                    let sequence = &mut self.sequences[partition];
                    *sequence = sequence.wrapping_add(places.len() as i32) & i32::MAX;
                    places.iter().for_each(|&place| outcomes[place] = Some(Outcome::Success));
                } else if !code.blames_records() {
                    outage = Some(format!("topic {}, partition {partition}: {code}", self.settings.topic));
                } else if let [place] = places[..] {
                    let reason =
                        format!("Kafka refuses a record of {} bytes: {code}", records[place].parcel.body.len());
                    outcomes[place] = Some(Outcome::Unrecoverable(reason));
                } else {
                    let size: usize = places.iter().map(|&place| records[place].size()).sum();
                    self.batch_bytes = self.batch_bytes.min(size / 2);
                }
            }
            if let Some(reason) = outage {
                return Err(reason);
            }
        }
    }

    /// Learns the partitions and their leaders again, and connects anew.
    async fn renew(&mut self) -> Result<(), String> {
        let (_, metadata) = bootstrap(&self.settings).await?;
        if metadata.cluster != self.id.cluster {
            return Err("another cluster has taken the address".into());
        }
        self.sequences.resize(metadata.leaders.len(), 0);
        self.brokers.clear();
        (self.metadata, self.opened, self.batch_bytes) = (metadata, Instant::now(), BATCH_BYTES);
        Ok(())
    }
}

/// Asks the brokers in turn about the topic, from a random one on, so that a silent one is not always first.
async fn bootstrap(settings: &Settings) -> Result<(Broker, Metadata), String> {
    let (count, mut causes) = (settings.bootstrap.len(), Vec::new());
    for (host, port) in settings.bootstrap.iter().cycle().skip(fastrand::usize(..count)).take(count) {
        let ask = async {
            let mut broker = Broker::connect(settings, host, *port).await?;
            let metadata = broker.call(Request::metadata(&settings.topic), |reply| reply.metadata()).await?;
            Ok::<_, String>((broker, metadata))
        };
        match ask.await {
            Ok((broker, metadata)) if metadata.code == Code::NONE => return Ok((broker, metadata)),
            Ok((_, metadata)) => return Err(format!("topic {}: {}", settings.topic, metadata.code)),
            Err(cause) => causes.push(cause),
        }
    }
    Err(causes.join("; "))
}

#[tonic::async_trait]
impl Connection for Producer {
    async fn handle(&mut self, parcels: &[Parcel]) -> Vec<Outcome> {
        if (self.opened.elapsed() > RENEW_AFTER || self.brokers.values_mut().any(Broker::has_ended))
            && let Err(reason) = self.renew().await
        {
            return vec![Outcome::unavailable(reason)];
        }
        let records: Vec<_> = parcels.iter().map(|parcel| Record::new(parcel, self.settings.content_type)).collect();
        let mut outcomes = vec![None; records.len()];
        let outage = self.produce(&records, &mut outcomes).await.err().map(Outcome::unavailable);
        outcomes.into_iter().map_while(|outcome| outcome.or_else(|| outage.clone())).collect()
    }
}
