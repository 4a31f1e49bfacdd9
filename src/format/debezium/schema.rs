//! Kafka Connect's schemas, as far as they say how to read a value.

use std::collections::HashMap;

use serde::Deserialize;

use crate::{
    format::{
        json::{self, Json},
        quoted,
    },
    limits::MIB,
};

/// How much schema text is remembered.
const CACHE_BYTES: usize = 16 * MIB;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Schema {
    #[serde(rename = "type")]
    pub literal: Literal,
    /// What it means, such as `io.debezium.time.Date`.
    pub name: Option<String>,
    pub parameters: Option<Parameters>,
    pub items: Option<Box<Schema>>,
    field: String,
    #[serde(deserialize_with = "by_name")]
    fields: HashMap<String, Schema>,
}

/// How a value is written.
#[derive(Clone, Copy, Default, Deserialize)]
#[serde(try_from = "String")]
pub enum Literal {
    /// JSON's own reading of it is right.
    #[default]
    Plain,
    Integer,
    Bytes,
    Float,
    Array,
    Struct,
}

impl TryFrom<String> for Literal {
    type Error = String;

    fn try_from(word: String) -> Result<Self, String> {
        Ok(match &*word.trim().to_ascii_lowercase() {
            "int8" | "int16" | "int32" | "int64" => Self::Integer,
            "boolean" | "string" | "map" => Self::Plain,
            "bytes" => Self::Bytes,
            "float" | "double" | "float32" | "float64" => Self::Float,
            "array" => Self::Array,
            "struct" => Self::Struct,
            _ => return Err(format!("Kafka Connect has no type {}", quoted(&word))),
        })
    }
}

#[derive(Deserialize)]
pub struct Parameters {
    pub scale: Option<serde_json::Value>,
}

fn by_name<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<HashMap<String, Schema>, D::Error> {
    let fields = Option::<Vec<Schema>>::deserialize(deserializer)?.unwrap_or_default();
    Ok(fields.into_iter().map(|schema| (schema.field.clone(), schema)).collect())
}

impl Schema {
    pub fn field(&self, name: &str) -> Option<&Schema> {
        self.fields.get(name)
    }
}

/// Every line repeats its table's schema, which is often ten times the size of the row.
#[derive(Default)]
pub struct Schemas {
    by_text: foldhash::HashMap<String, Schema>,
    bytes: usize,
}

impl Schemas {
    pub fn get(&mut self, json: Json) -> Result<&Schema, String> {
        let text = json.raw();
        if !self.by_text.contains_key(text) {
            let schema = serde_json::from_str(text).map_err(|error| json::cause(&error))?;
            if self.bytes > CACHE_BYTES {
                *self = Self::default();
            }
            self.bytes += text.len();
            self.by_text.insert(text.into(), schema);
        }
        Ok(&self.by_text[text])
    }
}
