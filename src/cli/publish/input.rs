//! The file or pipe that `publish` reads, as checked events.

use std::{
    collections::BTreeMap,
    fs::File,
    io::{self, BufRead, IsTerminal, Read, Seek, SeekFrom},
    path::Path,
};

use anyhow::{Context, anyhow, ensure};
use indicatif::ProgressBar;
use prost::Message;

use crate::{
    event::Skimmed,
    format::{EventParser, Lines, Parsed, Skipped, as_utf8},
};

pub struct Input {
    pub name: String,
    file: File,
    /// Where a regular file starts, and its length from there. What is appended later has not been checked.
    extent: Option<(u64, u64)>,
}

impl Input {
    pub fn open(path: Option<&Path>) -> anyhow::Result<Self> {
        let (name, file) = match path.filter(|path| *path != "-") {
            Some(path) => (path.display().to_string(), File::open(path)),
            None => ("stdin".into(), stdin()),
        };
        let mut file = file.with_context(|| format!("cannot open {name}"))?;
        let metadata = file.metadata().ok();
        ensure!(!metadata.as_ref().is_some_and(|metadata| metadata.is_dir()), "{name} is a folder; name a file in it");
        let extent = match metadata.filter(|metadata| metadata.is_file()) {
            Some(metadata) => Some(file.stream_position().map(|start| (start, metadata.len().saturating_sub(start)))?),
            None => None,
        };
        Ok(Self { name, file, extent })
    }

    /// Only a regular file has one, and only it can be read twice.
    pub fn length(&self) -> Option<u64> {
        self.extent.map(|(_, length)| length)
    }

    pub fn is_terminal(&self) -> bool {
        self.file.is_terminal()
    }

    /// Reads from the start.
    pub fn events(&self, parser: EventParser, progress: &ProgressBar) -> anyhow::Result<Events<'_>> {
        let mut file = &self.file;
        if let Some((start, _)) = self.extent {
            file.seek(SeekFrom::Start(start))?;
        }
        let bytes = progress.wrap_read(file.take(self.length().unwrap_or(u64::MAX)));
        let text = as_utf8(bytes).with_context(|| format!("cannot read {}", self.name))?;
        Ok(Events { name: &self.name, lines: Lines::new(text), parser, encoded: Vec::new(), skipped: BTreeMap::new() })
    }
}

/// As a file, so that `< FILE` is checked first too.
fn stdin() -> io::Result<File> {
    #[cfg(unix)]
    let handle = std::os::fd::AsFd::as_fd(&io::stdin()).try_clone_to_owned();
    #[cfg(windows)]
    let handle = std::os::windows::io::AsHandle::as_handle(&io::stdin()).try_clone_to_owned();
    handle.map(File::from)
}

pub struct Events<'a> {
    name: &'a str,
    lines: Lines<Box<dyn BufRead + 'a>>,
    parser: EventParser,
    encoded: Vec<u8>,
    pub skipped: BTreeMap<Skipped, u64>,
}

impl Events<'_> {
    /// The next event's line number and encoding.
    pub fn next(&mut self) -> anyhow::Result<Option<(u64, &[u8])>> {
        match self.encode_next() {
            Ok(found) => Ok(found.then_some((self.lines.number(), &self.encoded))),
            Err(cause) => Err(anyhow!("{}, line {}: {cause}", self.name, self.lines.number())),
        }
    }

    fn encode_next(&mut self) -> Result<bool, String> {
        while let Some(line) = self.lines.next_line()? {
            match self.parser.parse(line)? {
                Parsed::Blank => {}
                Parsed::Skipped(kind) => *self.skipped.entry(kind).or_default() += 1,
                Parsed::Event(event) => {
                    self.encoded.clear();
                    event.encode(&mut self.encoded).expect("a Vec grows as needed");
                    Skimmed::read(&self.encoded).map_err(|invalid| invalid.cause)?;
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }
}
