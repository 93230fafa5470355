//! Prints the tables of `squeue` and `sinfo`, under `--format` and `--sort`.

use std::process::ExitCode;
use std::time::Duration;

use berth_cli_common::failure::{Context, Failure, Result};
use berth_cli_common::terminal;
use berth_cli_common::text::{escape_field, joined};
use berth_formats::slurm::{Column, CommandLine, Format, Width};

use super::notation;

/// The headers of the columns that hold durations, which are never cut to fit.
const NEVER_CUT: [&str; 5] = ["TIME", "TIME_LEFT", "TIME_LIMIT", "TIMELIMIT", "DEFAULTTIME"];

/// The columns that hold what a user or an operator wrote.
const FREE_TEXT: [&str; 8] = ["COMMAND", "COMMENT", "FEATURES", "NAME", "REASON", "STDERR", "STDOUT", "WORK_DIR"];

/// A column: its letter and names separated by spaces, its header, and the function that gives its value.
pub type Field<T> = (&'static str, &'static str, fn(&T) -> String);

pub fn find<T>(fields: &'static [Field<T>], key: &str) -> Option<&'static Field<T>> {
    fields.iter().find(|(keys, ..)| has_key(keys, key))
}

/// Whether `key` is one of `keys`. Case matters for a letter, but not for a name.
pub fn has_key(keys: &str, key: &str) -> bool {
    keys.split(' ').any(|known| known == key || key.len() > 1 && known.eq_ignore_ascii_case(key))
}

pub struct Listing<T: 'static> {
    pub format: Format,
    fields: Vec<Option<&'static Field<T>>>,
    has_header: bool,
}

impl<T> Listing<T> {
    /// The format is `default_format` unless `-o` or `-O` gives one. As in Slurm, an unknown field is reported and left
    /// blank.
    pub fn new(options: &mut CommandLine, fields: &'static [Field<T>], default_format: &str) -> Result<Self> {
        let format = match (options.take_value("format"), options.take_value("Format")) {
            (Some(all), _) if all.eq_ignore_ascii_case("%all") => {
                let keys = fields.iter().filter_map(|(keys, ..)| keys.split(' ').find(|key| key.len() == 1));
                Format::parse_letters(&joined(keys.map(|letter| format!("%{letter}")), "|")).malformed("--format")?
            }
            (None, Some(names)) => Format::parse_names(&names).malformed("--Format")?,
            (letters, _) => {
                Format::parse_letters(letters.as_deref().unwrap_or(default_format)).malformed("--format")?
            }
        };
        let field = |column: &Column| {
            find(fields, &column.field).or_else(|| {
                terminal::note(format_args!("error: Invalid format specification: {}", column.field));
                None
            })
        };
        Ok(Self {
            fields: format.columns.iter().map(field).collect(),
            format,
            has_header: !options.take_switch("noheader"),
        })
    }

    pub fn text(&self, rows: &[T]) -> String {
        let headers = Vec::from_iter((0..self.fields.len()).map(|at| self.header(at)));
        let separators = Vec::from_iter((0..self.fields.len()).map(|at| self.separators(at)));
        let mut lines: Vec<Vec<String>> = Vec::new();
        if self.has_header {
            lines.push(headers.iter().map(|&header| header.to_owned()).collect());
        }
        for row in rows {
            let cell = |(field, separators): (&Option<&Field<T>>, &String)| match field {
                Some((.., value)) => escape_field(&value(row), separators),
                None => String::new(),
            };
            lines.push(self.fields.iter().zip(&separators).map(cell).collect());
        }
        let width = |(at, column): (usize, &Column)| match column.width {
            Width::Natural => None,
            Width::Fixed(width) => Some(width),
            Width::Widest => lines.iter().map(|line| line[at].chars().count()).chain(["PARTITION".len()]).max(),
        };
        let widths: Vec<Option<usize>> = Vec::from_iter(self.format.columns.iter().enumerate().map(width));
        let mut text = String::new();
        for (number, line) in lines.iter().enumerate() {
            let is_header = number == 0 && self.has_header;
            text += &self.format.prefix;
            for (at, (cell, column)) in line.iter().zip(&self.format.columns).enumerate() {
                let is_never_cut = !is_header && NEVER_CUT.contains(&headers[at]);
                match widths[at] {
                    None => text += cell,
                    Some(width) if is_never_cut => text += &pad_or_cut(cell, width.max(cell.len()), column.align_right),
                    Some(width) => text += &pad_or_cut(cell, width, column.align_right),
                }
                text += &column.suffix;
            }
            text.push('\n');
        }
        text
    }

    /// The header of the column at this position. It is empty for an unknown field.
    fn header(&self, at: usize) -> &'static str {
        self.fields[at].map_or("", |(_, header, _)| header)
    }

    /// The characters at which a program may split the line, and which must therefore be escaped in this column.
    fn separators(&self, at: usize) -> String {
        if !FREE_TEXT.contains(&self.header(at)) {
            return String::new();
        }
        let Some((_, all_but_last)) = self.format.columns.split_last() else { return String::new() };
        // The characters of a path are not separators, since a format such as `%Z/%j-%i.out` builds one. A space is not
        // a separator in a column that has a width, or in the last column.
        let is_split_at_space = all_but_last.get(at).is_some_and(|column| {
            column.width == Width::Natural && column.suffix.trim().is_empty() && column.suffix.contains(' ')
        });
        let between_columns = all_but_last.iter().flat_map(|column| column.suffix.chars());
        between_columns
            .filter(|&c| !c.is_alphanumeric() && !"/._- ".contains(c))
            .chain(is_split_at_space.then_some(' '))
            .collect()
    }

    pub fn dateline(&self, is_wanted: bool) -> String {
        if is_wanted && self.has_header { notation::dateline() } else { String::new() }
    }
}

pub fn pad_or_cut(text: &str, width: usize, align_right: bool) -> String {
    if align_right { format!("{text:>width$.width$}") } else { format!("{text:<width$.width$}") }
}

/// The order that `--sort` gives, such as `P,-t`. Rows that compare equal keep their order.
pub struct SortOrder<T: 'static>(Vec<(&'static Field<T>, bool)>);

impl<T> SortOrder<T> {
    pub fn new(options: &mut CommandLine, fields: &'static [Field<T>], default_format: &str) -> Result<Self> {
        let key = |key: &str| {
            let field = find(fields, key.trim_start_matches(['+', '-', '#']));
            let field = field.ok_or_else(|| Failure::usage(format_args!("Invalid sort specification: {key}")))?;
            Ok((field, key.starts_with('-')))
        };
        let keys = options.take_value("sort").unwrap_or_else(|| default_format.into());
        keys.split(',').filter(|key| !key.is_empty()).map(key).collect::<Result<_>>().map(Self)
    }

    pub fn sort(&self, rows: &mut [T]) {
        for ((.., value), is_descending) in self.0.iter().rev() {
            if *is_descending {
                rows.sort_by_cached_key(|row| std::cmp::Reverse(natural_key(&value(row))))
            } else {
                rows.sort_by_cached_key(|row| natural_key(&value(row)))
            }
        }
    }
}

/// A sort key that puts `n9` before `n10`, and `59:59` before `1:00:00`.
pub fn natural_key(text: &str) -> (usize, Vec<(Option<u64>, String)>) {
    let is_duration = text.bytes().all(|byte| byte.is_ascii_digit() || b":-".contains(&byte));
    let runs = text.as_bytes().chunk_by(|one, other| one.is_ascii_digit() == other.is_ascii_digit());
    let runs = Vec::from_iter(runs.map(String::from_utf8_lossy).map(|run| (run.parse().ok(), run.into_owned())));
    (if is_duration { runs.len() } else { 1 }, runs)
}

pub fn interval(options: &mut CommandLine) -> Result<Option<Duration>> {
    let seconds = options.take_value("iterate").map(|text| text.parse::<std::num::NonZeroU32>()).transpose();
    Ok(seconds.malformed("--iterate")?.map(|seconds| Duration::from_secs(seconds.get().into())))
}

/// Prints the report once, or at each interval until the output is closed.
pub async fn print(interval: Option<Duration>, report: impl AsyncFn() -> Result<String>) -> Result<ExitCode> {
    let Some(interval) = interval else { return terminal::print_text(&report().await?) };
    loop {
        terminal::write(std::io::stdout(), (report().await? + "\n").as_bytes())?;
        tokio::time::sleep(interval).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_and_lengths_of_time_sort_by_value() {
        for ascending in [["n9", "n10", "o1"], ["9:00", "59:59", "1:00:00"], ["9", "9_2", "10"]] {
            assert!(ascending.is_sorted_by_key(|text| natural_key(text)), "{ascending:?}");
        }
    }
}
