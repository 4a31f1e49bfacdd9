//! The HTTP/2 connection, tuned for throughput, and the token that goes with every call.

use std::task::{Context, Poll};
use std::time::Duration;

use tonic::body::Body;
use tonic::codegen::Service;
use tonic::codegen::http::{HeaderValue, Request, Uri, header};
use tonic::transport::{Channel, Endpoint};

use super::{Error, MIB};

const DEFAULT_PORT: u16 = 7440;
pub(super) const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const PING_INTERVAL: Duration = Duration::from_secs(10);
const PING_TIMEOUT: Duration = Duration::from_secs(20);

/// What the generated stubs of a [`Client`](super::Client) talk through. It reconnects when a call needs it to.
#[derive(Clone, Debug)]
pub struct Transport {
    pub(super) channel: Channel,
    pub(super) authorization: Option<HeaderValue>,
}

impl Service<Request<Body>> for Transport {
    type Response = <Channel as Service<Request<Body>>>::Response;
    type Error = <Channel as Service<Request<Body>>>::Error;
    type Future = <Channel as Service<Request<Body>>>::Future;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        self.channel.poll_ready(context)
    }

    fn call(&mut self, mut request: Request<Body>) -> Self::Future {
        if let Some(authorization) = &self.authorization {
            request.headers_mut().insert(header::AUTHORIZATION, authorization.clone());
        }
        self.channel.call(request)
    }
}

pub(super) fn endpoint(server: &str) -> Result<Endpoint, Error> {
    Ok(Endpoint::from(uri(server)?)
        .connect_timeout(CONNECT_TIMEOUT)
        .tcp_nodelay(true)
        .initial_stream_window_size(4 * MIB as u32)
        .initial_connection_window_size(8 * MIB as u32)
        .max_frame_size(MIB as u32)
        .http2_keep_alive_interval(PING_INTERVAL)
        .keep_alive_timeout(PING_TIMEOUT))
}

pub(super) fn authorization(token: &str) -> Result<HeaderValue, Error> {
    let token = token.trim();
    let mut value = HeaderValue::from_str(&format!("Bearer {token}"))
        .ok()
        .filter(|_| token.bytes().all(|byte| byte.is_ascii_graphic()))
        .ok_or_else(|| Error::Invalid("the token may hold only printable ASCII, without spaces".into()))?;
    value.set_sensitive(true);
    Ok(value)
}

fn uri(server: &str) -> Result<Uri, Error> {
    if server.contains('@') {
        return Err(Error::Invalid("a hub's address takes no user or password; give a token instead".into()));
    }
    let invalid = |cause: &str| {
        Error::Invalid(format!("{server:?} is not a hub's address: {cause}; write HOST:PORT or https://HOST:PORT"))
    };
    let (scheme, rest, default_port) = match server.trim().split_once("://") {
        None => ("http", server.trim(), DEFAULT_PORT),
        Some((scheme, rest)) if scheme.eq_ignore_ascii_case("http") => ("http", rest, 80),
        Some((scheme, rest)) if scheme.eq_ignore_ascii_case("https") => ("https", rest, 443),
        Some(_) => return Err(invalid("its scheme is unknown")),
    };
    let authority = rest.strip_suffix('/').unwrap_or(rest);
    if authority.contains(['/', '?', '#']) {
        return Err(invalid("it has a path"));
    }
    let (host, port) = match authority.rsplit_once(':').filter(|_| !authority.ends_with(']')) {
        Some((host, port)) => (host, port.parse().map_err(|_| invalid("its port is not a number up to 65535"))?),
        None => (authority, default_port),
    };
    if host.bytes().all(|byte| byte.is_ascii_digit()) {
        return Err(invalid("it has no host"));
    }
    format!("{scheme}://{host}:{port}").parse().map_err(|_| invalid("its host is malformed"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_addresses() {
        for (given, expected) in [
            ("localhost:1", "http://localhost:1/"),
            (" HTTP://localhost:1/\r\n", "http://localhost:1/"),
            ("localhost", "http://localhost:7440/"),
            ("http://localhost", "http://localhost:80/"),
            ("HTTPS://localhost", "https://localhost:443/"),
            ("[::1]", "http://[::1]:7440/"),
            ("[::1]:9", "http://[::1]:9/"),
        ] {
            assert_eq!(uri(given).unwrap().to_string(), expected);
        }
    }

    #[test]
    fn names_what_is_wrong_with_an_address() {
        for (given, cause) in [
            ("", "no host"),
            (":7440", "no host"),
            ("7440", "no host"),
            ("localhost:99999", "port"),
            ("localhost:1/hub", "path"),
            ("amqp://localhost", "scheme"),
            ("local host:1", "malformed"),
            ("http://me:secret@localhost", "password"),
        ] {
            let message = uri(given).unwrap_err().to_string();
            assert!(message.contains(cause) && !message.contains("secret"), "{given}: {message}");
        }
    }
}
