//! Counts what passes through a tenant, for the console and the metrics.
