//! The console's pages, and what they show.

use axum::Router;

pub fn routes() -> Router {
    Router::new()
}
