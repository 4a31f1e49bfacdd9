//! What an operator sees of a tenant at a glance.
