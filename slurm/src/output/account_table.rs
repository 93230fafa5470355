//! Prints the tables of `sacct` and `sacctmgr`.

use berth_cli_common::text::{escape_field, joined};
use berth_formats::slurm::{Column, CommandLine, Width};

use super::listing::pad_or_cut;
use super::notation::or_placeholder;

/// The columns that hold what a user wrote.
const FREE_TEXT: [&str; 6] = ["Comment", "Constraints", "JobName", "StdErr", "StdOut", "WorkDir"];

/// One column's header and shape.
pub struct ColumnHeader {
    name: &'static str,
    width: usize,
    align_right: bool,
}

impl ColumnHeader {
    /// `default_width` applies unless the column gives a width. A negative one aligns to the left.
    pub fn new(column: &Column, name: &'static str, default_width: i8) -> Self {
        match column.width {
            Width::Fixed(width) => Self { name, width, align_right: column.align_right },
            Width::Natural | Width::Widest => {
                Self { name, width: default_width.unsigned_abs().into(), align_right: default_width > 0 }
            }
        }
    }
}

pub struct TableStyle {
    has_header: bool,
    /// For parsable output: the text between fields, and the text after the last one.
    delimiters: Option<(String, String)>,
}

impl TableStyle {
    pub fn read(options: &mut CommandLine) -> Self {
        let delimiter = options.take_value("delimiter").unwrap_or_else(|| "|".into());
        let delimiters = match (options.take_switch("parsable"), options.take_switch("parsable2")) {
            (_, true) => Some((delimiter, String::new())),
            (true, false) => Some((delimiter.clone(), delimiter)),
            (false, false) => None,
        };
        Self { has_header: !options.take_switch("noheader"), delimiters }
    }

    /// The characters to escape so that no field can contain the delimiter: its punctuation, or all of it if it has
    /// none.
    fn escaped_characters(&self) -> String {
        let delimiter = self.delimiters.as_ref().map_or("", |(between, _)| between);
        or_placeholder(delimiter.replace(|c: char| c.is_alphanumeric() || c == ' ', ""), delimiter)
    }

    pub fn text(&self, headers: &[ColumnHeader], rows: impl Iterator<Item = Vec<String>>) -> String {
        let padded = |(cell, header): (String, &ColumnHeader)| {
            if cell.chars().count() > header.width {
                pad_or_cut(&cell, header.width - 1, false) + "+ "
            } else {
                pad_or_cut(&cell, header.width, header.align_right) + " "
            }
        };
        let escaped = self.escaped_characters();
        let line = |cells: Vec<String>| {
            let cells = cells.iter().zip(headers);
            let cells = cells
                .map(|(cell, header)| escape_field(cell, if FREE_TEXT.contains(&header.name) { &escaped } else { "" }));
            match &self.delimiters {
                Some((between, last)) => joined(cells, between) + last + "\n",
                None => joined(cells.zip(headers).map(padded), "") + "\n",
            }
        };
        let mut lines: Vec<Vec<String>> = Vec::new();
        if self.has_header && self.delimiters.is_some() {
            lines.push(headers.iter().map(|header| header.name.into()).collect());
        } else if self.has_header {
            lines
                .push(headers.iter().map(|header| pad_or_cut(header.name, header.width, header.align_right)).collect());
            lines.push(headers.iter().map(|header| "-".repeat(header.width)).collect());
        }
        lines.into_iter().chain(rows).map(line).collect()
    }
}
