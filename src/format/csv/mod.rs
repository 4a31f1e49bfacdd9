//! Reads CSV as the load of a table. Every value stays text.

mod layout;
mod rows;

use std::borrow::Cow;

use changehub::proto::{Event, Operation};

pub use self::layout::shows_the_layout;
use self::rows::{Cell, Dialect, Row};
use super::{
    change::{Change, Field, Record},
    json::NULL,
    messages::Place,
    quoted,
    read::{Output, Skipped},
    source::{Source, is_line_end},
    spelling::find_word,
};

const TOTALS: [&str; 4] = ["total", "totals", "grand total", "sum"];

pub struct Table<'a> {
    source: Source<'a>,
    dialect: Dialect,
    row: Row,
    header: Header,
}

#[derive(Default)]
struct Header {
    line: u64,
    /// Empty for a column without one.
    names: Vec<String>,
    /// The columns that have a name, in the order of their names.
    sorted: Vec<usize>,
    keys: Vec<usize>,
    /// Every line ends in a space that is no part of its last cell.
    padded: bool,
}

impl<'a> Table<'a> {
    /// Reads up to and including the header.
    pub fn open(mut source: Source<'a>, place: &mut Place, out: &mut Output) -> Result<Self, String> {
        let start = source.preview(shows_the_layout)?;
        let declared = layout::declared_separator(start).is_some();
        let layout = layout::find(start, &out.overrides.key_fields);
        let mut table = Self { source, dialect: layout.dialect, row: Row::default(), header: Header::default() };
        while table.advance(place)? {
            let cells = table.row.cells()?;
            if cells.iter().all(Cell::is_blank) || (declared && place.line == 1) {
                continue;
            }
            if place.line >= layout.header_line {
                table.header = Header::read(place.line, &cells, &mut out.overrides.key_fields)?;
                break;
            }
            out.skip(Skipped::TitleLine)?;
        }
        Ok(table)
    }

    fn advance(&mut self, place: &mut Place) -> Result<bool, String> {
        let found = self.row.read(&mut self.source, self.dialect);
        place.line = self.row.line;
        found
    }

    /// Says whether there was a row.
    pub fn read_row(&mut self, place: &mut Place, out: &mut Output) -> Result<bool, String> {
        if !self.advance(place)? {
            return Ok(false);
        }
        let (header, mut cells) = (&self.header, self.row.cells()?);
        if cells.iter().all(Cell::is_blank) {
            return Ok(true);
        }
        if cells.len() > 1 && cells.iter().map(|cell| cell.text.trim()).eq(&header.names) {
            return out.skip(Skipped::RepeatedHeader).map(|()| true);
        }
        if let Some(last) = cells.last_mut().filter(|last| header.padded && !last.quoted) {
            last.text = last.text.strip_suffix(' ').unwrap_or(last.text);
        }
        if let Some(word) = totals_word(&cells)
            && is_at_end(&mut self.source)?
        {
            let word = quoted(word);
            return Err(format!("the last row seems to hold totals; remove it, or put {word} in quotes if it is data"));
        }
        header.check(&cells, self.dialect.separator)?;
        let fields = header.sorted.iter().map(|&column| {
            let field = match cells[column] {
                Cell { text: "", quoted: false } => NULL.into(),
                Cell { text, .. } => Field::Text(text),
            };
            (Cow::from(&header.names[column]), field)
        });
        let event = Event { operation: Operation::Load.into(), ..Event::default() };
        out.push(Change { event, after: Record::new(fields.collect())?, ..Change::default() }).map(|()| true)
    }
}

/// The word that begins a row such as `Total,,1400`.
fn totals_word<'a>(cells: &[Cell<'a>]) -> Option<&'a str> {
    let first = cells.iter().find(|cell| !cell.is_blank()).filter(|cell| !cell.quoted)?.text.trim();
    let is_total = TOTALS.iter().any(|word| word.eq_ignore_ascii_case(first.trim_end_matches(':')));
    (is_total && cells.iter().any(Cell::is_blank)).then_some(first)
}

fn is_at_end(source: &mut Source) -> Result<bool, String> {
    while source.peek()?.is_some_and(is_line_end) {
        source.skip();
    }
    Ok(source.peek()?.is_none())
}

impl Header {
    /// Gives `keys` the spelling of their columns.
    fn read(line: u64, cells: &[Cell], keys: &mut [String]) -> Result<Self, String> {
        let names: Vec<_> = cells.iter().map(|cell| cell.text.trim()).collect();
        if names.iter().any(|name| name.contains('\0')) {
            return Err("it is neither JSON nor CSV, but binary data".into());
        }
        let mut sorted: Vec<_> = (0..names.len()).filter(|&column| !names[column].is_empty()).collect();
        sorted.sort_by_key(|&column| names[column]);
        if let Some(pair) = sorted.windows(2).find(|pair| names[pair[0]] == names[pair[1]]) {
            return Err(format!("the header has two columns named {}; rename one", quoted(names[pair[0]])));
        }
        let mut key_columns = Vec::new();
        for key in keys {
            let alike = || names.iter().position(|name| layout::is_named(name, key));
            let column = find_word("key column", key, &names).or_else(|cause| alike().ok_or(cause))?;
            *key = names[column].into();
            key_columns.push(column);
        }
        let ends_in_space = |cell: &Cell| !cell.quoted && cell.text.ends_with(' ');
        let padded = cells.iter().position(ends_in_space) == Some(cells.len() - 1);
        Ok(Self { line, names: names.into_iter().map(String::from).collect(), sorted, keys: key_columns, padded })
    }

    fn check(&self, cells: &[Cell], separator: u8) -> Result<(), String> {
        let named = self.names.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1);
        if cells.len() < named || cells.iter().skip(self.names.len()).any(|cell| !cell.is_blank()) {
            return Err(format!(
                "the row has {} cells, but the header on line {} has {named}; give each row them all, \
                 and put quotes around a value with {:?} in it",
                cells.len(),
                self.line,
                char::from(separator)
            ));
        }
        if let Some(column) = cells.iter().zip(&self.names).position(|(cell, name)| name.is_empty() && !cell.is_blank())
        {
            return Err(format!(
                "column {} has a value, but no name in the header on line {}; name it, or remove it",
                column + 1,
                self.line
            ));
        }
        match self.keys.iter().find(|&&column| cells.get(column).is_none_or(Cell::is_blank)) {
            Some(&column) => Err(format!(
                "the key column {} is empty; fill it in, or remove the row if it holds totals or notes",
                quoted(&self.names[column])
            )),
            None => Ok(()),
        }
    }
}
