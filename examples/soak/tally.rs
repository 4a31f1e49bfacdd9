//! Holds what the clients say against what the hub promises.

use std::collections::{BTreeMap, HashMap, HashSet};

use roaring::RoaringTreemap;

use super::plan::{SUBSCRIBERS, is_memory};

/// A kill may cost the memory events of the last second. The rest is for a busy machine's disk.
const MEMORY_AT_RISK_MILLIS: u64 = 3000;

/// The events before `count` were sent from `began` on, and answered at `answered`.
struct Answer {
    count: u64,
    began: u64,
    answered: u64,
}

#[derive(Default)]
struct Stream {
    answers: Vec<Answer>,
    /// By number; 0 until somebody gets the event.
    sequences: Vec<u64>,
    /// Memory events that came under a further sequence: the number and that sequence.
    doubles: HashSet<(u64, u64)>,
}

#[derive(Default)]
struct Subscriber {
    /// By stream.
    numbers: HashMap<u64, RoaringTreemap>,
    sequences: RoaringTreemap,
    offsets: RoaringTreemap,
    /// The highest number that was handled, by stream and lane.
    lanes: HashMap<(u64, u64), u64>,
}

#[derive(Default)]
pub struct Tally {
    streams: BTreeMap<u64, Stream>,
    subscribers: [Subscriber; SUBSCRIBERS.len()],
    sequences: RoaringTreemap,
    pub hub_kills: Vec<u64>,
    pub counts: BTreeMap<&'static str, u64>,
    pub violations: Vec<String>,
}

impl Tally {
    pub fn violated(&mut self, what: String) {
        if self.violations.len() < 100 {
            eprintln!("VIOLATED: {what}");
            self.violations.push(what);
        }
    }

    pub fn count(&mut self, what: &'static str, count: u64) {
        *self.counts.entry(what).or_default() += count;
    }

    pub fn peak(&mut self, what: &'static str, value: u64) -> u64 {
        *self.counts.entry(what).and_modify(|peak| *peak = value.max(*peak)).or_insert(value)
    }

    pub fn answered(&self, stream: u64) -> u64 {
        self.streams.get(&stream).and_then(|stream| stream.answers.last()).map_or(0, |answer| answer.count)
    }

    /// Takes a client's line.
    pub fn read(&mut self, line: &str) {
        let mut words = line.split(' ');
        let word = words.next().unwrap_or_default();
        let numbers: Vec<u64> = words.map_while(|number| number.parse().ok()).collect();
        match (word, &numbers[..]) {
            ("answered", &[stream, count, began, answered]) if count > self.answered(stream) => {
                let what = if is_memory(stream) { "memory events answered" } else { "durable events answered" };
                self.count(what, count - self.answered(stream));
                self.streams.entry(stream).or_default().answers.push(Answer { count, began, answered });
            }
            ("answered", [_, _, _, _]) => {}
            ("handled", &[subscriber, stream, number, sequence, offset]) => {
                let outcome = self.identify(stream, number, sequence);
                let outcome = outcome.and(self.handle(subscriber as usize, stream, number, sequence, offset));
                outcome.unwrap_or_else(|what| self.violated(format!("{what}: {line}")));
            }
            ("retried", _) => self.count("retries", 1),
            ("rejected", _) => self.count("rejections", 1),
            ("redriven", &[count]) => self.count("dead letters redriven", count),
            _ => self.violated(format!("a client said: {line}")),
        }
    }

    /// An event has one sequence, and a sequence one event.
    fn identify(&mut self, stream: u64, number: u64, sequence: u64) -> Result<(), &'static str> {
        let Stream { sequences, doubles, .. } = self.streams.entry(stream).or_default();
        sequences.resize(sequences.len().max(number as usize + 1), 0);
        match &mut sequences[number as usize] {
            known if *known == sequence => return Ok(()),
            unknown @ 0 => *unknown = sequence,
            _ if !is_memory(stream) => return Err("an event was accepted twice"),
            _ if !doubles.insert((number, sequence)) => return Ok(()),
            _ => {}
        }
        self.sequences.insert(sequence).then_some(()).ok_or("a sequence was reused")
    }

    fn handle(&mut self, who: usize, stream: u64, number: u64, sequence: u64, offset: u64) -> Result<(), &'static str> {
        let subscriber = &mut self.subscribers[who];
        let (is_new, has_new_offset) = (subscriber.sequences.insert(sequence), subscriber.offsets.insert(offset));
        let mut in_order = true;
        if subscriber.numbers.entry(stream).or_default().insert(number)
            && let Some(lane) = SUBSCRIBERS[who].lane(number)
        {
            in_order = subscriber.lanes.insert((stream, lane), number).is_none_or(|last| last < number);
        }
        self.count(if is_new { "deliveries handled" } else { "deliveries repeated" }, 1);
        match (is_new, has_new_offset) {
            (true, false) => Err("an offset was reused"),
            (false, true) => Err("a repeat has another offset"),
            _ => in_order.then_some(()).ok_or("an event was handled after a later one"),
        }
    }

    /// Call it once the journals are empty, with what each subscriber's ledger says was acknowledged.
    pub fn finish(&mut self, acknowledged: [u64; SUBSCRIBERS.len()]) {
        let streams = std::mem::take(&mut self.streams);
        let mut durable = 0;
        for (&name, stream) in &streams {
            let answered = stream.answers.last().map_or(0, |answer| answer.count);
            if is_memory(name) {
                self.check_memory_stream(name, stream, answered);
                continue;
            }
            // What was accepted without an answer must have reached all subscribers too.
            let count = answered.max(stream.sequences.len() as u64);
            durable += count;
            for (who, role) in SUBSCRIBERS.iter().enumerate() {
                if let Some(number) = self.missed(who, name, count).min() {
                    self.violated(format!("{} never got event {number} of stream {name}", role.name));
                }
            }
            if !stream.sequences.iter().filter(|&&sequence| sequence != 0).is_sorted() {
                self.violated(format!("stream {name} was accepted out of order"));
            }
        }
        for (who, role) in SUBSCRIBERS.iter().enumerate() {
            let (counted, handled) = (acknowledged[who], self.subscribers[who].sequences.len());
            if !(durable..=handled).contains(&counted) {
                self.violated(format!("the ledger of {} counts {counted}, not {durable} to {handled}", role.name));
            }
        }
    }

    fn missed(&self, who: usize, stream: u64, count: u64) -> RoaringTreemap {
        let mut missed = RoaringTreemap::new();
        missed.insert_range(0..count);
        self.subscribers[who].numbers.get(&stream).into_iter().for_each(|got| missed -= got);
        missed
    }

    /// A memory event may be lost or doubled only by a kill that came while it was sent, or soon after.
    fn check_memory_stream(&mut self, name: u64, stream: &Stream, answered: u64) {
        let receivers = (0..SUBSCRIBERS.len()).filter(|&who| SUBSCRIBERS[who].memory);
        let mut harmed = receivers.fold(RoaringTreemap::new(), |all, who| all | self.missed(who, name, answered));
        self.count("memory events lost to a subscriber", harmed.len());
        self.count("memory events doubled", stream.doubles.len() as u64);
        harmed.extend(stream.doubles.iter().map(|&(number, _)| number).filter(|&number| number < answered));
        for number in harmed {
            let answer = &stream.answers[stream.answers.partition_point(|answer| answer.count <= number)];
            let kill = self.hub_kills.iter().find(|&&kill| kill >= answer.began);
            match kill.map(|kill| kill.saturating_sub(answer.answered)) {
                Some(age @ ..=MEMORY_AT_RISK_MILLIS) => _ = self.peak("oldest memory event harmed by a kill, ms", age),
                _ => self.violated(format!("no kill explains that event {number} of stream {name} is lost or doubled")),
            }
        }
    }
}
