//! Turns a line into an event, whichever format it is in.

use changehub::proto::{Event, Operation};

use super::{
    debezium::Debezium,
    json::{self, Object},
    own, quoted,
};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    /// Tell from each line
    #[default]
    Auto,
    /// The hub's own JSON, as `subscribe` prints it
    Changehub,
    /// Debezium's JSON, with or without its schema
    Debezium,
}

/// What takes the place of a line's own values.
#[derive(Clone, Default)]
pub struct Overrides {
    pub publisher: Option<String>,
    pub name: Option<String>,
    pub key_fields: Vec<String>,
}

#[derive(Debug, PartialEq)]
#[expect(clippy::large_enum_variant, reason = "nearly every line is an event, and none is stored")]
pub enum Parsed {
    Event(Event),
    Skipped(Skipped),
    Blank,
}

/// A line of a change stream that tells of no record.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Skipped {
    KafkaTombstone,
    Heartbeat,
    TransactionMarker,
    SchemaChange,
    LogMessage,
}

impl Skipped {
    pub fn noun(self) -> &'static str {
        match self {
            Self::KafkaTombstone => "Kafka tombstone",
            Self::Heartbeat => "heartbeat",
            Self::TransactionMarker => "transaction marker",
            Self::SchemaChange => "schema change",
            Self::LogMessage => "log message",
        }
    }
}

pub struct EventParser {
    format: Format,
    overrides: Overrides,
    debezium: Debezium,
}

impl EventParser {
    pub fn new(format: Format, overrides: Overrides) -> Self {
        Self { format, overrides, debezium: Debezium::default() }
    }

    /// An error gives the cause and, where there is one, the remedy.
    pub fn parse(&mut self, line: &str) -> Result<Parsed, String> {
        match line.trim() {
            "" => return Ok(Parsed::Blank),
            "null" if self.format != Format::Changehub => return Ok(Parsed::Skipped(Skipped::KafkaTombstone)),
            _ => {}
        }
        let object = Object::parse(line).map_err(|error| why_no_object(line, &error))?;
        let is_debezium = match self.format {
            Format::Auto => Debezium::recognizes(&object),
            chosen => chosen == Format::Debezium,
        };
        let parsed = if is_debezium { self.debezium.read(&object) } else { own::read(&object).map(Parsed::Event) };
        match parsed {
            Ok(Parsed::Event(event)) => self.complete(event).map(Parsed::Event),
            Ok(other) => Ok(other),
            Err(cause) => Err(other_format(&object).map_or(cause, not_read)),
        }
    }

    fn complete(&self, mut event: Event) -> Result<Event, String> {
        let Overrides { publisher, name, key_fields } = &self.overrides;
        for (key, value, given) in [("publisher", &mut event.publisher, publisher), ("name", &mut event.name, name)] {
            match given {
                Some(given) => value.clone_from(given),
                None if value.is_empty() => return Err(format!("it has no {key}; add one, or give --{key}")),
                None => {}
            }
            if value.trim() != value {
                // Selectors are trimmed, so the event would silently pass its subscribers by.
                return Err(format!("its {key} {} begins or ends with a space; remove that", quoted(value)));
            }
        }
        let of_a_record =
            matches!(event.operation(), Operation::Create | Operation::Update | Operation::Delete | Operation::Load);
        if of_a_record && !key_fields.is_empty() {
            event.key_fields.clone_from(key_fields);
        }
        Ok(event)
    }
}

fn other_format(object: &Object) -> Option<&'static str> {
    let has = |keys: &[&str]| keys.iter().all(|key| object.has(key));
    if has(&["specversion"]) {
        Some("a CloudEvent")
    } else if has(&["database", "isDdl"]) {
        Some("Canal's JSON")
    } else if has(&["database", "type", "ts"]) {
        Some("Maxwell's JSON")
    } else {
        None
    }
}

fn not_read(format: &str) -> String {
    format!("it looks like {format}, which this version does not read; convert it to changehub's JSON or Debezium's")
}

fn why_no_object(line: &str, error: &serde_json::Error) -> String {
    let start = line.trim_start();
    if start.starts_with('[') {
        return "it is a JSON array; put one event on each line, as `jq -c '.[]'` does".into();
    }
    if !start.starts_with('{') {
        return if start.contains([',', ';', '\t']) && !start.contains('{') {
            not_read("CSV")
        } else {
            format!("expected a JSON object, found {}; put one event on each line", quoted(start))
        };
    }
    if error.is_eof() {
        return "the JSON is cut short; an event must be whole on one line, as `jq -c .` writes it".into();
    }
    let cause = json::cause(error);
    let remedy = if cause == "trailing characters" { "; put one event, and nothing else, on each line" } else { "" };
    let column = line.char_indices().take_while(|(index, _)| *index < error.column()).count();
    format!("bad JSON at column {column}: {cause}{remedy}")
}
