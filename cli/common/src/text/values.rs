//! Formats optional values, lists, enum names and paths.

use std::path::Path;

use serde_json::Value;

use super::escape::{escape, escape_json};

/// Formats one JSON value as one line, for a stream of JSON lines.
pub fn json_line(json: &Value) -> String {
    escape_json(&format!("{json}\n"))
}

/// Quotes a path, for a command that the user may paste into a shell.
pub fn shell_quote(path: &Path) -> String {
    let text = escape(&path.to_string_lossy());
    shlex::try_quote(&text).map_or_else(|_| text.clone(), Into::into)
}

/// The API uses an empty string for "none". This turns that into `None`.
pub fn non_empty(text: &str) -> Option<&str> {
    Some(text).filter(|text| !text.is_empty())
}

/// The value as text, or an empty string if there is none.
pub fn or_empty(value: Option<impl ToString>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

pub fn joined(items: impl IntoIterator<Item = impl ToString>, separator: &str) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(separator)
}

/// Turns the API's name for an enum value into the user's, such as `STATE_NODE_FAIL` into `node_fail`.
pub fn enum_name(wire_name: &str) -> String {
    wire_name.split_once('_').map_or(wire_name, |(_, word)| word).to_ascii_lowercase()
}

/// Core indices or CPU ids, as `0-3,8`.
pub fn ranges(indices: &[u32]) -> String {
    berth_formats::idset::format(indices.iter().copied())
}
