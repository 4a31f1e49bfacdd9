//! Events as text: one file a format.

mod debezium;
mod encoder;
mod json;
mod lines;
mod own;
mod read;
mod spelling;
#[cfg(test)]
mod tests;
mod utf8;
mod write;

pub use encoder::Encoder;
pub use lines::Lines;
pub use read::{EventParser, Format, Overrides, Parsed, Skipped};
pub use spelling::{find_word, quoted};
pub use utf8::as_utf8;
pub use write::{json_text, operation_word, write_delivery};
