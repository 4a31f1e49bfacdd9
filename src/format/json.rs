//! JSON, taken apart one level at a time so that numbers keep their digits.

use std::{borrow::Cow, collections::BTreeMap, fmt};

use base64::{
    Engine,
    alphabet::{STANDARD, URL_SAFE},
    engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig},
};
use changehub::proto::{Value, value::Kind};
use jiff::{civil, fmt::temporal::Pieces};
use prost_types::Timestamp;
use serde::{
    Deserialize, Deserializer,
    de::{MapAccess, Visitor},
};
use serde_json::value::RawValue;

use super::spelling::{quoted, same_word};

pub type Record = BTreeMap<String, Value>;

pub const NULL: Kind = Kind::NullValue(0);

/// The text of one well-formed value.
#[derive(Clone, Copy)]
pub struct Json<'a>(&'a str);

/// An object's members as written, repeated keys included.
pub struct Object<'a>(Vec<(Cow<'a, str>, Json<'a>)>);

#[derive(Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

impl<'a> Json<'a> {
    pub fn parse(text: &'a str) -> serde_json::Result<Self> {
        serde_json::from_str::<&RawValue>(text).map(|raw| Self(raw.get()))
    }

    pub fn raw(self) -> &'a str {
        self.0
    }

    pub fn is_null(self) -> bool {
        self.0 == "null"
    }

    pub fn is_text(self) -> bool {
        self.0.starts_with('"')
    }

    pub fn is_object(self) -> bool {
        self.0.starts_with('{')
    }

    pub fn is_array(self) -> bool {
        self.0.starts_with('[')
    }

    pub fn is_number(self) -> bool {
        matches!(self.0.as_bytes()[0], b'-' | b'0'..=b'9')
    }

    pub fn expected(self, wanted: &str) -> String {
        let found = match self.0.as_bytes()[0] {
            b'{' => "an object".into(),
            b'[' => "an array".into(),
            b'"' => format!("the text {}", quoted(&self.0[1..self.0.len() - 1])),
            _ => quoted(self.0).replace('"', ""),
        };
        format!("expected {wanted}, found {found}")
    }

    pub fn text(self) -> Result<Cow<'a, str>, String> {
        if !self.is_text() {
            return Err(self.expected("text in quotes"));
        }
        let inside = &self.0[1..self.0.len() - 1];
        if !inside.contains('\\') {
            return Ok(inside.into());
        }
        serde_json::from_str(self.0).map(|Text(text)| text).map_err(half_character)
    }

    /// Text, or a number or truth value as written: identifiers come both ways.
    pub fn label(self) -> Result<String, String> {
        if self.is_text() || self.is_object() || self.is_array() || self.is_null() {
            self.text().map(Cow::into_owned)
        } else {
            Ok(self.0.into())
        }
    }

    pub fn integer<T: std::str::FromStr>(self) -> Result<T, String> {
        self.0.trim_matches('"').parse().map_err(|_| self.expected("a whole number in range"))
    }

    pub fn bytes(self) -> Result<Vec<u8>, String> {
        const ANY_PADDING: GeneralPurposeConfig =
            GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent);
        const ENGINES: [GeneralPurpose; 2] =
            [GeneralPurpose::new(&STANDARD, ANY_PADDING), GeneralPurpose::new(&URL_SAFE, ANY_PADDING)];
        let text = self.text().map_err(|_| self.expected("base64 text"))?;
        ENGINES.iter().find_map(|engine| engine.decode(&*text).ok()).ok_or_else(|| self.expected("base64 text"))
    }

    pub fn array(self) -> Result<impl Iterator<Item = Json<'a>>, String> {
        let items: Vec<&RawValue> = serde_json::from_str(self.0).map_err(|_| self.expected("an array"))?;
        Ok(items.into_iter().map(|item| Self(item.get())))
    }

    pub fn object(self) -> Result<Object<'a>, String> {
        if !self.is_object() {
            return Err(self.expected("an object"));
        }
        Object::parse(self.0).map_err(half_character)
    }

    /// The value that this stands for when no schema says more.
    pub fn value(self) -> Result<Kind, String> {
        Ok(match self.0.as_bytes()[0] {
            b'n' => NULL,
            b't' => Kind::BoolValue(true),
            b'f' => Kind::BoolValue(false),
            b'"' => Kind::StringValue(self.text()?.into_owned()),
            b'{' | b'[' => Kind::JsonValue(self.0.into()),
            _ => match self.0.parse() {
                Ok(number) if self.0 != "-0" => Kind::IntValue(number),
                _ => Kind::DecimalValue(self.0.into()),
            },
        })
    }

    /// Reads an object's members with `read`, which may leave one out.
    pub fn record(self, mut read: impl FnMut(&str, Json) -> Result<Option<Kind>, String>) -> Result<Record, String> {
        let mut record = Record::new();
        for (name, json) in self.object()?.members() {
            let Some(kind) = read(name, json).map_err(|cause| format!("field {}: {cause}", quoted(name)))? else {
                continue;
            };
            if record.insert(name.into(), Value { kind: Some(kind) }).is_some() {
                return Err(given_twice(name));
            }
        }
        Ok(record)
    }
}

/// All that can be wrong inside a value that was skipped without an error.
fn half_character(_: serde_json::Error) -> String {
    "a \\u escape holds half of a surrogate pair, which is no character".into()
}

/// Without serde's line and column, which count from wherever it was started.
pub fn cause(error: &serde_json::Error) -> String {
    let message = error.to_string();
    message.rsplit_once(" at line ").map_or(&*message, |(cause, _)| cause).chars().take(200).collect()
}

pub fn given_twice(key: &str) -> String {
    format!("{} is given twice; keep one", quoted(key))
}

impl<'a> Object<'a> {
    pub fn parse(text: &'a str) -> serde_json::Result<Self> {
        serde_json::from_str(text)
    }

    pub fn members(&self) -> impl ExactSizeIterator<Item = (&str, Json<'a>)> {
        self.0.iter().map(|(key, json)| (&**key, *json))
    }

    pub fn has(&self, key: &str) -> bool {
        self.members().any(|(other, _)| same_word(key, other))
    }

    /// Reads a member, however its key is spelled. A null counts as absent.
    pub fn read<T>(&self, key: &str, read: impl FnOnce(Json<'a>) -> Result<T, String>) -> Result<Option<T>, String> {
        let mut found = self.members().filter(|(other, _)| same_word(key, other));
        match (found.next(), found.next()) {
            (_, Some(_)) => Err(given_twice(key)),
            (Some((_, json)), _) if !json.is_null() => read(json).map(Some).map_err(|cause| format!("{key}: {cause}")),
            _ => Ok(None),
        }
    }
}

impl<'de> Deserialize<'de> for Object<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Members;

        impl<'de> Visitor<'de> for Members {
            type Value = Object<'de>;

            fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
                formatter.write_str("an object")
            }

            fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
                let mut members = Vec::with_capacity(16);
                while let Some((Text(key), raw)) = map.next_entry::<Text, &RawValue>()? {
                    members.push((key, Json(raw.get())));
                }
                Ok(Object(members))
            }
        }

        deserializer.deserialize_map(Members)
    }
}

/// Reads RFC 3339. It goes by way of civil time because jiff's own instants end before 9999-12-31, which is how many
/// tables say "never".
pub fn timestamp(text: &str) -> Option<Timestamp> {
    let pieces = Pieces::parse(text).ok()?;
    let (time, offset) = (pieces.time()?, pieces.to_numeric_offset()?);
    let local = pieces.date().to_datetime(time.with().subsec_nanosecond(0).build().ok()?);
    let seconds = local.duration_since(civil::date(1970, 1, 1).at(0, 0, 0, 0)).as_secs() - i64::from(offset.seconds());
    within_timestamps(Timestamp { seconds, nanos: time.subsec_nanosecond() })
}

/// Protobuf's timestamps cover the years 1 to 9999.
pub fn within_timestamps(time: Timestamp) -> Option<Timestamp> {
    (-62_135_596_800..=253_402_300_799).contains(&time.seconds).then_some(time)
}
