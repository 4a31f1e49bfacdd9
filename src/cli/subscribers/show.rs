//! `subscribers list` and `subscribers show`

use changehub::Client;
use changehub::proto::{Destination, ListSubscribersRequest, Subscriber, SubscriberStatus, Subscription};
use serde_json::{Value, json};

use super::settings::{FAILURE_ACTIONS, ORDERINGS, OVERFLOW_ACTIONS, switch_word, word};
use crate::cli::output::{Table, json_text, note, print, shorten};
use crate::cli::units::{show_age, show_duration, show_size, show_time};

const SELECTORS_WIDTH: usize = 48;
const URL_WIDTH: usize = 40;
const ARGUMENT_WIDTH: usize = 100;

pub async fn list(client: &Client, as_json: bool) -> anyhow::Result<()> {
    let mut subscribers = Vec::new();
    let mut request = ListSubscribersRequest::default();
    loop {
        let page = client.admin().list_subscribers(request.clone()).await?.into_inner();
        subscribers.extend(page.subscribers);
        if page.next_page_token.is_empty() {
            break;
        }
        request.page_token = page.next_page_token;
    }
    if as_json {
        return Ok(subscribers.iter().try_for_each(|subscriber| print(json_text(&to_json(subscriber))))?);
    }
    if subscribers.is_empty() {
        note("there are no subscribers; make one with `changehub subscribers create`");
        return Ok(());
    }
    let mut table =
        Table::new(&["NAME", "SELECTS", "ORDERING", "STATE", "DEPTH", "OLDEST", "DEAD", "CONSUMERS", "PROBLEM"]);
    for subscriber in subscribers {
        let status = subscriber.status.unwrap_or_default();
        let selectors: Vec<_> = subscriber.subscriptions.iter().map(describe).collect();
        // A narrowed token gets no counts of a wider subscriber.
        let count = |count: u64| status.ledger.map_or("-".into(), |_| count.to_string());
        table.row([
            subscriber.name,
            shorten(&selectors.join(", "), SELECTORS_WIDTH),
            ordering(subscriber.ordering).into(),
            state(&status).into(),
            count(status.depth),
            status.oldest_accept_time.map_or("-".into(), show_age),
            count(status.dead_letters),
            subscriber.destination.map_or(count(status.consumers.len() as u64), |to| shorten(&to.url, URL_WIDTH)),
            status.problem,
        ]);
    }
    Ok(table.print()?)
}

pub fn show(subscriber: &Subscriber, as_json: bool) -> std::io::Result<()> {
    if as_json {
        return print(json_text(&to_json(subscriber)));
    }
    let status = subscriber.status.clone().unwrap_or_default();
    let mut table = Table::default();
    table.row(["name", &subscriber.name]);
    for subscription in &subscriber.subscriptions {
        table.row(["selects", &describe(subscription)]);
    }
    let destination = subscriber.destination.iter().flat_map(destination_rows);
    for (label, value) in destination.chain(setting_rows(subscriber)).chain(status_rows(&status)) {
        if let Some(value) = value {
            table.row([label, &value]);
        }
    }
    table.print()
}

/// Labels, and their values where there is something to show.
type Rows = Vec<(&'static str, Option<String>)>;

fn destination_rows(destination: &Destination) -> Rows {
    let Destination { url, format, transform, arguments, secrets } = destination;
    let mut rows = vec![("to", text(url)), ("format", text(format)), ("transform", text(transform))];
    let argument = |(name, value): (&String, &String)| format!("{name}={}", shorten(value, ARGUMENT_WIDTH));
    rows.extend(arguments.iter().map(|pair| ("argument", Some(argument(pair)))));
    rows.extend(secrets.keys().map(|name| ("secret", text(name))));
    rows
}

/// What is set, under the names of the flags.
fn setting_rows(subscriber: &Subscriber) -> Rows {
    let (retry, limits) = (subscriber.retry.unwrap_or_default(), subscriber.limits.unwrap_or_default());
    let projection = subscriber.projection.clone().unwrap_or_default();
    let number = |number: u64| (number != 0).then(|| number.to_string());
    let size = |bytes: u64| (bytes != 0).then(|| show_size(bytes));
    let yes = |set: bool| set.then(|| "yes".to_owned());
    vec![
        ("description", text(&subscriber.description)),
        ("company", text(&subscriber.company)),
        ("division", text(&subscriber.division)),
        ("ordering", text(ordering(subscriber.ordering))),
        ("priority-cutoff", number(subscriber.priority_cutoff.into())),
        ("max-rate", number(subscriber.max_rate.into())),
        ("keep-delivered", subscriber.keep_delivered.map(show_duration)),
        ("mirror", yes(subscriber.mirror)),
        ("tombstones", switch_word(subscriber.tombstones).and_then(text)),
        ("max-attempts", number(retry.max_attempts.into())),
        ("retry-wait", retry.wait.map(show_duration)),
        ("retry-max-wait", retry.max_wait.map(show_duration)),
        ("ack-deadline", retry.ack_deadline.map(show_duration)),
        ("on-failure", word(FAILURE_ACTIONS, retry.on_failure).and_then(text)),
        ("warn-depth", number(limits.warn_depth)),
        ("max-depth", number(limits.max_depth)),
        ("max-bytes", size(limits.max_bytes)),
        ("max-event-bytes", size(limits.max_event_bytes)),
        ("max-age", limits.max_age.map(show_duration)),
        ("on-overflow", word(OVERFLOW_ACTIONS, limits.on_overflow).and_then(text)),
        ("fields", text(&projection.fields.join(", "))),
        ("hidden-fields", text(&projection.hidden_fields.join(", "))),
        ("changes-only", yes(projection.changes_only)),
        ("whole-on-key-change", yes(projection.whole_on_key_change)),
    ]
}

fn status_rows(status: &SubscriberStatus) -> Rows {
    if status.ledger.is_none() {
        let counts = text("not shown, since the subscriber reaches beyond the token's company or division");
        return vec![("", Some(String::new())), ("problem", text(&status.problem)), ("counts", counts)];
    }
    let oldest = status.oldest_accept_time.map(|time| format!("{} ({} ago)", show_time(time), show_age(time)));
    vec![
        ("", Some(String::new())),
        ("state", text(state(status))),
        ("problem", text(&status.problem)),
        ("consumers", text(&status.consumers.join(", ")).or(text("none"))),
        ("depth", Some(format!("{} ({})", status.depth, show_size(status.bytes)))),
        ("in flight", Some(status.in_flight.to_string())),
        ("oldest", oldest),
        ("dead letters", Some(status.dead_letters.to_string())),
        ("high-water mark", Some(status.high_water_mark.to_string())),
        ("largest event", Some(show_size(status.largest_event_bytes))),
        ("last offset", Some(status.last_offset.to_string())),
        ("ledger", Some(ledger_sum(status))),
    ]
}

fn ledger_sum(status: &SubscriberStatus) -> String {
    let ledger = status.ledger.unwrap_or_default();
    format!(
        "{} journaled = {} acknowledged + {} expired + {} discarded + {} moved + {} waiting + {} dead",
        ledger.journaled,
        ledger.acknowledged,
        ledger.expired,
        ledger.discarded,
        ledger.moved,
        status.depth,
        status.dead_letters
    )
}

fn text(text: &str) -> Option<String> {
    (!text.is_empty()).then(|| text.to_owned())
}

fn ordering(ordering: i32) -> &'static str {
    word(ORDERINGS, ordering).unwrap_or("ordered")
}

fn state(status: &SubscriberStatus) -> &'static str {
    if status.paused { "paused" } else { "active" }
}

fn selector(subscription: &Subscription) -> String {
    Subscription { priority: 0, ..subscription.clone() }.to_string()
}

fn describe(subscription: &Subscription) -> String {
    let mut text = selector(subscription);
    if subscription.priority != 0 {
        text += &format!(" at priority {}", subscription.priority);
    }
    if !subscription.condition.is_empty() {
        text += &format!(" where {}", subscription.condition);
    }
    text
}

/// The fields of `Subscriber` under their own names. What is not set is 0, false, empty or null.
fn to_json(subscriber: &Subscriber) -> Value {
    let (retry, limits) = (subscriber.retry.unwrap_or_default(), subscriber.limits.unwrap_or_default());
    let projection = subscriber.projection.clone().unwrap_or_default();
    let status = subscriber.status.clone().unwrap_or_default();
    let ledger = status.ledger.unwrap_or_default();
    let seconds = |duration: Option<prost_types::Duration>| duration.map(|duration| duration.to_string());
    let subscription = |subscription: &Subscription| {
        json!({
            "selector": selector(subscription),
            "condition": subscription.condition,
            "priority": subscription.priority,
        })
    };
    json!({
        "name": subscriber.name,
        "subscriptions": subscriber.subscriptions.iter().map(subscription).collect::<Value>(),
        "description": subscriber.description,
        "company": subscriber.company,
        "division": subscriber.division,
        "ordering": ordering(subscriber.ordering),
        "retry": {
            "max_attempts": retry.max_attempts,
            "wait": seconds(retry.wait),
            "max_wait": seconds(retry.max_wait),
            "ack_deadline": seconds(retry.ack_deadline),
            "on_failure": word(FAILURE_ACTIONS, retry.on_failure),
        },
        "limits": {
            "warn_depth": limits.warn_depth,
            "max_depth": limits.max_depth,
            "max_bytes": limits.max_bytes,
            "max_event_bytes": limits.max_event_bytes,
            "max_age": seconds(limits.max_age),
            "on_overflow": word(OVERFLOW_ACTIONS, limits.on_overflow),
        },
        "projection": {
            "fields": projection.fields,
            "hidden_fields": projection.hidden_fields,
            "changes_only": projection.changes_only,
            "whole_on_key_change": projection.whole_on_key_change,
        },
        "destination": subscriber.destination.as_ref().map(|destination| json!({
            "url": destination.url,
            "format": destination.format,
            "transform": destination.transform,
            "arguments": destination.arguments,
            "secrets": Vec::from_iter(destination.secrets.keys()),
        })),
        "tombstones": subscriber.tombstones,
        "keep_delivered": seconds(subscriber.keep_delivered),
        "priority_cutoff": subscriber.priority_cutoff,
        "mirror": subscriber.mirror,
        "max_rate": subscriber.max_rate,
        "status": {
            "problem": status.problem,
            "paused": status.paused,
            "depth": status.depth,
            "bytes": status.bytes,
            "in_flight": status.in_flight,
            "dead_letters": status.dead_letters,
            "oldest_accept_time": status.oldest_accept_time.map(|time| time.to_string()),
            "high_water_mark": status.high_water_mark,
            "largest_event_bytes": status.largest_event_bytes,
            "consumers": status.consumers,
            "last_offset": status.last_offset,
            "ledger": {
                "journaled": ledger.journaled,
                "acknowledged": ledger.acknowledged,
                "expired": ledger.expired,
                "discarded": ledger.discarded,
                "moved": ledger.moved,
            },
        },
    })
}
