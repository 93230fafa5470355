//! Formats tables, and the amounts in their cells.

use std::collections::BTreeMap;

use berth_cli_common::text::{escape, joined};
use comfy_table::{Table, presets};

/// Columns under a header. An empty cell shows as a dash.
pub fn table<const N: usize>(header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    columns([header.map(str::to_owned)].into_iter().chain(rows))
}

/// A label and its value on each line, leaving out empty values.
pub fn labelled_lines<'a>(facts: impl IntoIterator<Item = (&'a str, String)>) -> String {
    columns(facts.into_iter().filter(|(_, value)| !value.is_empty()).map(|(label, value)| [format!("{label}:"), value]))
}

fn columns<const N: usize>(rows: impl Iterator<Item = [String; N]>) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING);
    table.add_rows(rows.map(|row| row.map(|cell| if cell.is_empty() { "-".to_owned() } else { escape(&cell) })));
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    table.trim_fmt() + "\n"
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
    for kind in types {
        *counts.entry(kind).or_insert(0) += 1;
    }
    joined(counts.into_iter().map(|(kind, count)| format!("{kind}:{count}")), ",")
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
