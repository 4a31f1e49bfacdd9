//! Kafka's record batches (format 2), and the partition that Java's producer chooses for a key.

use bytes::BufMut;

const HEAD_BYTES: usize = 61;
/// Where the checksum ends, and what it covers starts.
const CHECKED_FROM: usize = 21;
/// The most that a record's lengths and numbers take, with five headers.
const RECORD_OVERHEAD: usize = 48;

pub struct Record<'a> {
    pub key: &'a [u8],
    pub value: &'a [u8],
    pub headers: [(&'static str, &'a str); 5],
}

impl Record<'_> {
    /// At least what it adds to a batch.
    pub fn size(&self) -> usize {
        let headers: usize = self.headers.iter().map(|(name, value)| name.len() + value.len()).sum();
        RECORD_OVERHEAD + self.key.len() + self.value.len() + headers
    }
}

/// What lets a broker refuse a batch that is out of turn.
pub struct Turn {
    pub producer: i64,
    pub epoch: i16,
    pub sequence: i32,
}

pub fn batch<'a>(records: impl Iterator<Item = &'a Record<'a>> + Clone, turn: &Turn, millis: i64) -> Vec<u8> {
    let (count, size) = records.clone().fold((0, HEAD_BYTES), |(count, size), one| (count + 1, size + one.size()));
    let mut out = Vec::with_capacity(size);
    out.put_i64(0); // The first offset, which the broker sets.
    out.put_i32(0); // The length, below.
    out.put_i32(-1); // The leader's epoch, which the broker sets.
    out.put_u8(2);
    out.put_u32(0); // The checksum, below.
    out.put_i16(0); // No compression and no transaction.
    out.put_i32(count - 1);
    out.put_i64(millis);
    out.put_i64(millis);
    out.put_i64(turn.producer);
    out.put_i16(turn.epoch);
    out.put_i32(turn.sequence);
    out.put_i32(count);
    let mut one = Vec::new();
    for (place, record) in records.enumerate() {
        one.clear();
        one.put_slice(&[0, 0]); // No attributes, and the batch's time.
        put_varint(place, &mut one);
        put_sized(record.key, &mut one);
        put_sized(record.value, &mut one);
        put_varint(record.headers.len(), &mut one);
        for (name, value) in record.headers {
            put_sized(name.as_bytes(), &mut one);
            put_sized(value.as_bytes(), &mut one);
        }
        put_sized(&one, &mut out);
    }
    let (length, checksum) = (out.len() as i32 - 12, crc32c::crc32c(&out[CHECKED_FROM..]));
    out[8..12].copy_from_slice(&length.to_be_bytes());
    out[CHECKED_FROM - 4..CHECKED_FROM].copy_from_slice(&checksum.to_be_bytes());
    out
}

/// Zigzag doubles a number that is not negative.
fn put_varint(number: usize, out: &mut Vec<u8>) {
    crate::event::put_varint(2 * number as u64, out);
}

fn put_sized(bytes: &[u8], out: &mut Vec<u8>) {
    put_varint(bytes.len(), out);
    out.extend_from_slice(bytes);
}

/// MurmurHash2 with Kafka's seed.
pub fn partition(key: &[u8], partitions: usize) -> usize {
    const MIX: u32 = 0x5bd1_e995;
    let (words, rest) = key.as_chunks::<4>();
    let mut hash = words.iter().fold(0x9747_b28c ^ key.len() as u32, |hash, word| {
        let word = u32::from_le_bytes(*word).wrapping_mul(MIX);
        hash.wrapping_mul(MIX) ^ (word ^ (word >> 24)).wrapping_mul(MIX)
    });
    if !rest.is_empty() {
        hash = (hash ^ rest.iter().rev().fold(0, |word, &byte| word << 8 | u32::from(byte))).wrapping_mul(MIX);
    }
    hash = (hash ^ (hash >> 13)).wrapping_mul(MIX);
    ((hash ^ (hash >> 15)) & 0x7fff_ffff) as usize % partitions
}
