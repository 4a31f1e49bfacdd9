//! `demo --keep`: the ERP goes on working, with a few things wrong, so that the console has something to show.

use std::{
    convert::Infallible,
    time::{Duration, Instant},
};

use changehub::{
    Client,
    proto::{
        CreateSubscriberRequest, Destination, Event, EventSpec, Operation, Origin, PutEventSpecRequest, Subscriber,
        Subscription,
    },
};
use tokio::task::JoinSet;

use super::erp::{self, SYSTEMS, System};
use crate::cli::output::note;

const TICK: Duration = Duration::from_millis(100);
/// Bounds the disk that a demo takes if it is left running.
const KEPT_FOR: prost_types::Duration = prost_types::Duration { seconds: 3600, nanos: 0 };
/// Billing rejects the orders whose number is a multiple of this, for the first minute.
const REJECTS_EVERY: i64 = 23;
const REJECTS_FOR: Duration = Duration::from_secs(60);
const TICKS_OF_A_JOB: u64 = 150;

/// Starts what is added to the day's systems: an event log, and a subscriber whose consumer is away.
pub async fn prepare(client: &Client) -> anyhow::Result<()> {
    let subscriber = |name: &str, description: &str, selector: &str| -> anyhow::Result<_> {
        let subscriptions = vec![selector.parse::<Subscription>()?];
        Ok(Subscriber { name: name.into(), description: description.into(), subscriptions, ..Subscriber::default() })
    };
    let mut log = subscriber("event-log", "Keeps the last hour, for Search.", "erp:*")?;
    (log.destination, log.keep_delivered) =
        (Some(Destination { url: "log:".into(), ..Destination::default() }), Some(KEPT_FOR));
    let mut warehouse = subscriber("warehouse", "Its consumer is away.", "erp:orders:C")?;
    warehouse.limits.get_or_insert_default().max_age = Some(KEPT_FOR);
    for subscriber in [log, warehouse] {
        client.admin().create_subscriber(CreateSubscriberRequest { subscriber: Some(subscriber) }).await?;
    }
    let spec = EventSpec {
        publisher: "erp".into(),
        name: "orders".into(),
        key_fields: vec!["id".into()],
        priority: 3,
        ..EventSpec::default()
    };
    client.admin().put_event_spec(PutEventSpecRequest { spec: Some(spec) }).await?;
    Ok(())
}

/// Goes on after the first `published` changes of the day. A part that fails, as when its subscriber is deleted in the
/// console, ends alone. Returns once all have.
pub async fn run(client: &Client, published: usize) {
    let mut work = JoinSet::new();
    for System { name, .. } in &SYSTEMS {
        let client = client.clone();
        work.spawn(async move { (*name, consume(client, name).await) });
    }
    let client = client.clone();
    work.spawn(async move { ("the ERP", publish(client, published).await) });
    while let Some(Ok((name, Err(error)))) = work.join_next().await {
        note(format_args!("{name} has stopped: {error:#}"));
    }
}

async fn consume(client: Client, name: &str) -> anyhow::Result<Infallible> {
    let consumer = client.consumer(name).name(format!("{name}-1")).attach().await?;
    let (is_choosy, started) = (name == "billing", Instant::now());
    loop {
        let received = consumer.next().await?;
        let order = received.event()?.after.get("id").and_then(|id| id.as_i64());
        match order.filter(|order| is_choosy && order % REJECTS_EVERY == 0 && started.elapsed() < REJECTS_FOR) {
            Some(order) if order % 3 == 0 => consumer.reject(&received, "the accounting period is closed"),
            Some(order) => consumer.reject(&received, format_args!("the customer of order {order} has no VAT number")),
            None => consumer.ack(&received),
        }
    }
}

async fn publish(client: Client, published: usize) -> anyhow::Result<Infallible> {
    let (publisher, mut changes) = (client.publisher(), erp::changes().skip(published));
    let mut tick: u64 = 0;
    loop {
        // Between 20 and 100 a second, in waves of a minute.
        let count = 6.5 + 4.0 * (tick as f64 / 100.0).sin();
        let changes: Vec<_> = changes.by_ref().take(count as usize).map(with_origin).collect();
        for event in changes.into_iter().chain(extras(tick)) {
            publisher.publish(&event).await?;
        }
        publisher.flush().await?;
        tokio::time::sleep(TICK).await;
        tick += 1;
    }
}

fn with_origin(event: Event) -> Event {
    let (program, user) = match (event.name.as_str(), event.operation()) {
        ("orders", Operation::Create) => ("order-entry", "SALES"),
        ("orders", _) => ("shipping", "DOCK"),
        ("stock", _) => ("picking", "STORE"),
        _ => ("item-master", "BUYER"),
    };
    let user = format!("{user}{}", fastrand::u8(1..4));
    Event { origin: Some(Origin { program: program.into(), user, ..Origin::default() }), ..event }
}

/// A name that nobody wants, and a program's runs, of which every third fails.
fn extras(tick: u64) -> impl Iterator<Item = Event> {
    let click =
        tick.is_multiple_of(5).then(|| Event::new("web", "clicks", Operation::Create).with_after("page", "/basket"));
    let run = tick / TICKS_OF_A_JOB;
    let job = |operation| Event {
        origin: Some(Origin { transaction: format!("run-{run}"), user: "BATCH".into(), ..Origin::default() }),
        ..Event::new("jobs", "invoicing", operation)
    };
    let job = match tick % TICKS_OF_A_JOB {
        0 => Some(job(Operation::Start)),
        20 if run.is_multiple_of(3) => Some(job(Operation::Fail).with_after("error", "no period is open")),
        20 => Some(job(Operation::Exit).with_after("invoices", 40)),
        _ => None,
    };
    click.into_iter().chain(job)
}
