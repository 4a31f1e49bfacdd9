//! One request at a time over one stream, so that the whole run leaves one tombstone.

use std::time::Duration;

use bytes::Bytes;
use changehub::{
    Client,
    proto::{CursorMove, PublishResponse},
};
use tokio::sync::{Mutex, mpsc};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::{Request, Response, Status, Streaming, client::Grpc, codegen::http::uri::PathAndQuery};
use tonic_prost::ProstCodec;

const PATH: &str = "/changehub.v1.HubService/PublishStream";
const CLOSE_PATIENCE: Duration = Duration::from_secs(1);

/// A `PublishRequest` whose events are encoded already.
#[derive(Clone, prost::Message)]
pub struct EncodedRequest {
    #[prost(bytes = "bytes", repeated, tag = "1")]
    pub events: Vec<Bytes>,
    #[prost(string, tag = "2")]
    pub producer_id: String,
    #[prost(uint64, tag = "3")]
    pub producer_sequence: u64,
    #[prost(message, optional, tag = "4")]
    pub cursor: Option<CursorMove>,
}

/// Has the stream while it is sound and has no request out.
#[derive(Default)]
pub struct Line(Mutex<Option<(mpsc::UnboundedSender<EncodedRequest>, Streaming<PublishResponse>)>>);

impl Line {
    pub async fn exchange(&self, client: &Client, request: EncodedRequest) -> tonic::Result<Response<PublishResponse>> {
        let mut open = self.0.lock().await;
        let (requests, mut responses) = match open.take() {
            Some((requests, responses)) => {
                // A stream that has ended says why on its other half.
                let _ = requests.send(request);
                (requests, responses)
            }
            None => {
                let (requests, outgoing) = mpsc::unbounded_channel();
                let _ = requests.send(request);
                let mut grpc = Grpc::new(client.transport());
                grpc.ready().await.map_err(|error| Status::from_error(error.into()))?;
                let outgoing = Request::new(UnboundedReceiverStream::new(outgoing));
                (
                    requests,
                    grpc.streaming(outgoing, PathAndQuery::from_static(PATH), ProstCodec::default())
                        .await?
                        .into_inner(),
                )
            }
        };
        let response = responses.message().await?.ok_or_else(|| Status::unavailable("the hub ended the stream"))?;
        *open = Some((requests, responses));
        Ok(Response::new(response))
    }

    pub async fn close(&mut self) {
        if let Some((requests, mut responses)) = self.0.get_mut().take() {
            drop(requests);
            let _ = tokio::time::timeout(CLOSE_PATIENCE, responses.message()).await;
        }
    }
}
