//! Which format a trace is in, and where its comments and titles end.

use super::{TraceError, at, csv_trace, records, sacct, swf};

/// How many lines may come before the header, besides comments.
const MAX_TITLE_LINES: usize = 100;

#[derive(Clone, Copy)]
pub(super) enum Format {
    Table,
    Sacct,
    Swf,
}

/// A trace from its header on, or in the Standard Workload Format from its first job.
#[derive(Clone, Copy)]
pub(super) struct Body<'a> {
    pub format: Format,
    pub above: &'a str,
    pub text: &'a str,
    pub separator: u8,
}

impl<'a> Body<'a> {
    pub(super) fn find(text: &'a str) -> Result<Self, TraceError> {
        let lines = text.split_inclusive(['\r', '\n']).scan(0, |next, line| {
            let start = std::mem::replace(next, *next + line.len());
            Some((start, line.trim()))
        });
        let is_comment = |line: &str| line.starts_with('#') || line.starts_with(';') && format_of(line).is_none();
        let lines = lines.filter(|(_, line)| line.contains(char::is_alphanumeric) && !is_comment(line));
        let lines = Vec::from_iter(lines.take(MAX_TITLE_LINES + 1));
        let body = |(start, line): (usize, &str), format| {
            let (above, text) = text.split_at(start);
            Self { format, above, text, separator: records::separator(line) }
        };
        for &(start, line) in &lines {
            match format_of(line) {
                Some(format) => return Ok(body((start, line), format)),
                // To pass over it would lose a job.
                None if looks_like_a_job(line) => break,
                None => {}
            }
        }
        // The reader of the likeliest format says what is wrong.
        let (start, line) = *lines.first().ok_or(TraceError::Empty)?;
        let first = body((start, line), Format::Table);
        match first.separator {
            _ if looks_like_a_job(line) && line.contains([',', '|', ';']) => {
                Err(at(first.lines_above() + 1, "a CSV trace begins with its header, and so does one from sacct"))
            }
            _ if looks_like_a_job(line) => Ok(Self { format: Format::Swf, ..first }),
            b'|' => Ok(Self { format: Format::Sacct, ..first }),
            _ if line.to_ascii_lowercase().contains("elapsed") => Ok(Self { format: Format::Sacct, ..first }),
            _ => Ok(first),
        }
    }

    pub(super) fn lines_above(&self) -> u64 {
        self.above.matches('\n').count() as u64
    }
}

/// If the line is a header, or a job in the Standard Workload Format.
fn format_of(line: &str) -> Option<Format> {
    let names = line.split(char::from(records::separator(line))).map(|name| name.trim().trim_matches('"'));
    // A title may mention one column, or list them after other words.
    let is_header = |columns: &[&str], keys: &[&str]| {
        let count =
            |known: &[&str]| names.clone().filter(|it| known.iter().any(|k| k.eq_ignore_ascii_case(it))).count();
        count(keys) > 0 && count(columns) > 1
    };
    let formats = [
        (Format::Table, is_header(&csv_trace::COLUMNS, &["submit_s"])),
        (Format::Sacct, is_header(&sacct::COLUMNS.concat(), sacct::ID)),
        (Format::Swf, swf::is_job(line)),
    ];
    formats.into_iter().find(|(_, is_so)| *is_so).map(|(format, _)| format)
}

/// A job has a time, a length and a size at least. A title may have as many numbers, but among words.
fn looks_like_a_job(line: &str) -> bool {
    let is_number = |field: &&str| field.trim_start_matches([' ', '"', '-']).starts_with(|c: char| c.is_ascii_digit());
    line.split(char::from(records::separator(line))).filter(is_number).count() >= 3
        || line.split_whitespace().count() >= 3 && line.split_whitespace().all(|field| is_number(&field))
        || line.split_whitespace().filter(is_number).count() >= 10
}
