//! Splits input into numbered lines, in bounded memory.

use std::io::{self, BufRead};

use crate::limits::MIB;

/// Room for the largest event with every character escaped, and a schema.
const LINE_BYTES: usize = 32 * MIB;

pub struct Lines<R> {
    input: R,
    line: Vec<u8>,
    number: u64,
    /// The last line ended in CR, so an LF that comes next belongs to it.
    after_cr: bool,
}

impl<R: BufRead> Lines<R> {
    pub fn new(input: R) -> Self {
        Self { input, line: Vec::new(), number: 0, after_cr: false }
    }

    /// The number, from 1, of the line last read or refused.
    pub fn number(&self) -> u64 {
        self.number
    }

    /// The next line, without its ending. It may be blank.
    pub fn next_line(&mut self) -> Result<Option<&str>, String> {
        self.number += 1;
        if !self.fill_line()? {
            return Ok(None);
        }
        let line = str::from_utf8(&self.line).map_err(|error| {
            format!("byte {} is not UTF-8; save the file as UTF-8, not in a code page", error.valid_up_to() + 1)
        })?;
        // Files joined with `cat` have a byte order mark on later lines too.
        Ok(Some(line.trim_start_matches('\u{feff}')))
    }

    fn fill_line(&mut self) -> Result<bool, String> {
        self.line.clear();
        loop {
            let buffer = match self.input.fill_buf() {
                Ok([]) => return Ok(!self.line.is_empty()),
                Ok(buffer) => buffer,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                Err(error) => return Err(format!("cannot read it: {error}")),
            };
            if std::mem::take(&mut self.after_cr) && buffer[0] == b'\n' {
                self.input.consume(1);
                continue;
            }
            let end = memchr::memchr2(b'\n', b'\r', buffer);
            let length = end.unwrap_or(buffer.len());
            if self.line.len() + length > LINE_BYTES {
                return Err(format!("it is longer than {} MiB; put one event on each line", LINE_BYTES / MIB));
            }
            self.line.extend_from_slice(&buffer[..length]);
            self.after_cr = buffer.get(length) == Some(&b'\r');
            self.input.consume(length + usize::from(end.is_some()));
            if end.is_some() {
                return Ok(true);
            }
        }
    }
}
