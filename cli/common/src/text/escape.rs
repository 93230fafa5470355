//! Escapes text that users wrote, so that it cannot control a terminal or forge a line or a field.

use unicode_properties::{GeneralCategory, UnicodeGeneralCategory};

/// Whether a terminal would treat the character as a command, or show nothing for it.
fn is_unprintable(c: char) -> bool {
    use GeneralCategory::{Format, LineSeparator, ParagraphSeparator};
    c.is_control() || !c.is_ascii() && matches!(c.general_category(), Format | LineSeparator | ParagraphSeparator)
}

/// Makes text safe for a terminal: it cannot start a line, send a command, reverse what follows or hide a part.
pub fn escape(text: &str) -> String {
    escape_field(text, "")
}

/// Like [`escape`], but also escapes `separators`, so that the text cannot end its field early.
pub fn escape_field(text: &str, separators: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for c in text.chars() {
        match c {
            _ if is_unprintable(c) => safe.extend(c.escape_default()),
            _ if separators.contains(c) => safe.extend(c.escape_unicode()),
            _ => safe.push(c),
        }
    }
    safe
}

/// Makes whole JSON texts safe for a terminal. They parse to the same values.
pub fn escape_json(json: &str) -> String {
    let mut safe = String::with_capacity(json.len());
    for c in json.chars() {
        // Characters below a space are already escaped inside JSON strings, and outside strings they are only
        // whitespace.
        if c > ' ' && is_unprintable(c) {
            safe.extend(c.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")))
        } else {
            safe.push(c)
        }
    }
    safe
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_are_escaped_and_other_text_is_kept() {
        assert_eq!(escape("a\x1b[2J\nb\u{9b}\u{202e}"), r"a\u{1b}[2J\nb\u{9b}\u{202e}");
        assert_eq!(escape("\u{200f}\u{61c}\u{200b}\u{2028}\u{e0041}"), r"\u{200f}\u{61c}\u{200b}\u{2028}\u{e0041}");
        assert_eq!(escape("café \"训练\" a\\b|"), "café \"训练\" a\\b|");
    }

    #[test]
    fn escaped_json_has_the_same_value() {
        let value = serde_json::json!({"é": "\n\\\x7f\u{9b}\u{202e}\u{e0041}"});
        let text = escape_json(&format!("{value:#}"));
        assert_eq!(text, "{\n  \"é\": \"\\n\\\\\\u007f\\u009b\\u202e\\udb40\\udc41\"\n}");
        assert_eq!(serde_json::from_str::<serde_json::Value>(&text).unwrap(), value);
    }
}
