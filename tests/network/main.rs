//! The hub's port: its settings, TLS, browsers, overload and the limits on requests.

#![cfg(feature = "server")]

mod browsers;
mod connections;
mod http;
mod limits;
mod manual;
mod overload;
pub mod secured;
mod settings;
#[path = "../hub/support/mod.rs"]
pub mod support;
mod tls;
