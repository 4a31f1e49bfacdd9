//! The console's files, and the service that gives it what `AdminService` lacks.
//!
//! The files are built from `console/src`, and need no token: all that they show comes through the API.

mod overview;

use axum::{
    Router,
    http::{HeaderMap, StatusCode, header},
    response::{IntoResponse, Response},
    routing::get,
};

use super::{
    routes::{Api, grpc},
    stubs::overview_service_server::OverviewServiceServer,
};

/// Nothing inline, nothing from elsewhere, no text as markup, and no framing.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
                      base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
                      require-trusted-types-for 'script'; trusted-types 'none'";

/// Each with its path and its type.
const FILES: [(&str, &str, &[u8]); 4] = [
    ("/", "text/html; charset=utf-8", include_bytes!("../../../console/dist/index.html")),
    ("/console.js", "text/javascript; charset=utf-8", include_bytes!("../../../console/dist/console.js")),
    ("/console.css", "text/css; charset=utf-8", include_bytes!("../../../console/dist/console.css")),
    ("/icon.svg", "image/svg+xml", include_bytes!("../../../console/dist/icon.svg")),
];

pub fn routes() -> Router {
    FILES.into_iter().fold(grpc(OverviewServiceServer::new(Api)), |router, (path, kind, bytes)| {
        let tag = format!("\"{:016x}\"", xxhash_rust::xxh3::xxh3_64(bytes));
        router.route(path, get(move |request: HeaderMap| async move { file(&request, kind, &tag, bytes) }))
    })
}

/// A browser asks each time whether its copy is still good, so an upgrade shows at once.
fn file(request: &HeaderMap, kind: &str, tag: &str, bytes: &'static [u8]) -> Response {
    let headers = [
        (header::CONTENT_TYPE, kind),
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "no-referrer"),
        (header::CACHE_CONTROL, "no-cache"),
        (header::ETAG, tag),
    ];
    match request.get(header::IF_NONE_MATCH).is_some_and(|known| known == tag) {
        true => (StatusCode::NOT_MODIFIED, headers).into_response(),
        false => (headers, bytes).into_response(),
    }
}
