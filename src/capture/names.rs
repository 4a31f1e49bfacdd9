//! The names of a capture's slot, publications and cursor, and of the tables that a user picks.

use regex::Regex;

use super::postgres::identifier;

/// PostgreSQL's names have 63 bytes, and a publication's is the slot's and a suffix.
const SLOT_BYTES: usize = 55;

/// The slot, after which all else is named. Its name needs no quotes.
#[derive(Clone)]
pub struct Slot(String);

fn is_plain(character: char) -> bool {
    matches!(character, 'a'..='z' | '0'..='9' | '_')
}

impl Slot {
    pub fn parse(name: &str) -> Result<Self, String> {
        match name.len() <= SLOT_BYTES && name.starts_with(char::is_lowercase) && name.chars().all(is_plain) {
            true => Ok(Self(name.into())),
            false => Err(format!("use 1 to {SLOT_BYTES} of a-z, 0-9 and _, starting with a letter")),
        }
    }

    /// Slots are shared by a server's databases, so no two of those get the same name.
    pub fn of_database(database: &str) -> Self {
        Self::parse(&format!("changehub_{database}")).unwrap_or_else(|_| {
            let plain: String = database.to_lowercase().chars().filter(|&one| is_plain(one)).take(32).collect();
            Self(format!("changehub_{plain}_{:08x}", crc32fast::hash(database.as_bytes())))
        })
    }

    pub fn name(&self) -> &str {
        &self.0
    }

    /// Publishes the inserts and truncates of every captured table.
    pub fn inserts(&self) -> String {
        format!("{}_inserts", self.0)
    }

    /// Publishes the updates and deletes of the tables that have a replica identity.
    pub fn updates(&self) -> String {
        format!("{}_updates", self.0)
    }

    pub fn cursor(&self) -> String {
        format!("capture/{}", self.0)
    }

    /// The prefix of this capture's messages in the log.
    pub fn prefix(&self) -> String {
        format!("changehub.{}", self.0)
    }
}

/// A table's name for SQL.
pub fn qualified(schema: &str, table: &str) -> String {
    format!("{}.{}", identifier(schema), identifier(table))
}

/// The tables of `--tables`: names as in SQL, where `*` outside quotes stands for any run of characters.
#[derive(Clone, Default)]
pub struct Selection(pub Vec<Pattern>);

#[derive(Clone)]
pub struct Pattern {
    pub written: String,
    /// Over the schema, a zero and the table.
    regex: Regex,
}

impl Pattern {
    pub fn matches(&self, schema: &str, table: &str) -> bool {
        self.regex.is_match(&format!("{schema}\0{table}"))
    }

    fn new(written: &str, parts: &[String]) -> Result<Self, String> {
        let (schema, table) = match parts {
            [table] if !table.is_empty() => ("public", table),
            [schema, table] if !schema.is_empty() && !table.is_empty() => (schema.as_str(), table),
            _ => {
                return Err(format!(
                    "{written:?} is not TABLE or SCHEMA.TABLE; put a name with a dot in double quotes"
                ));
            }
        };
        let regex = Regex::new(&format!("(?s)^{schema}\0{table}$")).map_err(|_| "a name is too long")?;
        Ok(Self { written: written.trim().into(), regex })
    }
}

impl Selection {
    pub fn parse(list: &str) -> Result<Self, String> {
        let (mut patterns, mut parts, mut part) = (Vec::new(), Vec::new(), String::new());
        let (mut characters, mut is_quoted, mut start) =
            (list.char_indices().chain([(list.len(), ',')]).peekable(), false, 0);
        while let Some((index, character)) = characters.next() {
            match character {
                '"' if is_quoted && characters.next_if(|&(_, next)| next == '"').is_some() => part.push('"'),
                '"' => is_quoted = !is_quoted,
                _ if is_quoted => part += &regex::escape(&character.to_string()),
                '*' => part += ".*",
                '.' => parts.push(std::mem::take(&mut part)),
                ',' => {
                    parts.push(std::mem::take(&mut part));
                    patterns.push(Pattern::new(&list[start..index], &std::mem::take(&mut parts))?);
                    start = index + 1;
                }
                _ if character.is_whitespace() => {}
                _ => part += &regex::escape(&character.to_ascii_lowercase().to_string()),
            }
        }
        if is_quoted { Err("a double quote is not closed".into()) } else { Ok(Self(patterns)) }
    }

    pub fn is_all(&self) -> bool {
        self.0.is_empty()
    }

    pub fn has(&self, schema: &str, table: &str) -> bool {
        self.is_all() || self.0.iter().any(|pattern| pattern.matches(schema, table))
    }

    /// Fails if a pattern matches none of these schemas and tables.
    pub fn check<'a>(
        &self,
        tables: impl Iterator<Item = (&'a str, &'a str)> + Clone,
        kind: &str,
    ) -> Result<(), String> {
        let is_unmatched = |pattern: &&Pattern| !tables.clone().any(|(schema, table)| pattern.matches(schema, table));
        let Some(Pattern { written, .. }) = self.0.iter().find(is_unmatched) else { return Ok(()) };
        let simple = |name: &str| name.rsplit(['.', '"']).find(|part| !part.is_empty()).map(str::to_lowercase);
        Err(match tables.clone().find(|(_, table)| simple(table) == simple(written)) {
            Some((schema, table)) => {
                format!("no {kind} is named {written}; did you mean {}?", qualified(schema, table))
            }
            None => format!("no {kind} is named {written}; views, partitions and unlogged tables do not count"),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tables_are_named_as_in_sql() {
        let selection = Selection::parse(r#"Orders, sales.*_log ,"a.b"."C,""*""#).unwrap();
        for (schema, table) in [("public", "orders"), ("sales", "day_log"), ("a.b", "C,\"*")] {
            assert!(selection.has(schema, table), "{table}");
        }
        for (schema, table) in [("public", "Orders"), ("sales", "orders"), ("axb", "C,\"*"), ("a.b", "C,\"x")] {
            assert!(!selection.has(schema, table), "{table}");
        }
        for bad in ["", "a,", "a.b.c", ".a", "\"a"] {
            assert!(Selection::parse(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn each_database_gets_a_valid_slot_of_its_own() {
        let slots = ["shop", "Shop", "sh-op", "倉庫", &"x".repeat(63)].map(Slot::of_database);
        assert_eq!(slots[0].name(), "changehub_shop");
        assert!(slots.iter().all(|slot| Slot::parse(slot.name()).is_ok()));
        assert_eq!(std::collections::HashSet::<&str>::from_iter(slots.iter().map(Slot::name)).len(), slots.len());
    }
}
