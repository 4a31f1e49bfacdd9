//! Metrics and probes.

use axum::Router;

pub fn routes() -> Router {
    Router::new()
}
