//! Helpers for text that is stored or shown.

/// At most `bytes` of it, ending with a whole character.
pub fn start_of(text: &str, bytes: usize) -> &str {
    &text[..(0..=text.len().min(bytes)).rfind(|&end| text.is_char_boundary(end)).unwrap_or(0)]
}

pub fn cut(mut text: String, bytes: usize) -> String {
    text.truncate(start_of(&text, bytes).len());
    text
}

/// "1 event", "2 events".
pub fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
