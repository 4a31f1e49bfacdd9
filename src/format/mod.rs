//! Events as text: one file a format.

mod write;

pub use write::write_delivery;
