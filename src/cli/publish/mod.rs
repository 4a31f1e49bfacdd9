//! `changehub publish`

mod input;

use std::{
    collections::{BTreeMap, VecDeque},
    path::PathBuf,
    sync::Arc,
    time::Duration,
};

use anyhow::{anyhow, bail};
use changehub::{Error, Publisher, Totals};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use tokio::{runtime::Handle, sync::Mutex, task};

use self::input::Input;
use super::{
    connection::Connection,
    interrupt::Interrupts,
    output::{counted, note, print},
    selection::not_blank,
};
use crate::format::{EventParser, Format, Overrides, Skipped};

const TICK: Duration = Duration::from_millis(200);
/// How long a publish goes on before it warns that nobody wants its events.
const WARN_AFTER: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
#[command(after_help = "A regular file is checked first, and nothing is published if a line is bad. \
                        From a pipe, lines are sent as they come, up to the first bad one.")]
pub struct Args {
    /// One JSON event a line [default: -, which is stdin]
    file: Option<PathBuf>,
    /// How the lines are written
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    format: Format,
    /// The publisher of every event, in place of its own
    #[arg(long, value_parser = not_blank)]
    publisher: Option<String>,
    /// The name of every event, in place of its own
    #[arg(long, value_parser = not_blank)]
    name: Option<String>,
    /// The key fields of every record, in place of its own
    #[arg(long, value_name = "FIELD,...", value_delimiter = ',', value_parser = |name: &str| not_blank(name.trim()))]
    key: Vec<String>,
    #[command(flatten)]
    connection: Connection,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let overrides = Overrides { publisher: args.publisher, name: args.name, key_fields: args.key };
    let parser = || EventParser::new(args.format, overrides.clone());
    let input = Input::open(args.file.as_deref())?;
    if input.length().is_some() {
        check(&input, parser()).map_err(|error| anyhow!("{error:#} (nothing was published)"))?;
    }
    let client = args.connection.client().await?;
    if input.is_terminal() {
        note("Type one JSON event a line, and Ctrl-D to end.");
    }
    let progress = progress_bar("publishing", &input);
    let notes = progress.clone();
    let warn = move |cause: &Error| notes.suspend(|| note(format_args!("warning: {cause}; trying again")));
    let publisher = client.publisher_builder().on_interruption(warn).start();
    let lines = Mutex::new(Some(LineNumbers::default()));
    Arc::new(Job { input, publisher, progress, lines }).run(parser()).await
}

fn check(input: &Input, parser: EventParser) -> anyhow::Result<()> {
    let mut events = input.events(parser, &progress_bar("checking", input))?;
    while events.next()?.is_some() {}
    Ok(())
}

/// It draws only on a terminal.
fn progress_bar(verb: &'static str, input: &Input) -> ProgressBar {
    let (bar, template) = match input.length() {
        _ if input.is_terminal() => return ProgressBar::hidden(),
        Some(length) => (ProgressBar::new(length), "{prefix} {bar:30} {percent:>3}%  {eta} left  {msg}"),
        None => (ProgressBar::no_length(), "{prefix}  {elapsed}  {msg}"),
    };
    let style = ProgressStyle::with_template(template).expect("the template is valid");
    bar.with_style(style).with_prefix(verb).with_finish(ProgressFinish::AndClear)
}

struct Job {
    input: Input,
    publisher: Publisher,
    progress: ProgressBar,
    /// Held while an event is queued, so that taking them out stops the reader between two events.
    lines: Mutex<Option<LineNumbers>>,
}

/// The lines of the latest accepted event and of all after it.
#[derive(Default)]
struct LineNumbers {
    first_index: u64,
    numbers: VecDeque<u64>,
}

impl LineNumbers {
    fn push(&mut self, line: u64, accepted: u64) {
        self.numbers.push_back(line);
        while self.first_index + 1 < accepted {
            self.numbers.pop_front();
            self.first_index += 1;
        }
    }

    fn of(&self, index: u64) -> u64 {
        self.numbers[(index - self.first_index) as usize]
    }
}

impl Job {
    async fn run(self: Arc<Self>, parser: EventParser) -> anyhow::Result<()> {
        let interrupts = Interrupts::listen()?;
        let job = self.clone();
        let reader = task::spawn_blocking(move || job.queue_all(parser));
        let mut warned = false;
        let read = tokio::select! {
            read = reader => read?,
            error = self.watch(&mut warned) => Err(error.into()),
            () = interrupts.first() => Err(anyhow!("interrupted")),
        };
        let (lines, flushed) = tokio::select! {
            done = async { (self.lines.lock().await.take().unwrap_or_default(), self.publisher.flush().await) } => done,
            () = interrupts.second() => {
                self.progress.finish_and_clear();
                let accepted = counted(self.publisher.totals().accepted, "event");
                bail!("interrupted without the hub's answer (it accepted {accepted}, and perhaps some after that)");
            }
        };
        self.progress.finish_and_clear();

        let totals = self.publisher.totals();
        let accepted = match totals.accepted {
            0 => "no event was accepted".into(),
            events => format!("the hub accepted {}, up to line {}", counted(events, "event"), lines.of(events - 1)),
        };
        match (flushed, read) {
            (Ok(_), Ok(skipped)) => report(totals, &skipped, warned),
            (Ok(_), Err(error)) => bail!("{error:#} ({accepted})"),
            (Err(Error::Refused { index, reason, .. }), _) => {
                bail!("{}, line {}: the hub refused it: {reason} ({accepted})", self.input.name, lines.of(index))
            }
            (Err(Error::PublishStopped { cause, .. }), _) => {
                let last = lines.of(totals.published - 1);
                bail!("{cause} ({accepted}; later ones, up to line {last}, got no answer and may have been accepted)")
            }
            (Err(error), _) => bail!("{error} ({accepted})"),
        }
    }

    /// Blocks its thread.
    fn queue_all(&self, parser: EventParser) -> anyhow::Result<BTreeMap<Skipped, u64>> {
        let runtime = Handle::current();
        let mut events = self.input.events(parser, &self.progress)?;
        while let Some((line, event)) = events.next()? {
            let mut lines = self.lines.blocking_lock();
            let Some(lines) = lines.as_mut() else { break };
            runtime.block_on(self.publisher.publish_encoded(event))?;
            lines.push(line, self.publisher.totals().accepted);
        }
        Ok(events.skipped)
    }

    /// Shows progress until the publisher stops, which it may do while a pipe is silent.
    async fn watch(&self, warned: &mut bool) -> Error {
        loop {
            if let Ok(Err(error)) = tokio::time::timeout(TICK, self.publisher.durable(u64::MAX)).await {
                return error;
            }
            let totals = self.publisher.totals();
            self.progress.set_message(format!("{} accepted", counted(totals.accepted, "event")));
            if !*warned && self.progress.elapsed() > WARN_AFTER {
                *warned = self.progress.suspend(|| warn_if_unwanted(totals));
            }
        }
    }
}

fn report(totals: Totals, skipped: &BTreeMap<Skipped, u64>, warned: bool) -> anyhow::Result<()> {
    let mut summary = format!("published {}", counted(totals.accepted, "event"));
    if totals.routed < totals.accepted {
        let shares = [(totals.routed, "wanted"), (totals.unwanted, "unwanted"), (totals.duplicates, "already there")];
        let shares: Vec<_> =
            shares.iter().filter(|(events, _)| *events > 0).map(|(events, word)| format!("{events} {word}")).collect();
        summary += &format!(": {}", shares.join(", "));
    }
    if !skipped.is_empty() {
        let kinds: Vec<_> = skipped.iter().map(|(kind, lines)| counted(*lines, kind.noun())).collect();
        summary += &format!("; skipped {}", kinds.join(", "));
    }
    if totals.accepted == 0 && skipped.is_empty() {
        note("warning: the input is empty");
    }
    if !warned {
        warn_if_unwanted(totals);
    }
    Ok(print(summary)?)
}

fn warn_if_unwanted(totals: Totals) -> bool {
    let unwanted = totals.routed == 0 && totals.unwanted > 0;
    if unwanted {
        note(
            "warning: nobody wanted these events, so the hub did not keep them; \
             first create a subscriber that selects them, with `changehub subscribers create NAME SELECTOR`",
        );
    }
    unwanted
}
