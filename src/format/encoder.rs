//! Writes deliveries in a destination's format.

use changehub::proto;
use prost::Message;

use super::{find_word, write_delivery};
use crate::event::Delivery;

#[derive(Clone)]
pub struct Encoder;

impl Encoder {
    pub fn new(format: &str, transform: &str, numbers_as_text: bool) -> Result<Self, String> {
        find_word("format", if format.is_empty() { "json" } else { format }, &["json"])?;
        if !transform.is_empty() || numbers_as_text {
            return Err("transforms and numbers_as_text are being built".into());
        }
        Ok(Self)
    }

    /// The format's name; "json" for a transform.
    pub fn name(&self) -> &'static str {
        "json"
    }

    pub fn has_transform(&self) -> bool {
        false
    }

    pub fn content_type(&self) -> &'static str {
        "application/json"
    }

    /// Whether a body is UTF-8 on one line, as all but protobuf are.
    pub fn is_text(&self) -> bool {
        true
    }

    /// Appends one body. An error is why this event can never be written so.
    pub fn encode(&self, delivery: &Delivery, out: &mut Vec<u8>) -> Result<(), String> {
        let mut bytes = Vec::new();
        delivery.put_head(&mut bytes);
        bytes.extend_from_slice(&delivery.event);
        write_delivery(&proto::Delivery::decode(&bytes[..]).map_err(|error| error.to_string())?, out);
        Ok(())
    }

    /// Makes one document of several bodies, and returns its content type.
    pub fn join<'a>(&self, bodies: impl Iterator<Item = &'a [u8]>, out: &mut Vec<u8>) -> &'static str {
        out.push(b'[');
        out.extend(bodies.collect::<Vec<_>>().join(&b','));
        out.push(b']');
        self.content_type()
    }
}
