//! Results as tables for people and as JSON for programs.

pub mod allocation;
mod allocation_json;
pub mod asked;
pub mod calendar;
pub mod cluster;
mod csv;
mod escape;
pub mod fleet;
pub mod flux;
pub mod policy;
pub mod replay;
pub mod terms;
pub mod time;
pub mod trust;
pub mod usage;

use std::collections::BTreeMap;
use std::path::Path;

use comfy_table::{Table, presets};
pub use escape::{escape, escape_field, escape_json};
use serde_json::Value;

/// A command's result.
pub trait Report {
    fn json(&self) -> Value;
    /// Whole lines, with all that came from users or servers [escaped](escape).
    fn text(&self) -> String;
}

/// One value on one line, as streams of JSON have them.
pub fn json_line(json: &Value) -> String {
    escape_json(&format!("{json}\n"))
}

/// A path for a command that the user may paste.
pub fn shell_word(path: &Path) -> String {
    let text = escape(&path.to_string_lossy());
    shlex::try_quote(&text).map_or_else(|_| text.clone(), Into::into)
}

/// Columns under a header. An empty cell shows as a dash.
pub fn table<const N: usize>(header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    columns([header.map(str::to_owned)].into_iter().chain(rows))
}

/// A label and its value on each line, leaving out empty values.
pub fn facts<'a>(facts: impl IntoIterator<Item = (&'a str, String)>) -> String {
    columns(facts.into_iter().filter(|(_, value)| !value.is_empty()).map(|(label, value)| [format!("{label}:"), value]))
}

fn columns<const N: usize>(rows: impl Iterator<Item = [String; N]>) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING);
    table.add_rows(rows.map(|row| row.map(|cell| if cell.is_empty() { "-".to_owned() } else { escape(&cell) })));
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    table.trim_fmt() + "\n"
}

/// Empty text is the wire's way to say "none".
pub fn present(text: &str) -> Option<&str> {
    Some(text).filter(|text| !text.is_empty())
}

pub fn optional(value: Option<impl ToString>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

pub fn joined(items: impl IntoIterator<Item = impl ToString>, separator: &str) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(separator)
}

/// `STATE_NODE_FAIL` as `node_fail`.
pub fn word(wire_name: &str) -> String {
    wire_name.split_once('_').map_or(wire_name, |(_, word)| word).to_ascii_lowercase()
}

pub fn count(number: u64, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

pub fn memory(mib: u64) -> String {
    match mib {
        0 => "0".to_owned(),
        1..1024 => format!("{mib}M"),
        _ => format!("{}G", (mib as f64 / 102.4).round() / 10.0),
    }
}

/// GPUs by type, as `a100:1,h100:2`.
pub fn gpu_types<'a>(types: impl IntoIterator<Item = &'a str>) -> String {
    let mut counts = BTreeMap::new();
    types.into_iter().for_each(|kind| *counts.entry(kind).or_insert(0) += 1);
    joined(counts.into_iter().map(|(kind, count)| format!("{kind}:{count}")), ",")
}

/// Core indices or CPU ids, as `0-3,8`.
pub fn ranges(indices: &[u32]) -> String {
    berth_formats::idset::format(indices.iter().copied())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_table_has_one_aligned_line_for_each_row() {
        let rows = [["1", "two\nlines", "x"], ["22", "", "y"]].map(|row| row.map(str::to_owned));
        assert_eq!(table(["ID", "NAME", "Z"], rows), "ID  NAME        Z\n1   two\\nlines  x\n22  -           y\n");
    }

    #[test]
    fn memory_is_short() {
        assert_eq!([0, 512, 1024, 1536, 1_048_576].map(memory), ["0", "512M", "1G", "1.5G", "1024G"]);
    }
}
