//! The data folder: its lock, its format version and the names of its files.

use std::{
    fs::{self, File, TryLockError},
    io::{self, Write},
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail};

use super::segment::Active;

const FORMAT: u32 = 1;
const SEGMENT_EXTENSION: &str = "log";
const SCRATCH_EXTENSION: &str = "tmp";

pub struct Folder {
    path: PathBuf,
    _lock: File,
}

impl Folder {
    pub fn open(path: &Path) -> Result<Self> {
        let shown = path.display();
        let cannot_use =
            || format!("cannot use {shown} as the data folder; give --data a folder that you may write to");
        // It will hold events and destinations' secrets.
        fs::DirBuilder::new().recursive(true).mode(0o700).create(path).with_context(cannot_use)?;
        // A folder of another format is left exactly as it is.
        check_format(path)?;
        let lock = File::options().create(true).append(true).open(path.join("LOCK")).with_context(cannot_use)?;
        match lock.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => {
                bail!(
                    "the data folder {shown} is in use by another hub; stop that one, or give this one its own --data"
                )
            }
            Err(TryLockError::Error(error)) => return Err(error).with_context(|| format!("cannot lock {shown}")),
        }
        let folder = Self { path: path.to_owned(), _lock: lock };
        if !check_format(path)? {
            folder.create()?;
        }
        for scratch in folder.log_files(SCRATCH_EXTENSION)? {
            fs::remove_file(&scratch).with_context(|| format!("cannot remove {}", scratch.display()))?;
        }
        Ok(folder)
    }

    /// `FORMAT` comes after the first segment and before the table. So a folder that has it must have a log, and one that
    /// lacks it must have nothing worth keeping.
    fn create(&self) -> Result<()> {
        let shown = self.path.display();
        let unused =
            |file: &PathBuf| *file == self.segment(1) && file.metadata().is_ok_and(|data| data.len() <= Active::EMPTY);
        if self.table().exists() || (self.log().exists() && !self.log_files(SEGMENT_EXTENSION)?.iter().all(unused)) {
            bail!("{shown} has data but no FORMAT file; restore that file, or give --data an empty folder");
        }
        let create = || -> io::Result<()> {
            fs::create_dir_all(self.log())?;
            Active::create(self, 1, 0, None)?;
            let scratch = self.path.join("FORMAT.tmp");
            let mut file = File::create(&scratch)?;
            writeln!(file, "changehub {FORMAT}")?;
            file.sync_all()?;
            sync_directory(&self.path)?;
            fs::rename(scratch, self.path.join("FORMAT"))?;
            sync_directory(&self.path)?;
            fs::canonicalize(&self.path)?.parent().map_or(Ok(()), sync_directory)
        };
        create().with_context(|| format!("cannot set up the data folder {shown}"))
    }

    pub fn table(&self) -> PathBuf {
        self.path.join("journals")
    }

    fn log(&self) -> PathBuf {
        self.path.join("log")
    }

    pub fn segment(&self, number: u64) -> PathBuf {
        self.log().join(format!("{number:012}.{SEGMENT_EXTENSION}"))
    }

    /// A file that the next start removes.
    pub fn scratch(&self, purpose: &str, number: u64) -> PathBuf {
        self.log().join(format!("{purpose}-{number:012}.{SCRATCH_EXTENSION}"))
    }

    /// Rising.
    pub fn segments(&self) -> Result<Vec<u64>> {
        let files = self.log_files(SEGMENT_EXTENSION)?;
        let mut numbers: Vec<u64> = files.iter().filter_map(|file| file.file_stem()?.to_str()?.parse().ok()).collect();
        numbers.sort_unstable();
        Ok(numbers)
    }

    fn log_files(&self, extension: &str) -> Result<Vec<PathBuf>> {
        let files: io::Result<Vec<_>> =
            fs::read_dir(self.log()).and_then(|files| files.map(|file| Ok(file?.path())).collect());
        let mut files = files.with_context(|| format!("cannot read {}", self.log().display()))?;
        files.retain(|file| file.extension().is_some_and(|found| found == extension));
        Ok(files)
    }

    /// Makes the log's file names durable.
    pub fn sync_log(&self) -> io::Result<()> {
        sync_directory(&self.log())
    }

    pub fn free_space(&self) -> Result<u64> {
        fs4::available_space(&self.path)
            .with_context(|| format!("cannot tell the free space of {}", self.path.display()))
    }
}

/// Returns whether the folder has a format, which is then ours.
fn check_format(folder: &Path) -> Result<bool> {
    let file = folder.join("FORMAT");
    let text = match fs::read(&file) {
        Ok(bytes) => String::from_utf8_lossy(&bytes).into_owned(),
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(false),
        Err(error) => return Err(error).with_context(|| format!("cannot read {}", file.display())),
    };
    match text.trim_start_matches('\u{feff}').trim().strip_prefix("changehub ").and_then(|number| number.parse().ok()) {
        Some(FORMAT) => Ok(true),
        Some(newer) if newer > FORMAT => bail!(
            "the data folder {} has format {newer}, which is newer than this version's format {FORMAT}; upgrade changehub",
            folder.display()
        ),
        _ => bail!("{} does not name a changehub format; restore it, or give --data another folder", file.display()),
    }
}

pub fn sync_directory(path: &Path) -> io::Result<()> {
    File::open(path)?.sync_all()
}
