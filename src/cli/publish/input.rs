//! The file or pipe that `publish` reads, as checked events.

use std::{
    fs::File,
    io::{self, IsTerminal, Read, Seek, SeekFrom},
    path::Path,
};

use anyhow::{Context, anyhow, ensure};
use indicatif::ProgressBar;

use super::cursor::Position;
use crate::format::{Events, Place, Reading, Skips, unpacked};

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

    /// Reads from the start, and hands on each event with the position behind it. Returns the last position.
    pub fn read(
        &self,
        reading: &Reading,
        progress: &ProgressBar,
        mut take: impl FnMut(&[u8], Place, Position) -> anyhow::Result<()>,
    ) -> anyhow::Result<(Position, Skips)> {
        let mut file = &self.file;
        if let Some((start, _)) = self.extent {
            file.seek(SeekFrom::Start(start))?;
        }
        let bytes = progress.wrap_read(file.take(self.length().unwrap_or(u64::MAX)));
        let bytes = unpacked(bytes).with_context(|| format!("cannot read {}", self.name))?;
        let name_it = |fault| anyhow!("{}, {fault}", self.name);
        let (mut events, mut position) = (Events::open(bytes, reading).map_err(name_it)?, Position::default());
        while let Some((place, event)) = events.next().map_err(name_it)? {
            position = position.after(event);
            take(event, place, position)?;
        }
        Ok((position, events.into_skipped()))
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
