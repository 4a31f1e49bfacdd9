//! Runs the same work on changehub and its peers. `scripts/compare` provides the servers and starts this.

mod changehub;
#[path = "../../../src/cli/bench/measure.rs"]
mod measure;
mod nats;
mod peer;
mod redis;
mod server;
mod wire;
mod work;

use std::{
    io::{self, Write},
    process::{self, ExitCode},
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use lexopt::prelude::*;
use serde_json::json;

use crate::work::{Outcome, Work};

const USAGE: &str = "\
Usage: scripts/compare [--work batched|single|latency] [--seconds N] [--json]

  --work     One kind of work, in place of all three
  --seconds  How long each system is published to (default 5)
  --json     A JSON line for each result, in place of the table";

type Run = fn(Work, Duration) -> Result<Outcome>;

const SYSTEMS: [(&str, bool, Run); 5] = [
    ("changehub", true, changehub::run),
    ("nats", true, |work, duration| peer::run(&nats::Nats::start(true)?, work, duration)),
    ("nats", false, |work, duration| peer::run(&nats::Nats::start(false)?, work, duration)),
    ("redis", true, |work, duration| peer::run(&redis::Redis::start(true)?, work, duration)),
    ("redis", false, |work, duration| peer::run(&redis::Redis::start(false)?, work, duration)),
];

struct Options {
    works: Vec<Work>,
    duration: Duration,
    json: bool,
}

fn main() -> ExitCode {
    let options = parse_options().unwrap_or_else(|error| {
        eprintln!("compare: {error}\n\n{USAGE}");
        process::exit(2)
    });
    if let Err(error) = compare(&options) {
        eprintln!("compare: {error:#}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}

fn parse_options() -> Result<Options> {
    let mut options = Options { works: Work::ALL.to_vec(), duration: Duration::from_secs(5), json: false };
    let mut parser = lexopt::Parser::from_env();
    while let Some(argument) = parser.next()? {
        match argument {
            Long("work") => {
                let name = parser.value()?.string()?;
                let work = Work::ALL.into_iter().find(|work| work.name().eq_ignore_ascii_case(&name));
                options.works = vec![work.with_context(|| format!("there is no work named {name:?}"))?];
            }
            Long("seconds") => {
                let seconds: f64 = parser.value()?.parse()?;
                ensure!((0.01..=3600.0).contains(&seconds), "--seconds must be from 0.01 to 3600");
                options.duration = Duration::from_secs_f64(seconds);
            }
            Long("json") => options.json = true,
            Long("help") | Short('h') => {
                println!("{USAGE}");
                process::exit(0)
            }
            other => bail!(other.unexpected()),
        }
    }
    Ok(options)
}

fn compare(options: &Options) -> Result<()> {
    let mut out = io::stdout();
    let mut failures = 0;
    if !options.json {
        writeln!(out, "work     system     fsync   events/s     p50 µs     p99 µs")?;
    }
    for &work in &options.works {
        for (system, fsync, run) in SYSTEMS {
            let (name, syncs) = (work.name(), if fsync { "on" } else { "off" });
            match run(work, options.duration) {
                Ok(Outcome { events_per_second, p50_us, p99_us }) if options.json => {
                    let line = json!({
                        "work": name, "system": system, "fsync": fsync,
                        "events_per_second": events_per_second, "p50_us": p50_us, "p99_us": p99_us,
                    });
                    writeln!(out, "{line}")?;
                }
                Ok(Outcome { events_per_second, p50_us, p99_us }) => {
                    writeln!(
                        out,
                        "{name:<8} {system:<10} {syncs:<5} {events_per_second:>10} {p50_us:>10} {p99_us:>10}"
                    )?;
                }
                Err(error) => {
                    eprintln!("compare: {name} work on {system} with fsync {syncs} failed: {error:#}");
                    failures += 1;
                }
            }
        }
    }
    ensure!(failures == 0, "{failures} of the runs failed");
    Ok(())
}
