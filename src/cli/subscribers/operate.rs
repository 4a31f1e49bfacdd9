//! The commands that change what a journal holds. Each says how many events it affected.

use changehub::Client;
use changehub::proto::{
    CountResponse, DiscardRequest, EntryFilter, EntryState, MoveRequest, RedriveRequest, ReplayRequest,
};
use tonic::{Code, Response};

use super::filter::FilterOrAll;
use super::get;
use crate::cli::connection::Connection;
use crate::cli::output::{counted, print};

#[derive(clap::Args)]
pub struct Discard {
    /// The subscriber
    name: String,
    #[command(flatten)]
    filter: FilterOrAll,
}

#[derive(clap::Args)]
pub struct Requeue {
    /// The subscriber
    name: String,
    #[command(flatten)]
    filter: FilterOrAll,
    /// Go ahead even if a record's older event may come after a newer one
    #[arg(long)]
    force: bool,
}

#[derive(clap::Args)]
pub struct Move {
    /// The subscriber that has the events
    name: String,
    /// The subscriber that gets them
    target: String,
    #[command(flatten)]
    filter: FilterOrAll,
    /// Go ahead even if the target has had later events of the same names
    #[arg(long)]
    force: bool,
}

pub async fn discard(args: Discard, state: EntryState, connection: &Connection) -> anyhow::Result<()> {
    let mut filter = args.filter.pick(state)?;
    let client = connection.client().await?;
    let last_offset = pin_last_offset(&client, &args.name, &mut filter).await?;
    let request = DiscardRequest { subscriber: args.name, filter: Some(filter) };
    let count = count(client.admin().discard(request).await, last_offset)?;
    let noun = if state == EntryState::Dead { "dead letter" } else { "event" };
    Ok(print(format_args!("discarded {}", counted(count, noun)))?)
}

pub async fn move_events(args: Move, connection: &Connection) -> anyhow::Result<()> {
    let mut filter = args.filter.pick(EntryState::Waiting)?;
    let client = connection.client().await?;
    let last_offset = pin_last_offset(&client, &args.name, &mut filter).await?;
    let target = args.target.clone();
    let request = MoveRequest { subscriber: args.name, filter: Some(filter), target, force: args.force };
    let count = count(client.admin().r#move(request).await, last_offset)?;
    Ok(print(format_args!("moved {} to {}", counted(count, "event"), args.target))?)
}

pub async fn redrive(args: Requeue, connection: &Connection) -> anyhow::Result<()> {
    let filter = Some(args.filter.pick_all_by_default(EntryState::Dead)?);
    let request = RedriveRequest { subscriber: args.name, filter, force: args.force };
    let count = count(connection.client().await?.admin().redrive(request).await, None)?;
    Ok(print(format_args!("redrove {}", counted(count, "dead letter")))?)
}

pub async fn replay(args: Requeue, connection: &Connection) -> anyhow::Result<()> {
    let filter = Some(args.filter.pick(EntryState::Kept)?);
    let request = ReplayRequest { subscriber: args.name, filter, force: args.force };
    let count = count(connection.client().await?.admin().replay(request).await, None)?;
    Ok(print(format_args!("replayed {}", counted(count, "event")))?)
}

/// Fixes the end of the work, so that a call which is cut off can be finished without taking newer events too.
async fn pin_last_offset(client: &Client, name: &str, filter: &mut EntryFilter) -> anyhow::Result<Option<u64>> {
    if filter.last_offset != 0 {
        return Ok(None);
    }
    let last_offset = get(client, name).await?.status.unwrap_or_default().last_offset;
    let pinned = (last_offset >= filter.first_offset.max(1)).then_some(last_offset);
    filter.last_offset = pinned.unwrap_or(0);
    Ok(pinned)
}

fn count(answer: tonic::Result<Response<CountResponse>>, pinned: Option<u64>) -> anyhow::Result<u64> {
    let status = match answer {
        Ok(answer) => return Ok(answer.into_inner().count),
        Err(status) => status,
    };
    if !matches!(status.code(), Code::Unavailable | Code::Unknown | Code::Cancelled | Code::Internal) {
        return Err(status.into());
    }
    let how = pinned.map_or(String::new(), |offset| format!(" with --last-offset {offset} (and without --all)"));
    anyhow::bail!("{}; part of the work may be done, so run it again{how} to finish", changehub::Error::from(status))
}
