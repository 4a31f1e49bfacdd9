//! Metrics for Prometheus, and the probes.

mod families;
mod text;

use axum::{
    Router,
    extract::Request,
    http::{StatusCode, header},
    response::{IntoResponse, Response},
    routing::get,
};
use tonic::Code;

use self::families::Scrape;
use super::{Call, call::Admission, routes::refusal};

pub fn routes() -> Router {
    Router::new().route("/metrics", get(metrics)).route("/healthz", get(async || "ok\n")).route("/readyz", get(ready))
}

/// The port opens only once the default tenant has. A full disk does not count, since consumers must get in to empty it.
async fn ready(request: Request) -> (StatusCode, &'static str) {
    match Admission::of(request.extensions()).tenants.is_stopping() {
        true => (StatusCode::SERVICE_UNAVAILABLE, "stopping\n"),
        false => (StatusCode::OK, "ready\n"),
    }
}

async fn metrics(request: Request) -> Response {
    let status = match Call::of(request.extensions()).and_then(|call| call.grant.may_view().map(|()| call)) {
        Ok(call) => {
            let kind = [(header::CONTENT_TYPE, text::CONTENT_TYPE), (header::CACHE_CONTROL, "no-store")];
            return (kind, Scrape::take(&call).await.into_text()).into_response();
        }
        Err(status) => status,
    };
    match status.code() {
        Code::Unauthenticated => {
            ([(header::WWW_AUTHENTICATE, "Bearer")], refusal(&request, status, StatusCode::UNAUTHORIZED))
                .into_response()
        }
        Code::PermissionDenied => refusal(&request, status, StatusCode::FORBIDDEN),
        _ => refusal(&request, status, StatusCode::SERVICE_UNAVAILABLE),
    }
}
