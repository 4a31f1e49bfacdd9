//! Messages to a running capture. They go through the database's log, so each has its place among the changes.

use prost::{Message, Oneof};
use tokio_postgres::{Client, types::Type};

use crate::capture::{
    fault::{Fault, Result},
    names::Slot,
    place::Job,
};

#[derive(Message)]
struct Envelope {
    #[prost(oneof = "Signal", tags = "1, 2, 3, 4")]
    signal: Option<Signal>,
}

#[derive(Oneof)]
pub enum Signal {
    /// The chunk with this number was read before this commit.
    #[prost(fixed64, tag = "1")]
    Watermark(u64),
    /// Starts a job, unless one is running.
    #[prost(message, tag = "2")]
    Start(Job),
    /// Ends the job with this id.
    #[prost(fixed64, tag = "3")]
    Cancel(u64),
    /// Tables have joined the capture with rows in them.
    #[prost(message, tag = "4")]
    Joined(Oids),
}

#[derive(Message)]
pub struct Oids {
    #[prost(uint32, repeated, tag = "1")]
    pub oids: Vec<u32>,
}

impl Signal {
    pub fn read(content: &[u8]) -> Option<Self> {
        Envelope::decode(content).ok()?.signal
    }

    pub async fn send(self, client: &Client, slot: &Slot) -> Result<()> {
        let (prefix, content) = (slot.prefix(), Envelope { signal: Some(self) }.encode_to_vec());
        let emit = "SELECT pg_logical_emit_message(true, $1, $2)";
        let sent = client.execute_typed(emit, &[(&prefix, Type::TEXT), (&content, Type::BYTEA)]).await;
        sent.map(drop).map_err(Fault::from)
    }
}
