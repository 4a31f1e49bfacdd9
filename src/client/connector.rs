//! Opens the socket under a connection.

use std::task::{Context, Poll};

use hyper_util::{client::legacy::connect::HttpConnector, rt::TokioIo};
use tokio::{io::BufReader, net::TcpStream};
use tonic::codegen::{BoxFuture, Service, http::Uri};

/// rustls reads 4 KiB at a time, which would each be a system call.
const TLS_READ_BYTES: usize = 256 << 10;

pub(super) struct Connector(HttpConnector);

impl Connector {
    pub fn new() -> Self {
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        Self(tcp)
    }
}

impl Service<Uri> for Connector {
    type Response = TokioIo<BufReader<TcpStream>>;
    type Error = <HttpConnector as Service<Uri>>::Error;
    type Future = BoxFuture<Self::Response, Self::Error>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        self.0.poll_ready(context)
    }

    fn call(&mut self, uri: Uri) -> Self::Future {
        // A read that is larger than the buffer passes it by.
        let buffer = if uri.scheme_str() == Some("https") { TLS_READ_BYTES } else { 1 };
        let socket = self.0.call(uri);
        Box::pin(async move { Ok(TokioIo::new(BufReader::with_capacity(buffer, socket.await?.into_inner()))) })
    }
}
