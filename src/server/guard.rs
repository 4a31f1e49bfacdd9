//! Refuses a message that is over its limit as soon as its length is known, and bounds those that have half arrived.

use std::{
    pin::Pin,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use http_body::Frame;
use tonic::{
    Status,
    body::Body,
    codegen::{Service, http::Request},
    server::NamedService,
};

use crate::{
    hub::{Held, Pressure},
    limits::{MIB, REQUEST_BYTES},
};

/// The limit on messages that carry no events.
const OTHER_REQUEST_BYTES: usize = MIB;
/// gRPC puts a flag and a four-byte length before each message.
const PREFIX_BYTES: usize = 5;

static ARRIVING: Pressure = Pressure::new();

#[derive(Clone)]
pub struct Guarded<S>(pub S);

impl<S: NamedService> NamedService for Guarded<S> {
    const NAME: &'static str = S::NAME;
}

impl<S: Service<Request<GuardedBody>>> Service<Request<Body>> for Guarded<S> {
    type Response = S::Response;
    type Error = S::Error;
    type Future = S::Future;

    fn poll_ready(&mut self, context: &mut Context) -> Poll<Result<(), S::Error>> {
        self.0.poll_ready(context)
    }

    fn call(&mut self, request: Request<Body>) -> S::Future {
        let publishes = request.uri().path().starts_with("/changehub.v1.HubService/Publish");
        let limit = if publishes { REQUEST_BYTES } else { OTHER_REQUEST_BYTES };
        self.0.call(request.map(|body| GuardedBody {
            body,
            limit,
            prefix: Vec::new(),
            message_left: 0,
            arrived: ARRIVING.share(),
            refusal: None,
        }))
    }
}

pub struct GuardedBody {
    body: Body,
    limit: usize,
    /// As much of the next message's prefix as has come.
    prefix: Vec<u8>,
    message_left: usize,
    /// Of the message under way.
    arrived: Held,
    refusal: Option<Status>,
}

impl GuardedBody {
    /// Cuts `data` off before the end of a prefix that is over the limit. The messages before it are still served.
    fn watch(&mut self, data: &mut Bytes) {
        let mut at = 0;
        loop {
            let passed = self.message_left.min(data.len() - at);
            (at, self.message_left) = (at + passed, self.message_left - passed);
            if self.message_left == 0 {
                self.arrived.clear();
            } else if let Err(refusal) = self.arrived.add(passed) {
                self.refusal = Some(refusal);
            }
            let Some(&byte) = data.get(at) else { return };
            self.prefix.push(byte);
            if self.prefix.len() == PREFIX_BYTES {
                self.message_left =
                    self.prefix.drain(..).skip(1).fold(0, |length, byte| length << 8 | usize::from(byte));
            }
            if self.message_left > self.limit {
                let (length, limit) = (self.message_left, self.limit / MIB);
                let message =
                    format!("the request has {length} bytes, over the limit of {limit} MiB; send less in each");
                self.refusal = Some(Status::resource_exhausted(message));
                return data.truncate(at);
            }
            at += 1;
        }
    }
}

impl http_body::Body for GuardedBody {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        if let Some(refusal) = &self.refusal {
            return Poll::Ready(Some(Err(refusal.clone())));
        }
        let mut frame = ready!(Pin::new(&mut self.body).poll_frame(context));
        if let Some(data) = frame.as_mut().and_then(|frame| frame.as_mut().ok()?.data_mut()) {
            self.watch(data);
        }
        Poll::Ready(frame)
    }
}
