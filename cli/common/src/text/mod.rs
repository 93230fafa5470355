//! Small helpers that turn values into text which is safe to print.

mod escape;
pub mod time;
mod values;

pub use self::escape::{escape, escape_field, escape_json};
pub use self::values::{enum_name, joined, json_line, non_empty, or_empty, ranges, shell_quote};
