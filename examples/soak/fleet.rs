//! Starts, kills and measures the hub and its clients.

use std::{
    fs::{self, File},
    io::{BufRead, BufReader, PipeWriter},
    net::TcpListener,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
};

use anyhow::{Context, Result, ensure};

/// Killed when dropped.
pub struct Process(Child);

impl Process {
    pub fn has_ended(&mut self) -> bool {
        !matches!(self.0.try_wait(), Ok(None))
    }

    /// A figure of `/proc/PID/status`, such as `VmHWM`.
    pub fn megabytes(&self, figure: &str) -> Option<u64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.0.id())).ok()?;
        let line = status.lines().find(|line| line.starts_with(figure))?;
        Some(line.split_whitespace().nth(1)?.parse::<u64>().ok()? * 1024 / 1_000_000)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

pub struct Fleet {
    binary: PathBuf,
    data: PathBuf,
    pub address: String,
    log: File,
    pipe: PipeWriter,
}

impl Fleet {
    pub fn new(binary: PathBuf, folder: &Path, pipe: PipeWriter) -> Result<Self> {
        let data = folder.join("data");
        ensure!(!data.exists(), "{} holds an earlier run; remove it, or name another folder", folder.display());
        fs::create_dir_all(folder)?;
        let log = File::options().create(true).append(true).open(folder.join("log"))?;
        // Below the ports that the system hands out, so that nobody is given it while the hub is down.
        let free = (0..100).find_map(|_| TcpListener::bind(("127.0.0.1", fastrand::u16(20_000..30_000))).ok());
        let address = free.context("no port is free")?.local_addr()?.to_string();
        Ok(Self { binary, data, address, log, pipe })
    }

    pub fn start_hub(&self) -> Result<Process> {
        let mut serve = Command::new(&self.binary);
        // Small segments, so that many are closed, reused and compacted.
        serve.args(["serve", "--segment-bytes", "4194304", "--listen", &self.address, "--data"]).arg(&self.data);
        let child = serve.stdout(Stdio::piped()).stderr(self.log.try_clone()?).spawn();
        let mut hub = Process(child.with_context(|| format!("cannot run {}", self.binary.display()))?);
        let stdout = BufReader::new(hub.0.stdout.take().context("the hub has no output")?);
        stdout.lines().next().context("the hub does not start")??;
        Ok(hub)
    }

    pub fn start_client(&self, job: &str) -> Result<Process> {
        let mut client = Command::new(std::env::current_exe()?);
        client.args(["--server", &self.address]).args(job.split(' '));
        Ok(Process(client.stdout(self.pipe.try_clone()?).stderr(self.log.try_clone()?).spawn()?))
    }

    pub fn disk_megabytes(&self) -> u64 {
        bytes_under(&self.data) / 1_000_000
    }
}

fn bytes_under(path: &Path) -> u64 {
    match fs::read_dir(path) {
        Ok(entries) => entries.flatten().map(|entry| bytes_under(&entry.path())).sum(),
        // A file may vanish while it is counted.
        Err(_) => path.metadata().map_or(0, |file| file.blocks() * 512),
    }
}
