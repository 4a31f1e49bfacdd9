//! Reads UTF-16, which PowerShell's `>` writes, as UTF-8.

use std::io::{self, BufRead, BufReader, Cursor, Read};

const BUFFER_BYTES: usize = 256 << 10;

/// Tells the encoding from the first bytes. A byte order mark stays, as U+FEFF.
pub fn as_utf8<'a>(mut input: impl Read + 'a) -> io::Result<Box<dyn BufRead + 'a>> {
    let mut start = Vec::new();
    input.by_ref().take(4).read_to_end(&mut start)?;
    let refuse = |cause: &str| Err(io::Error::new(io::ErrorKind::InvalidData, cause));
    let unit: Option<fn([u8; 2]) -> u16> = match start[..] {
        [0xff, 0xfe, 0, 0] | [0, 0, 0xfe, 0xff] => return refuse("it is UTF-32 text; save it as UTF-8"),
        [0x1f, 0x8b, ..] => return refuse("it is compressed with gzip; unpack it first"),
        [b'P', b'K', 3, 4] => return refuse("it is a zip archive or a spreadsheet, not text"),
        [0xff, 0xfe, ..] | [1..=0xff, 0, _, 0] => Some(u16::from_le_bytes),
        [0xfe, 0xff, ..] | [0, 1..=0xff, 0, _] => Some(u16::from_be_bytes),
        _ => None,
    };
    let input = BufReader::with_capacity(BUFFER_BYTES, Cursor::new(start).chain(input));
    Ok(match unit {
        Some(unit) => Box::new(BufReader::new(Utf16 { input, unit })),
        None => Box::new(input),
    })
}

struct Utf16<R> {
    input: BufReader<R>,
    unit: fn([u8; 2]) -> u16,
}

impl<R: Read> Utf16<R> {
    fn next_unit(&mut self) -> Option<u16> {
        let mut pair = [0; 2];
        self.input.read_exact(&mut pair).ok().map(|()| (self.unit)(pair))
    }

    fn next_character(&mut self) -> Option<char> {
        char::decode_utf16(std::iter::from_fn(|| self.next_unit())).next()?.ok()
    }
}

impl<R: Read> Read for Utf16<R> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let mut written = 0;
        self.input.fill_buf()?;
        // Stopping at an empty buffer hands on a pipe's line without waiting for the next.
        while out.len() - written >= 4 && !self.input.buffer().is_empty() {
            written += match self.next_character() {
                Some(character) => character.encode_utf8(&mut out[written..]).len(),
                None => {
                    // No UTF-8 has this byte, so the damage is reported at its own line.
                    out[written] = 0xff;
                    1
                }
            };
        }
        Ok(written)
    }
}
