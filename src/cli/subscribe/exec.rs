//! Runs the command of `subscribe --exec`. An event reaches it on stdin alone, so no event is ever read as shell.

use std::pin::pin;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use anyhow::{Context, bail};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::{Child, ChildStderr, Command};
use tokio::time::timeout;

use crate::cli::WrongCall;
use crate::cli::interrupt::Interrupts;

/// `EX_TEMPFAIL` and `EX_UNAVAILABLE` of sysexits.h.
const RETRY: i32 = 75;
const UNAVAILABLE: i32 = 69;
/// A shell's exit codes above this tell of a signal.
const SIGNAL_BASE: i32 = 128;
const REASON_BYTES: usize = 900;
/// How long to wait for what is already on its way: the rest of stderr, or a signal that the command got first.
const GRACE: Duration = Duration::from_millis(200);

pub enum Outcome {
    Done,
    Retry(String),
    Unavailable(String),
    Reject(String),
    /// It was stopped together with this process, which is not the event's fault.
    Interrupted,
}

/// Catches a mistyped command, which would reject every event in the journal.
pub async fn check(command: &str) -> anyhow::Result<()> {
    let syntax = shell(&["-n", "-c", "--", command]).output().await.context("cannot run sh")?;
    if !syntax.status.success() {
        let complaint = String::from_utf8_lossy(&syntax.stderr);
        bail!(WrongCall(format!("--exec is not a shell command: {}", complaint.trim())));
    }
    let mut words = command.split_whitespace();
    let is_plain = |word: &&str| word.chars().all(|c| c.is_alphanumeric() || "_-./".contains(c));
    let program = words.next().filter(is_plain).filter(|_| !words.next().is_some_and(|word| word.starts_with('(')));
    let Some(program) = program else { return Ok(()) };
    let test = if program.contains('/') { r#"test -f "$0" && test -x "$0""# } else { r#"command -v -- "$0""# };
    if !shell(&["-c", test, program]).output().await.context("cannot run sh")?.status.success() {
        bail!(WrongCall(format!("--exec: {program} is not found or not executable; check its path and permissions")));
    }
    Ok(())
}

pub async fn run(command: &str, event: Vec<u8>, interrupts: &Interrupts) -> anyhow::Result<Outcome> {
    let mut child =
        shell(&["-c", "--", command]).stdin(Stdio::piped()).stderr(Stdio::piped()).spawn().context("cannot run sh")?;
    let mut stderr_end = Vec::new();
    let status = tokio::select! {
        status = feed_and_wait(&mut child, event, &mut stderr_end) => status.context("cannot wait for the command")?,
        () = interrupts.second() => return Ok(Outcome::Interrupted),
    };
    let reason = reason(status, &stderr_end);
    Ok(match status.code() {
        Some(0) => Outcome::Done,
        Some(RETRY) => Outcome::Retry(reason),
        Some(UNAVAILABLE) => Outcome::Unavailable(reason),
        code => {
            let by_signal = code.is_none_or(|code| code > SIGNAL_BASE);
            let wait = if by_signal { GRACE } else { Duration::from_millis(1) };
            timeout(wait, interrupts.first()).await.map_or(Outcome::Reject(reason), |()| Outcome::Interrupted)
        }
    })
}

fn shell(arguments: &[&str]) -> Command {
    let mut shell = Command::new("sh");
    shell.args(arguments).kill_on_drop(true);
    shell
}

async fn feed_and_wait(child: &mut Child, event: Vec<u8>, stderr_end: &mut Vec<u8>) -> std::io::Result<ExitStatus> {
    let mut stdin = child.stdin.take().expect("stdin is piped");
    let mut stderr = pin!(pass_on(child.stderr.take().expect("stderr is piped"), stderr_end));
    // The command need not read its event.
    let feeder = tokio::spawn(async move { stdin.write_all(&event).await });
    let status = tokio::select! {
        () = &mut stderr => child.wait().await,
        status = child.wait() => {
            // Something that it left running may hold the pipe open.
            let _ = timeout(GRACE, stderr).await;
            status
        }
    };
    feeder.abort();
    status
}

/// Copies the command's stderr to ours, and keeps its end.
async fn pass_on(mut stderr: ChildStderr, end: &mut Vec<u8>) {
    let mut ours = tokio::io::stderr();
    let mut chunk = vec![0; 64 << 10];
    while let Ok(length @ 1..) = stderr.read(&mut chunk).await {
        end.extend_from_slice(&chunk[..length]);
        end.drain(..end.len().saturating_sub(REASON_BYTES));
        let _ = ours.write_all(&chunk[..length]).await;
        let _ = ours.flush().await;
    }
}

fn reason(status: ExitStatus, stderr_end: &[u8]) -> String {
    // The cut may have gone through a character.
    let text = String::from_utf8_lossy(stderr_end);
    match text.trim_start_matches(char::REPLACEMENT_CHARACTER).trim() {
        "" => format!("the command ended with {status}"),
        text => text.to_owned(),
    }
}
