//! Small helpers that turn values into text which is safe to print.

mod escape;
pub mod time;
mod values;

pub use self::escape::{escape, escape_field, escape_json};
pub use self::values::{joined, json_line, optional, present, ranges, shell_word, word};
