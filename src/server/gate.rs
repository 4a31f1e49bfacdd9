//! What every request passes first: it is held against the browser's origin, and its token is looked up.

use std::{
    net::IpAddr,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use axum::{
    Router,
    body::Body,
    http::{HeaderMap, Method, Request, StatusCode, Version, header, uri::Authority},
    response::Response,
};
use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;
use http_body::{Frame, SizeHint};
use hyper::body::Incoming;
use tonic::{Status, codegen::Service};

use super::{
    Call, Settings,
    call::Admission,
    connections::Charge,
    routes::{is_grpc, refusal},
};
use crate::{event::Quoted, tenants::Tenants};

pub struct Gate {
    pub tenants: Arc<Tenants>,
    pub routes: Router,
    pub settings: Settings,
}

impl Gate {
    pub async fn answer(&self, mut request: Request<Incoming>, charge: Arc<Charge>) -> Response {
        if !self.tenants.has_tokens()
            && let Err(cause) = self.check_browser(&request)
        {
            return refusal(&request, Status::permission_denied(cause), StatusCode::FORBIDDEN);
        }
        let call = self.call(request.headers(), &charge).await;
        request.extensions_mut().insert(Admission { call, tenants: self.tenants.clone(), charge: charge.clone() });
        let Ok(response) = self.routes.clone().call(request).await;
        response.map(|body| Body::new(Charged { body, charge }))
    }

    async fn call(&self, headers: &HeaderMap, charge: &Arc<Charge>) -> Result<Call, Status> {
        let grant = self.tenants.authenticate(secret(headers).as_deref())?;
        let hub = self.tenants.hub(&grant.token.tenant).await?;
        charge.connection.seat(&hub.quota, &grant)?;
        Ok(Call { hub, tenants: self.tenants.clone(), grant, charge: charge.clone() })
    }

    /// A hub without tokens trusts whoever reaches it, and a web page can make its visitor's browser do that: from its own
    /// origin, or under its own name once that resolves to the hub's address.
    fn check_browser<B>(&self, request: &Request<B>) -> Result<(), String> {
        let text = |name| request.headers().get(name).map(|value| String::from_utf8_lossy(value.as_bytes()));
        let host = request.uri().authority().map(|authority| authority.as_str().into()).or_else(|| text(header::HOST));
        let host = host.unwrap_or_default();
        let origin = text(header::ORIGIN);
        if let Some(origin) = &origin
            && !origin.split_once("://").is_some_and(|(_, authority)| authority.eq_ignore_ascii_case(&host))
        {
            return Err(format!("a page of {} may not call a hub that has no tokens; create one", Quoted(&**origin)));
        }
        // A browser sends Origin with every POST, and a gRPC client may use any name.
        if origin.is_none()
            && request.method() == Method::POST
            && request.version() == Version::HTTP_2
            && is_grpc(request)
        {
            return Ok(());
        }
        let name = host.parse::<Authority>().map(|authority| authority.host().to_ascii_lowercase()).unwrap_or_default();
        let is_known = name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
            || name == "localhost"
            || name.ends_with(".localhost")
            || self.settings.host_names.iter().any(|known| known.eq_ignore_ascii_case(&name));
        match is_known || host.is_empty() {
            true => Ok(()),
            false => Err(format!(
                "a hub that has no tokens does not answer to the name {}; use its address, create a token, or add the name to --host-names",
                Quoted(&*host)
            )),
        }
    }
}

/// The token, as a bearer's or as the password of Basic, which some senders know alone.
fn secret(headers: &HeaderMap) -> Option<Vec<u8>> {
    let value = headers.get(header::AUTHORIZATION)?.to_str().unwrap_or_default();
    let (scheme, rest) = value.trim().split_once(' ').unwrap_or_default();
    Some(match scheme {
        // Debezium Server writes a colon behind it.
        _ if scheme.trim_end_matches(':').eq_ignore_ascii_case("bearer") => rest.trim().into(),
        _ if scheme.eq_ignore_ascii_case("basic") => {
            let pair = BASE64_STANDARD.decode(rest.trim()).unwrap_or_default();
            pair.splitn(2, |&byte| byte == b':').nth(1).unwrap_or_default().into()
        }
        _ => return None,
    })
}

/// A response whose size counts towards its connection's memory.
struct Charged {
    body: Body,
    charge: Arc<Charge>,
}

impl http_body::Body for Charged {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        let frame = ready!(Pin::new(&mut self.body).poll_frame(context));
        let charge = |data| self.charge.until_sent(data);
        Poll::Ready(frame.map(|frame| frame.map(|frame| frame.map_data(charge))))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
