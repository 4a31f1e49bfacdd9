//! Finds a table's separator and header in its first lines.

use std::cmp::Reverse;

use super::rows::{Dialect, Row};
use crate::format::{source::Source, spelling::same_word};

const SEPARATORS: [u8; 4] = *b",;\t|";
const PREVIEW_LINES: usize = 20;

pub struct Layout {
    pub dialect: Dialect,
    pub header_line: u64,
}

pub fn shows_the_layout(start: &[u8]) -> bool {
    b"\n\r".iter().any(|&end| memchr::memchr_iter(end, start).count() >= PREVIEW_LINES)
}

/// A row that is not blank.
struct Shape {
    line: u64,
    width: usize,
    filled: usize,
    has_keys: bool,
    /// Each cell but the first begins with a space.
    spaced: bool,
    /// A blank line or row stands right above it.
    after_gap: bool,
}

/// `Item No` is `item_no`.
pub fn is_named(column: &str, key: &str) -> bool {
    same_word(&column.replace(' ', ""), &key.replace(' ', ""))
}

/// Excel's `sep=;`.
pub fn declared_separator(start: &[u8]) -> Option<u8> {
    match start.strip_prefix(b"sep=").or(start.strip_prefix(b"SEP="))? {
        [separator, b'\r' | b'\n' | b' ', ..] => Some(*separator).filter(u8::is_ascii),
        _ => None,
    }
}

/// Takes the separator that gives the most rows the width of their header.
pub fn find(start: &[u8], keys: &[String]) -> Layout {
    // Text that is not UTF-8 is reported later, at its line.
    let text = String::from_utf8_lossy(start);
    let declared = declared_separator(start);
    let candidates = declared.map_or(SEPARATORS.to_vec(), |separator| vec![separator]).into_iter().map(|separator| {
        let shapes_if = |spaced| shapes(text.as_bytes(), Dialect { separator, spaced }, keys, declared.is_some());
        let plain = shapes_if(false);
        let spaced = header(&plain).is_some_and(|index| plain[index].spaced);
        let shapes = if spaced { shapes_if(true) } else { plain };
        let table = &shapes[header(&shapes).unwrap_or(0)..];
        let merit = table.first().map(|header| {
            let alike = table.iter().filter(|row| row.width == header.width).count();
            let lead = alike as isize - (table.len() - alike) as isize;
            (header.has_keys, header.width > 1, lead, Reverse(header.line), header.width)
        });
        let header_line = table.first().map_or(1 + u64::from(declared.is_some()), |header| header.line);
        (merit, Layout { dialect: Dialect { separator, spaced }, header_line })
    });
    candidates.min_by_key(|(merit, _)| Reverse(*merit)).expect("there is a separator").1
}

fn shapes(start: &[u8], dialect: Dialect, keys: &[String], declared: bool) -> Vec<Shape> {
    let (mut source, mut row, mut shapes) = (Source::new(Box::new(start)), Row::default(), Vec::new());
    let mut last_line = 0;
    while shapes.len() < PREVIEW_LINES && row.read(&mut source, dialect) == Ok(true) {
        let cells = row.cells().unwrap_or_default();
        let filled = cells.iter().filter(|cell| !cell.is_blank()).count();
        if filled == 0 || (declared && row.line == 1) {
            continue;
        }
        shapes.push(Shape {
            line: row.line,
            width: cells.len(),
            filled,
            has_keys: !keys.is_empty() && keys.iter().all(|key| cells.iter().any(|c| is_named(c.text, key))),
            spaced: cells.len() > 1 && cells[1..].iter().all(|cell| !cell.quoted && cell.text.starts_with(' ')),
            after_gap: row.line > last_line + 1,
        });
        last_line = source.line();
    }
    shapes
}

/// The row that names the key is the header. Failing that, what stands above the header must be plainly no table:
/// single cells, or narrower rows and then a gap.
fn header(shapes: &[Shape]) -> Option<usize> {
    let is_below_title = |index: usize| {
        let (above, row) = (&shapes[..index], &shapes[index]);
        let widest = above.iter().map(|row| row.filled).max().unwrap_or(0);
        let names_every_column = shapes[index..].iter().all(|below| below.filled <= row.filled);
        // A header with a gap below it, and a row with a cell too many, must not pass for a title and a header.
        let fits_the_rows = shapes.get(index + 1).is_some_and(|next| next.width == row.width);
        row.filled > widest && names_every_column && fits_the_rows && (widest <= 1 || row.after_gap)
    };
    let with_keys = shapes.iter().position(|row| row.has_keys);
    with_keys.or_else(|| (0..shapes.len()).find(|&index| is_below_title(index))).or(shapes.first().map(|_| 0))
}
