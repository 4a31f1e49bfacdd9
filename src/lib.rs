//! The client for changehub, and the types of its gRPC API.

pub mod proto;
