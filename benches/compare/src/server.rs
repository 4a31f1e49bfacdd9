//! A server process with a temporary folder, both gone when it is dropped.

use std::{
    fs::{self, File},
    path::Path,
    process::{Child, Command, Stdio},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

const LOG: &str = "server.log";
const START_WITHIN: Duration = Duration::from_secs(30);

pub struct Server {
    child: Child,
    folder: TempDir,
}

impl Server {
    /// Runs `program` in a new folder, which `prepare` may write to.
    pub fn start(program: &str, arguments: &[&str], prepare: impl FnOnce(&Path) -> Result<()>) -> Result<Self> {
        let folder = TempDir::new()?;
        prepare(folder.path())?;
        let log = File::create(folder.path().join(LOG))?;
        let child = Command::new(program)
            .args(arguments)
            .current_dir(folder.path())
            .stdin(Stdio::null())
            .stdout(log.try_clone()?)
            .stderr(log)
            .spawn()
            .with_context(|| format!("cannot start {program}; scripts/compare puts it on PATH"))?;
        Ok(Self { child, folder })
    }

    /// Waits for a line of its log that has `marker`, and returns what follows the marker.
    pub fn wait_for(&mut self, marker: &str) -> Result<String> {
        let start = Instant::now();
        loop {
            let log = fs::read_to_string(self.folder.path().join(LOG))?;
            if let Some((rest, _)) = log.split_once(marker).and_then(|(_, rest)| rest.split_once('\n')) {
                return Ok(rest.trim().to_owned());
            }
            let starting = self.child.try_wait()?.is_none() && start.elapsed() < START_WITHIN;
            ensure!(starting, "the server did not start:\n{log}");
            thread::sleep(Duration::from_millis(10));
        }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // Both fail only when it has already ended.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
