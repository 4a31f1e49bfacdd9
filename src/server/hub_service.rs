//! `HubService`: publishing and receiving.

use std::{sync::Arc, time::Duration};

use changehub::proto::{
    GetCursorRequest, GetCursorResponse, PublishResponse, PullRequest, SettleRequest, SettleResponse, SubscribeRequest,
    TailRequest, WatchInterestRequest, WatchInterestResponse, subscribe_request,
};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status, Streaming};

use super::stubs::hub_service_server::HubService;
use crate::{
    hub::{Batch, Hub, Publication, Run, Session, Tailed},
    journal::{Ordering, Tally},
};

/// The most requests of one stream that are accepted and not yet answered.
const UNANSWERED_REQUESTS: usize = 4096;
/// Changes of interest that come closer together than this are told as one.
const INTEREST_REST: Duration = Duration::from_millis(10);

type Responses<T> = ReceiverStream<Result<T, Status>>;

/// Sends a stream's responses. Without a reader it never returns, and the stream's task is dropped.
struct Responder<T>(mpsc::Sender<Result<T, Status>>);

impl<T> Responder<T> {
    /// Waits for room before it makes the response, so that a slow reader holds nothing that others could have.
    async fn send(&self, response: impl Future<Output = Result<T, Status>>) -> Result<(), Status> {
        let Ok(room) = self.0.reserve().await else { return std::future::pending().await };
        room.send(Ok(response.await?));
        Ok(())
    }
}

/// Runs `work` until it ends, with its error as the stream's status, or until the client leaves.
fn respond<T: Send + 'static, F>(room: usize, work: impl FnOnce(Responder<T>) -> F) -> Response<Responses<T>>
where
    F: Future<Output = Result<(), Status>> + Send + 'static,
{
    let (sender, receiver) = mpsc::channel(room);
    let work = work(Responder(sender.clone()));
    tokio::spawn(async move {
        let outcome = tokio::select! {
            biased;
            outcome = work => outcome,
            () = sender.closed() => return,
        };
        if let Err(status) = outcome {
            let _ = sender.send(Err(status)).await;
        }
    });
    Response::new(ReceiverStream::new(receiver))
}

fn peer<T>(request: &Request<T>) -> String {
    request.remote_addr().map(|address| address.to_string()).unwrap_or_default()
}

async fn until_stopped(hub: &Hub, work: impl Future<Output = Result<(), Status>>) -> Result<(), Status> {
    tokio::select! {
        biased;
        outcome = work => outcome,
        status = hub.stopped() => Err(status),
    }
}

#[tonic::async_trait]
impl HubService for Arc<Hub> {
    async fn publish(&self, request: Request<Publication>) -> Result<Response<PublishResponse>, Status> {
        let accepted = self.accept(request.into_inner()).await?;
        Ok(Response::new(self.answer(accepted).await))
    }

    type PublishStreamStream = Responses<PublishResponse>;

    async fn publish_stream(
        &self,
        request: Request<Streaming<Publication>>,
    ) -> Result<Response<Self::PublishStreamStream>, Status> {
        let run = Run::of_publisher(self, &peer(&request));
        let (hub, mut requests) = (self.clone(), request.into_inner());
        Ok(respond(64, async move |responder| {
            let (unanswered, mut answerable) = mpsc::channel(UNANSWERED_REQUESTS);
            let accept = until_stopped(&hub, async {
                let unanswered = unanswered;
                while let Ok(room) = unanswered.reserve().await
                    && let Some(request) = requests.message().await?
                {
                    run.name(|| request.publisher());
                    let accepted = hub.accept(request).await.inspect_err(|_| run.add((Tally::of_error(), None)))?;
                    run.add((accepted.tally, None));
                    room.send(accepted);
                    // Consumers get their turn, and so are served from memory.
                    tokio::task::yield_now().await;
                }
                Ok(())
            });
            // All that was accepted is answered before a refusal ends the stream.
            let answer = async {
                while let Some(accepted) = answerable.recv().await {
                    responder.send(async { Ok(hub.answer(accepted).await) }).await?;
                }
                Ok(())
            };
            let (answered, accepted) = tokio::join!(answer, accept);
            let outcome = accepted.and(answered);
            run.end_with(&outcome);
            outcome
        }))
    }

    type WatchInterestStream = Responses<WatchInterestResponse>;

    async fn watch_interest(
        &self,
        request: Request<WatchInterestRequest>,
    ) -> Result<Response<Self::WatchInterestStream>, Status> {
        let (hub, publisher) = (self.clone(), request.into_inner().publisher);
        if publisher.is_empty() {
            return Err(Status::invalid_argument("publisher is empty; name the publisher whose events are meant"));
        }
        Ok(respond(1, async move |responder| {
            let (mut changes, mut told) = (hub.interest_changes(), None);
            until_stopped(&hub, async {
                loop {
                    let interests = hub.interest(&publisher);
                    if told.replace(interests.clone()).is_none_or(|told| told != interests) {
                        responder.send(async { Ok(WatchInterestResponse { interests }) }).await?;
                    }
                    tokio::time::sleep(INTEREST_REST).await;
                    if changes.changed().await.is_err() {
                        return Ok(());
                    }
                }
            })
            .await
        }))
    }

    async fn get_cursor(&self, request: Request<GetCursorRequest>) -> Result<Response<GetCursorResponse>, Status> {
        let mut response =
            Response::new(GetCursorResponse { position: self.cursor(&request.into_inner().name).await? });
        // A hub that forwards to this one tells by it which events have been here already.
        response.metadata_mut().insert("changehub-hub-id", self.id.into());
        Ok(response)
    }

    type SubscribeStream = Responses<Batch>;

    async fn subscribe(
        &self,
        request: Request<Streaming<SubscribeRequest>>,
    ) -> Result<Response<Self::SubscribeStream>, Status> {
        let peer = peer(&request);
        let (hub, mut requests) = (self.clone(), request.into_inner());
        let first = tokio::select! {
            first = requests.message() => first?,
            status = hub.stopped() => return Err(status),
        };
        let Some(subscribe_request::Request::Attach(attach)) = first.and_then(|first| first.request) else {
            return Err(Status::invalid_argument("the stream's first request is not attach; send that first"));
        };
        let session = hub.attach(attach, peer).await?;
        let (ordering, deadline) = (session.rules.ordering, session.rules.ack_deadline);
        let mut response = respond(1, async move |responder| {
            let outcome = until_stopped(&hub, async {
                responder.send(async { Ok(Batch::default()) }).await?;
                let deliver = async {
                    loop {
                        responder.send(session.next()).await?;
                    }
                };
                tokio::select! {
                    biased;
                    settled = take_settlements(&session, &mut requests) => settled,
                    failed = deliver => failed,
                }
            })
            .await;
            session.run.end_with(&outcome);
            outcome?;
            session.close().await
        });
        let ordering = match ordering {
            Ordering::Ordered => "ordered",
            Ordering::PerKey => "per-key",
            Ordering::Unordered => "unordered",
        };
        response.metadata_mut().insert("changehub-ordering", tonic::metadata::MetadataValue::from_static(ordering));
        response.metadata_mut().insert("changehub-ack-deadline-ms", deadline.into());
        Ok(response)
    }

    async fn pull(&self, request: Request<PullRequest>) -> Result<Response<Batch>, Status> {
        Hub::pull(self, request.into_inner()).await.map(Response::new)
    }

    async fn settle(&self, request: Request<SettleRequest>) -> Result<Response<SettleResponse>, Status> {
        let SettleRequest { subscriber, settlement } = request.into_inner();
        Ok(Response::new(SettleResponse {
            ignored: Hub::settle(self, &subscriber, &settlement.unwrap_or_default()).await?,
        }))
    }

    type TailStream = Responses<Tailed>;

    async fn tail(&self, request: Request<TailRequest>) -> Result<Response<Self::TailStream>, Status> {
        let (hub, tail) = (self.clone(), Hub::tail(self, request.into_inner().subscriptions)?);
        Ok(respond(1, async move |responder| {
            until_stopped(&hub, async {
                responder.send(async { Ok(Tailed::default()) }).await?;
                loop {
                    responder.send(async { Ok(tail.next().await) }).await?;
                }
            })
            .await
        }))
    }
}

/// Returns once the consumer half-closes.
async fn take_settlements(session: &Session, requests: &mut Streaming<SubscribeRequest>) -> Result<(), Status> {
    while let Some(request) = requests.message().await? {
        match request.request {
            Some(subscribe_request::Request::Settle(settlement)) => session.settle(&settlement)?,
            _ => return Err(Status::invalid_argument("the stream is attached already; send only settle after attach")),
        }
    }
    Ok(())
}
