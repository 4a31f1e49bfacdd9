//! `changehub dead-letters`

use changehub::proto::EntryState;

use super::{operate, peek};
use crate::cli::connection::Connection;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    connection: Connection,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Show dead letters with their reasons, oldest first
    List(peek::Search),
    /// Put dead letters back in the journal, with fresh attempts; all of them, unless filtered
    Redrive(operate::Requeue),
    /// Remove dead letters for good
    Discard(operate::Discard),
}

pub async fn run(Args { command, connection }: Args) -> anyhow::Result<()> {
    match command {
        Command::List(args) => peek::search(args, EntryState::Dead, &connection).await,
        Command::Redrive(args) => operate::redrive(args, &connection).await,
        Command::Discard(args) => operate::discard(args, EntryState::Dead, &connection).await,
    }
}
