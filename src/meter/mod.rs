//! Counts what passes through a tenant, for the console and the metrics.

#[derive(Default)]
pub struct Meter {}
