//! Publishing and consuming over plain HTTP.

use axum::Router;

pub fn routes() -> Router {
    Router::new()
}
