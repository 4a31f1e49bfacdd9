//! Tenants, tokens, companies and quotas, on the real binary.

#![cfg(feature = "server")]

#[path = "../hub/support/mod.rs"]
#[allow(dead_code, unused_imports, reason = "each test crate uses a part of it")]
mod support;

mod audit;
mod caller;
mod companies;
mod projections;
mod quotas;
mod table;
mod tenants;
mod tokens;
