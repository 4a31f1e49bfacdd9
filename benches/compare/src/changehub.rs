//! changehub with its default settings, driven by its own `bench` command.

use std::{process::Command, time::Duration};

use anyhow::{Context, Result, ensure};

use crate::{
    server::Server,
    work::{EVENT_BYTES, Outcome, SUBSCRIBERS, Work},
};

pub fn run(work: Work, duration: Duration) -> Result<Outcome> {
    let mut server = Server::start("changehub", &["serve", "--data", "data", "--listen", "127.0.0.1:0"], |_| Ok(()))?;
    let output = Command::new("changehub")
        .args(["bench", "--json", "--server", &server.wait_for("listening on ")?])
        .arg(format!("--subscribers={SUBSCRIBERS}"))
        .arg(format!("--size={EVENT_BYTES}"))
        .arg(format!("--duration={}ms", duration.as_millis()))
        .args(work.rate().map(|rate| format!("--rate={rate}")))
        .args((work == Work::Single).then_some("--single"))
        .output()?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr).trim());

    let report: serde_json::Value = serde_json::from_slice(&output.stdout)?;
    let figure = |key: &str| report[key].as_u64().with_context(|| format!("the report has no {key}: {report}"));
    ensure!(figure("repeats")? == 0, "events were delivered twice: {report}");
    Ok(Outcome {
        events_per_second: figure("events_per_second")?,
        p50_us: figure("p50_us")?,
        p99_us: figure("p99_us")?,
    })
}
