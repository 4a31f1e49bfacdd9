//! The overview, the metrics, the probes and `status`. The console itself is tested in a browser, in `console/test`.

#[path = "../hub/support/mod.rs"]
#[allow(dead_code, unused_imports, reason = "each test crate uses a part of it")]
mod support;

mod common;
mod dead_letters;
mod finding;
mod metrics;
mod narrowed;
mod overview;
