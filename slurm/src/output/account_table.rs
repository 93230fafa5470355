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
    to_right: bool,
}

impl ColumnHeader {
    /// `default_width` applies unless the column gives a width. A negative one aligns to the left.
    pub fn new(column: &Column, name: &'static str, default_width: i8) -> Self {
        match column.width {
            Width::Fixed(width) => Self { name, width, to_right: column.align_right },
            Width::Natural | Width::Widest => {
                Self { name, width: default_width.unsigned_abs().into(), to_right: default_width > 0 }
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

    pub fn text(&self, heads: &[ColumnHeader], rows: impl Iterator<Item = Vec<String>>) -> String {
        let padded = |(cell, head): (String, &ColumnHeader)| {
            if cell.chars().count() > head.width {
                pad_or_cut(&cell, head.width - 1, false) + "+ "
            } else {
                pad_or_cut(&cell, head.width, head.to_right) + " "
            }
        };
        let marks = self.escaped_characters();
        let line = |cells: Vec<String>| {
            let cells = cells.iter().zip(heads);
            let cells =
                cells.map(|(cell, head)| escape_field(cell, if FREE_TEXT.contains(&head.name) { &marks } else { "" }));
            match &self.delimiters {
                Some((between, last)) => joined(cells, between) + last + "\n",
                None => joined(cells.zip(heads).map(padded), "") + "\n",
            }
        };
        let (names, rule) = match self.delimiters {
            Some(_) => (heads.iter().map(|head| head.name.into()).collect(), None),
            None => (
                heads.iter().map(|head| pad_or_cut(head.name, head.width, head.to_right)).collect(),
                Some(heads.iter().map(|head| "-".repeat(head.width)).collect()),
            ),
        };
        [names].into_iter().chain(rule).filter(|_| self.has_header).chain(rows).map(line).collect()
    }
}
