//! Helpers for text that is stored or shown.

/// At most `bytes` of it, ending with a whole character.
pub fn cut(mut text: String, bytes: usize) -> String {
    text.truncate((0..=text.len().min(bytes)).rfind(|&end| text.is_char_boundary(end)).unwrap_or(0));
    text
}
