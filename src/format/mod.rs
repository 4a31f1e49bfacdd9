//! Events as text: one file a format.

mod cloudevents;
mod debezium;
mod encoder;
mod json;
mod lines;
mod own;
mod read;
mod spelling;
#[cfg(test)]
mod tests;
mod tokens;
mod utf8;
mod write;
mod xml;

pub use encoder::Encoder;
pub use lines::Lines;
pub use read::{EventParser, Format, Overrides, Parsed, Skipped};
pub use spelling::{find_word, quoted};
pub use tokens::{Numbers, ObjectWriter, json_text, write_value};
pub use utf8::as_utf8;
pub use write::{operation_word, write_delivery};
