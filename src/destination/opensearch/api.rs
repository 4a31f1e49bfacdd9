//! The requests to OpenSearch, and what their replies mean.

use std::collections::HashMap;

use bytes::Bytes;
use reqwest::{
    Method, StatusCode,
    header::{CONTENT_TYPE, HeaderMap, HeaderValue},
};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};
use url::Url;

use super::change::{Address, Document};
use crate::{
    destination::{
        handler::Outcome,
        web::{Client, Reply, Request, escaped},
    },
    limits::MIB,
};

const REPLY_BYTES: usize = 32 * MIB;
const NO_INDEX: &str = "index_not_found_exception";
/// So that no request of a truncate runs on for long after a timeout.
const DELETED_AT_ONCE: usize = 10_000;

/// Of a request as a whole.
pub enum Trouble {
    /// The request or its reply.
    TooLarge(String),
    Outage(Outcome),
}

fn outage(reason: impl ToString) -> Trouble {
    Trouble::Outage(Outcome::unavailable(reason))
}

#[derive(Deserialize, Default)]
#[serde(default)]
struct Failure {
    #[serde(rename = "type")]
    kind: String,
    reason: Option<String>,
    caused_by: Option<Box<Failure>>,
}

impl Failure {
    fn text(&self) -> String {
        let cause = self.caused_by.as_ref().map(|cause| format!(": {}", cause.text())).unwrap_or_default();
        format!("{}: {}{cause}", self.kind, self.reason.as_deref().unwrap_or_default())
    }

    fn is_about_the_document(&self) -> bool {
        const ABOUT_THE_INDEX: [&str; 4] = ["write index", "more than one index", "pipeline with id", "data streams"];
        match self.kind.as_str() {
            "illegal_argument_exception" => {
                !ABOUT_THE_INDEX.iter().any(|words| self.reason.as_ref().is_some_and(|reason| reason.contains(words)))
            }
            kind => ["mapper", "mapping", "pars"].iter().any(|word| kind.contains(word)),
        }
    }
}

/// A bulk request in the making.
#[derive(Default)]
pub struct Bulk {
    lines: Vec<u8>,
    /// For each item, where its outcome goes.
    places: Vec<usize>,
}

impl Bulk {
    pub fn index(&mut self, place: usize, address: &Address, write_document: impl FnOnce(&mut Vec<u8>)) {
        self.lines.extend(format!("{}\n", json!({ "index": address })).bytes());
        write_document(&mut self.lines);
        self.lines.push(b'\n');
        self.places.push(place);
    }

    pub fn delete(&mut self, place: usize, address: &Address) {
        self.lines.extend(format!("{}\n", json!({ "delete": address })).bytes());
        self.places.push(place);
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Item {
    Index(ItemResult),
    Delete(ItemResult),
}

#[derive(Deserialize)]
struct ItemResult {
    status: u16,
    #[serde(default)]
    error: Failure,
}

impl Item {
    fn outcome(&self, reply: &Reply) -> Outcome {
        let (Self::Index(ItemResult { status, error }) | Self::Delete(ItemResult { status, error })) = self;
        let reason = || format!("status {status}: {}", reply.excerpt(&error.text()));
        match (status, self) {
            (200..300, _) => Outcome::Success,
            (404, Self::Delete(_)) if matches!(error.kind.as_str(), "" | NO_INDEX) => Outcome::Success,
            (400, _) if error.is_about_the_document() => Outcome::Unrecoverable(reason()),
            (409, _) => Outcome::Recoverable(reason()),
            _ => Outcome::unavailable(reason()),
        }
    }
}

pub struct Api {
    pub client: Client,
    pub root: Url,
}

impl Api {
    async fn post(&self, path: &str, body: impl Into<Bytes>) -> Result<Reply, Trouble> {
        let content_type = if path.starts_with("/_bulk") { "application/x-ndjson" } else { "application/json" };
        let headers = HeaderMap::from_iter([(CONTENT_TYPE, HeaderValue::from_static(content_type))]);
        let url = self.root.join(path).map_err(outage)?;
        let request = Request { method: Method::POST, url, headers, body: body.into(), reply_bytes: REPLY_BYTES };
        self.client.send(request).await.map_err(outage)
    }

    /// The documents that exist.
    pub async fn read<'a>(&self, addresses: &[&'a Address]) -> Result<HashMap<&'a Address, Document>, Trouble> {
        #[derive(Deserialize)]
        struct Answer {
            docs: Vec<Found>,
        }
        #[derive(Deserialize)]
        struct Found {
            found: Option<bool>,
            #[serde(rename = "_source")]
            source: Option<Document>,
            #[serde(default)]
            error: Failure,
        }

        let mut documents = HashMap::new();
        if addresses.is_empty() {
            return Ok(documents);
        }
        let reply = self.post("/_mget", json!({ "docs": addresses }).to_string()).await?;
        let Answer { docs } = parse(&reply)?;
        check_count(docs.len(), addresses.len())?;
        for (&address, Found { found, source, error }) in addresses.iter().zip(docs) {
            match (found, source) {
                (Some(true), Some(source)) => drop(documents.insert(address, source)),
                (Some(true), None) => return Err(outage("the index keeps no _source, which updates need; enable it")),
                (None, _) if error.kind != NO_INDEX => return Err(outage(reply.excerpt(&error.text()))),
                _ => {}
            }
        }
        Ok(documents)
    }

    /// Puts each item's outcome in its place.
    pub async fn bulk(&self, Bulk { lines, places }: Bulk, outcomes: &mut [Outcome]) -> Result<(), Trouble> {
        #[derive(Deserialize)]
        struct Answer {
            items: Vec<Item>,
        }

        if places.is_empty() {
            return Ok(());
        }
        let reply = self.post("/_bulk?filter_path=items.*.status,items.*.error", lines).await?;
        let Answer { items } = parse(&reply)?;
        check_count(items.len(), places.len())?;
        places.into_iter().zip(items).for_each(|(place, item)| outcomes[place] = item.outcome(&reply));
        Ok(())
    }

    /// Deletes the documents, and so keeps the index's mappings, settings and aliases.
    pub async fn truncate(&self, index: &str) -> Result<(), Trouble> {
        let index = escaped(index).to_string();
        loop {
            // A query finds only what has been refreshed.
            let reply = self.post(&format!("/{index}/_refresh"), "").await?;
            let is_missing = |answer: Value| answer["error"]["type"] == NO_INDEX;
            if reply.status == StatusCode::NOT_FOUND && serde_json::from_slice(&reply.body).is_ok_and(is_missing) {
                return Ok(());
            }
            if parse::<Value>(&reply)?["_shards"]["failed"] != 0 {
                return Err(Trouble::Outage(reply.unavailable()));
            }
            let path = format!("/{index}/_delete_by_query?conflicts=proceed&max_docs={DELETED_AT_ONCE}");
            let reply = self.post(&path, json!({ "query": { "match_all": {} } }).to_string()).await?;
            let answer: Value = parse(&reply)?;
            let is_whole = answer["timed_out"] == false && answer["failures"] == json!([]);
            match answer["total"].as_u64().filter(|_| is_whole) {
                Some(0) => return Ok(()),
                Some(_) => {}
                None => return Err(Trouble::Outage(reply.unavailable())),
            }
        }
    }
}

fn parse<T: DeserializeOwned>(reply: &Reply) -> Result<T, Trouble> {
    match reply.status {
        StatusCode::PAYLOAD_TOO_LARGE => Err(Trouble::TooLarge(reply.reason())),
        status if !status.is_success() => Err(Trouble::Outage(reply.unavailable())),
        _ if reply.too_long => Err(Trouble::TooLarge(format!("the reply has over {} MiB", REPLY_BYTES / MIB))),
        _ => serde_json::from_slice(&reply.body)
            .map_err(|_| outage(format!("the reply is cut short, or not OpenSearch's: {}", reply.reason()))),
    }
}

fn check_count(answered: usize, asked: usize) -> Result<(), Trouble> {
    if answered == asked { Ok(()) } else { Err(outage(format!("the reply has {answered} items for {asked}"))) }
}
