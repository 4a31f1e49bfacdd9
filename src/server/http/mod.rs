//! Publishing and consuming over plain HTTP. `openapi.json` describes the routes.

mod body;
mod cloudevent;
mod consume;
mod error;
mod options;
mod publish;
mod sign_in;
mod workers;

use axum::{
    Router,
    body::Body,
    http::{StatusCode, header},
    response::{IntoResponse, Response},
    routing::{get, post},
};
use tonic::Status;

pub use self::error::Error;

type Answer = Result<Response, Error>;

pub fn routes() -> Router {
    Router::new()
        .route("/v1/events", post(publish::publish))
        .route("/v1/subscribers/{name}/pull", post(consume::pull))
        .route("/v1/subscribers/{name}/settle", post(consume::settle))
        .route("/v1/auth/authenticate", post(sign_in::sign_in))
        .route("/v1/openapi.json", get(async || json(include_str!("openapi.json"))))
        .method_not_allowed_fallback(async || {
            let status = Status::unimplemented("this route does not take that method; use the one in the header Allow");
            Error::new(StatusCode::METHOD_NOT_ALLOWED, status)
        })
}

fn json(body: impl Into<Body>) -> Response {
    let headers = [
        (header::CONTENT_TYPE, "application/json"),
        (header::CACHE_CONTROL, "no-store"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    ];
    (headers, body.into()).into_response()
}

/// Ends in a newline, for the sake of a terminal.
fn json_line(value: &serde_json::Value) -> Response {
    json(format!("{value}\n"))
}
