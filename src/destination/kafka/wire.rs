//! Kafka's requests and replies, in the versions of Kafka 2.1, which is the oldest that Kafka 4 promises to serve.

use std::collections::HashMap;

use bytes::BufMut;

const ALL_REPLICAS: i16 = -1;
/// How long a leader waits for its replicas. It is below the default `timeout`, so that the broker names the cause.
const REPLICATE_WITHIN_MS: i32 = 20_000;

/// A whole frame, apart from its length and correlation id.
pub struct Request(Vec<u8>);

impl Request {
    fn new(key: i16, version: i16) -> Self {
        let mut out = vec![0; 4];
        out.put_i16(key);
        out.put_i16(version);
        out.put_i32(0);
        put_text("changehub", &mut out);
        Self(out)
    }

    pub fn into_frame(self, correlation: i32) -> Vec<u8> {
        let mut frame = self.0;
        let length = frame.len() as i32 - 4;
        frame[..4].copy_from_slice(&length.to_be_bytes());
        frame[8..12].copy_from_slice(&correlation.to_be_bytes());
        frame
    }

    /// To be followed by a `batch` for each of the partitions, with about `bytes` in all.
    pub fn produce(topic: &str, partitions: usize, bytes: usize) -> Self {
        let Self(mut out) = Self::new(0, 7);
        out.reserve(bytes + 128 * partitions + topic.len());
        out.put_i16(-1); // No transaction.
        out.put_i16(ALL_REPLICAS);
        out.put_i32(REPLICATE_WITHIN_MS);
        out.put_i32(1);
        put_text(topic, &mut out);
        out.put_i32(partitions as i32);
        Self(out)
    }

    pub fn batch(&mut self, partition: usize, put: impl FnOnce(&mut Vec<u8>)) {
        let out = &mut self.0;
        out.put_i32(partition as i32);
        out.put_i32(0);
        let start = out.len();
        put(out);
        let length = (out.len() - start) as i32;
        out[start - 4..start].copy_from_slice(&length.to_be_bytes());
    }

    pub fn metadata(topic: &str) -> Self {
        let Self(mut out) = Self::new(3, 7);
        out.put_i32(1);
        put_text(topic, &mut out);
        out.put_u8(0); // A mistyped topic is not created.
        Self(out)
    }

    pub fn producer_id() -> Self {
        let Self(mut out) = Self::new(22, 1);
        out.put_i16(-1); // No transaction, so its timeout does not count.
        out.put_i32(i32::MAX);
        Self(out)
    }

    pub fn sasl_handshake(mechanism: &str) -> Self {
        let Self(mut out) = Self::new(17, 1);
        put_text(mechanism, &mut out);
        Self(out)
    }

    pub fn sasl_authenticate(message: &[u8]) -> Self {
        let Self(mut out) = Self::new(36, 0);
        put_bytes(message, &mut out);
        Self(out)
    }
}

fn put_text(text: &str, out: &mut Vec<u8>) {
    out.put_i16(text.len() as i16);
    out.put_slice(text.as_bytes());
}

fn put_bytes(bytes: &[u8], out: &mut Vec<u8>) {
    out.put_i32(bytes.len() as i32);
    out.put_slice(bytes);
}

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub struct Code(pub i16);

impl Code {
    pub const NONE: Self = Self(0);

    /// Whether the batch was refused, and not stored, because of what is in it.
    pub fn blames_records(self) -> bool {
        matches!(self.0, 10 | 18 | 87)
    }
}

impl std::fmt::Display for Code {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let meaning = match self.0 {
            3 => "the topic does not exist; create it",
            5 | 6 => "a partition has no leader, or a new one",
            7 => "the replicas did not answer in time",
            10 => "it is larger than the topic's max.message.bytes",
            14 | 15 => "the broker is still starting",
            17 => "the topic may not be written to",
            18 => "it is larger than the topic's segment.bytes",
            19 | 20 => "too few replicas are in sync",
            29 | 31 => "the user may not write to the topic; grant that",
            32 => "the hub's clock is too far from the broker's",
            33 => "the broker does not offer this SASL mechanism",
            34 => "this listener takes no SASL; leave the user unset",
            45 | 47 | 59 => "the broker has lost track of this producer",
            56 => "the broker cannot write to its disk",
            58 => "the user or password is wrong",
            87 => "the broker finds the record invalid",
            _ => "the broker refuses",
        };
        write!(f, "{meaning} (Kafka error {})", self.0)
    }
}

pub struct Metadata {
    pub cluster: String,
    pub brokers: HashMap<i32, (String, u16)>,
    pub code: Code,
    /// For each partition; -1 while it has none.
    pub leaders: Vec<i32>,
}

/// Each reader gives None for a reply that is cut short or makes no sense.
pub struct Reply<'a>(pub &'a [u8]);

impl<'a> Reply<'a> {
    fn take(&mut self, length: usize) -> Option<&'a [u8]> {
        self.0.split_off(..length)
    }

    fn i16(&mut self) -> Option<i16> {
        Some(i16::from_be_bytes(self.take(2)?.try_into().ok()?))
    }

    pub fn i32(&mut self) -> Option<i32> {
        Some(i32::from_be_bytes(self.take(4)?.try_into().ok()?))
    }

    fn code(&mut self) -> Option<Code> {
        self.i16().map(Code)
    }

    fn text(&mut self) -> Option<String> {
        let length = self.i16()?.max(0);
        Some(String::from_utf8_lossy(self.take(length as usize)?).into_owned())
    }

    /// Grows with what is read, not with the length that is claimed.
    fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Option<T>) -> Option<Vec<T>> {
        let mut items = Vec::new();
        for _ in 0..self.i32()? {
            items.push(item(self)?);
        }
        Some(items)
    }

    /// Passes the count of topics, which is one as in the request.
    fn only_topic(&mut self) -> Option<()> {
        (self.i32()? == 1).then_some(())
    }

    pub fn produce(&mut self) -> Option<HashMap<usize, Code>> {
        self.only_topic()?;
        self.text()?;
        let partitions = self.list(|reply| {
            let result = (usize::try_from(reply.i32()?).ok()?, reply.code()?);
            reply.take(3 * 8)?; // Two offsets and a time.
            Some(result)
        })?;
        Some(partitions.into_iter().collect())
    }

    pub fn metadata(&mut self) -> Option<Metadata> {
        let _throttle = self.i32()?;
        let brokers = self.list(|reply| {
            let (id, host, port, _rack) = (reply.i32()?, reply.text()?, reply.i32()?, reply.text()?);
            Some((id, (host, port.try_into().ok()?)))
        })?;
        let (cluster, _controller) = (self.text()?, self.i32()?);
        self.only_topic()?;
        let (code, _name, _internal) = (self.code()?, self.text()?, self.take(1)?);
        let partitions = self.list(|reply| {
            let (_code, number, leader, _epoch) = (reply.code()?, reply.i32()?, reply.i32()?, reply.i32()?);
            for _replicas in ["all", "in sync", "offline"] {
                reply.list(Self::i32)?;
            }
            Some((usize::try_from(number).ok()?, leader))
        })?;
        let mut leaders = vec![-1; partitions.len()];
        for (number, leader) in partitions {
            *leaders.get_mut(number)? = leader;
        }
        (code != Code::NONE || !leaders.is_empty()).then(|| Metadata {
            cluster,
            brokers: brokers.into_iter().collect(),
            code,
            leaders,
        })
    }

    /// The id and its epoch.
    pub fn producer_id(&mut self) -> Option<(Code, i64, i16)> {
        let _throttle = self.i32()?;
        Some((self.code()?, i64::from_be_bytes(self.take(8)?.try_into().ok()?), self.i16()?))
    }

    /// The mechanisms that are offered.
    pub fn sasl_handshake(&mut self) -> Option<(Code, Vec<String>)> {
        Some((self.code()?, self.list(Self::text)?))
    }

    pub fn sasl_authenticate(&mut self) -> Option<(Code, String)> {
        let (code, _message, length) = (self.code()?, self.text()?, self.i32()?.max(0));
        Some((code, String::from_utf8_lossy(self.take(length as usize)?).into_owned()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reply_that_claims_more_than_it_has_is_refused() {
        let mut reply = vec![0; 4];
        reply.put_i32(i32::MAX);
        reply.put_bytes(0, 100);
        assert!(Reply(&reply).metadata().is_none());
        assert!(Reply(&reply[2..]).sasl_handshake().is_none());
        assert!(Reply(&reply[..8]).sasl_authenticate().is_none());
    }
}
