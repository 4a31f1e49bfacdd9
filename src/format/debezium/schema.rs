//! Kafka Connect's schemas, as far as they say how to read a value.

use std::collections::HashMap;

use serde::Deserialize;

use crate::{format::json::Json, limits::MIB};

/// How much schema text is remembered.
const CACHE_BYTES: usize = 16 * MIB;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Schema {
    /// How the value is written, such as `int64` or `bytes`.
    #[serde(rename = "type")]
    pub literal: String,
    /// What it means, such as `io.debezium.time.Date`.
    pub name: Option<String>,
    pub parameters: Option<Parameters>,
    pub items: Option<Box<Schema>>,
    field: String,
    #[serde(deserialize_with = "by_name")]
    fields: HashMap<String, Schema>,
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
            let schema = serde_json::from_str(text).map_err(|_| "it is no Kafka Connect schema")?;
            if self.bytes > CACHE_BYTES {
                *self = Self::default();
            }
            self.bytes += text.len();
            self.by_text.insert(text.into(), schema);
        }
        Ok(&self.by_text[text])
    }
}
