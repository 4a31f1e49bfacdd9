//! The processes that use the hub. They share one pipe, on which each says what it has done before it tells the hub.

use std::{io::Write, time::Duration};

use anyhow::{Context, Result};
use changehub::{Client, proto::RedriveRequest};
use tokio::time::{interval, sleep};

use crate::plan::{self, SUBSCRIBERS};

const BATCHES_A_SECOND: u64 = 8;
const REDRIVE_EVERY: Duration = Duration::from_secs(2);
/// A batch's lines fit in the 4,096 bytes that a pipe takes in one piece.
const HANDLED_AT_ONCE: usize = 64;
const RETRY_ONE_IN: u64 = 997;
const REJECT_ONE_IN: u64 = 4999;

#[derive(clap::Subcommand)]
pub enum Job {
    #[command(hide = true)]
    Publish { stream: u64, from: u64, rate: u64 },
    #[command(hide = true)]
    Consume { subscriber: usize },
    #[command(hide = true)]
    Redrive,
}

pub async fn run(server: &str, job: Job) -> Result<()> {
    let client = Client::builder(server).wait_for_hub(Duration::from_secs(60)).connect().await?;
    match job {
        Job::Publish { stream, from, rate } => publish(&client, stream, from, rate).await,
        Job::Consume { subscriber } => consume(&client, subscriber).await,
        Job::Redrive => redrive(&client).await,
    }
}

fn say(lines: &str) -> Result<()> {
    Ok(std::io::stdout().write_all(lines.as_bytes())?)
}

async fn publish(client: &Client, stream: u64, mut count: u64, rate: u64) -> Result<()> {
    let publisher = client.publisher();
    let mut pace = interval(Duration::from_millis(1000 / BATCHES_A_SECOND));
    loop {
        pace.tick().await;
        let began = plan::millis();
        for _ in 0..rate.div_ceil(BATCHES_A_SECOND) {
            publisher.publish(&plan::event(stream, count)).await?;
            count += 1;
        }
        publisher.flush().await?;
        say(&format!("answered {stream} {count} {began} {}\n", plan::millis()))?;
    }
}

async fn consume(client: &Client, subscriber: usize) -> Result<()> {
    let role = &SUBSCRIBERS[subscriber];
    let consumer = loop {
        // The hub may be killed in the middle of it.
        match client.consumer(role.name).attach().await {
            Ok(consumer) => break consumer,
            Err(_) => sleep(Duration::from_millis(200)).await,
        }
    };
    loop {
        let batch = consumer.next_batch(HANDLED_AT_ONCE).await?;
        let (mut lines, mut verdicts) = (String::new(), Vec::new());
        for received in &batch {
            let (event, sequence, offset) = (received.event()?, received.sequence(), received.offset());
            let field = |name| event.after.get(name)?.as_i64().map(i64::cast_unsigned);
            let (stream, number) = field("stream").zip(field("number")).context("an event lacks its numbers")?;
            let verdict = if event != plan::event(stream, number) {
                "altered"
            } else if role.retries && sequence.is_multiple_of(RETRY_ONE_IN) && received.attempt() == 1 {
                "retried"
            } else if role.rejects && sequence.is_multiple_of(REJECT_ONE_IN) && received.requeues() == 0 {
                "rejected"
            } else {
                "handled"
            };
            lines += &format!("{verdict} {subscriber} {stream} {number} {sequence} {offset}\n");
            verdicts.push(verdict);
            if consumer.is_ordered() && matches!(verdict, "retried" | "rejected") {
                break;
            }
        }
        say(&lines)?;
        for (received, verdict) in batch.iter().zip(verdicts) {
            match verdict {
                "retried" => consumer.retry(received, "planned", None),
                "rejected" => consumer.reject(received, "planned"),
                _ => consumer.ack(received),
            }
        }
    }
}

async fn redrive(client: &Client) -> Result<()> {
    loop {
        for role in SUBSCRIBERS.iter().filter(|role| role.rejects) {
            let request = RedriveRequest { subscriber: role.name.into(), ..Default::default() };
            // If this never works, the journals do not empty at the end.
            if let Ok(response) = client.admin().redrive(request).await {
                say(&format!("redriven {}\n", response.into_inner().count))?;
            }
        }
        sleep(REDRIVE_EVERY).await;
    }
}
