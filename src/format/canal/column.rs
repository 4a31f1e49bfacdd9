//! Gives Canal's values, which are all text, the kind of their column.

use changehub::proto::value::Kind;

use crate::{
    event::is_json_number,
    format::{change::Field, json::Json},
};

/// MySQL's limit on the labels of an ENUM.
const LABELS: usize = 65_535;

pub enum Column {
    Text,
    Integer,
    Decimal,
    Float,
    DateAndTime,
    Bytes,
    Json,
    /// The labels, which are empty where the type does not list them.
    Enum(Vec<String>),
    Set(Vec<String>),
}

impl Column {
    /// From a MySQL type such as `int(8) unsigned`, or the number of a JDBC type.
    pub fn of(definition: &str) -> Self {
        let name = definition.trim().split(['(', ' ']).next().unwrap_or_default();
        match &*name.to_ascii_lowercase() {
            "tinyint" | "smallint" | "mediumint" | "int" | "integer" | "bigint" | "serial" | "int1" | "int2"
            | "int3" | "int4" | "int8" | "bool" | "boolean" | "bit" | "year" | "-7" | "-6" | "-5" | "4" | "5" => {
                Self::Integer
            }
            "decimal" | "dec" | "numeric" | "fixed" | "2" | "3" => Self::Decimal,
            "float" | "double" | "real" | "float4" | "float8" | "6" | "7" | "8" => Self::Float,
            "datetime" | "timestamp" | "93" => Self::DateAndTime,
            "binary" | "varbinary" | "tinyblob" | "blob" | "mediumblob" | "longblob" | "geometry" | "point"
            | "linestring" | "polygon" | "multipoint" | "multilinestring" | "multipolygon" | "geometrycollection"
            | "geomcollection" | "2004" => Self::Bytes,
            "json" => Self::Json,
            "enum" => Self::Enum(labels(definition)),
            "set" => Self::Set(labels(definition)),
            _ => Self::Text,
        }
    }

    pub fn read<'a>(&self, json: Json<'a>) -> Result<Field<'a>, String> {
        let text = json.text()?;
        let digits = || number(&text).ok_or_else(|| json.expected("a number, as the column's type says"));
        Ok(Field::Owned(match self {
            Self::Text => return json.field(),
            Self::Integer if text == "true" || text == "false" => Kind::BoolValue(text == "true"),
            Self::Integer => {
                digits().map(|digits| digits.parse().map_or(Kind::DecimalValue(digits), Kind::IntValue))?
            }
            Self::Decimal => Kind::DecimalValue(digits()?),
            Self::Float => Kind::DoubleValue(text.parse().map_err(|_| json.expected("a number"))?),
            Self::DateAndTime => Kind::StringValue(text.replacen(' ', "T", 1)),
            // Canal reads bytes as ISO 8859-1.
            Self::Bytes => match text.chars().map(u8::try_from).collect() {
                Ok(bytes) => Kind::BytesValue(bytes),
                Err(_) => return Err(json.expected("bytes as ISO 8859-1 text")),
            },
            Self::Json => Json::parse(&text).unwrap_or(json).value()?,
            Self::Enum(labels) => Kind::StringValue(label(&text, labels).unwrap_or(&text).into()),
            Self::Set(labels) => Kind::StringValue(members(&text, labels).unwrap_or_else(|| text.to_string())),
        }))
    }
}

/// Without the zeros that ZEROFILL puts in front.
fn number(text: &str) -> Option<String> {
    let (sign, mut digits) = text.strip_prefix('-').map_or(("", text), |digits| ("-", digits));
    while let [b'0', b'0'..=b'9', ..] = digits.as_bytes() {
        digits = &digits[1..];
    }
    Some([sign, digits].concat()).filter(|number| is_json_number(number.as_bytes()))
}

/// Those of `enum('a','it''s')`.
fn labels(definition: &str) -> Vec<String> {
    let (mut labels, mut doubled) = (Vec::<String>::new(), false);
    for (index, part) in definition.split('\'').enumerate().skip(1).take(2 * LABELS) {
        match labels.last_mut() {
            _ if index % 2 == 0 => doubled = part.is_empty(),
            Some(label) if doubled => label.extend(["'", part]),
            _ => labels.push(part.into()),
        }
    }
    labels
}

/// The log has a label's number, from 1. MySQL keeps 0 for the empty text.
fn label<'a>(text: &str, labels: &'a [String]) -> Option<&'a str> {
    match text.parse::<usize>().ok().filter(|_| !labels.is_empty())? {
        0 => Some(""),
        number => labels.get(number - 1).map(String::as_str),
    }
}

/// The log has a bit for each label, in a number that Java may print with a sign.
fn members(text: &str, labels: &[String]) -> Option<String> {
    let bits = text.parse::<i128>().ok().filter(|_| !labels.is_empty())? as u64;
    let chosen = labels.iter().zip(0..u64::BITS).filter(|(_, bit)| bits >> bit & 1 == 1);
    let chosen: Vec<_> = chosen.map(|(label, _)| label.as_str()).collect();
    (chosen.len() == bits.count_ones() as usize).then(|| chosen.join(","))
}
