//! Finds which format a trace is in, and where its comments and titles end.

use super::error::{LineError, TraceError};
use super::records::{self, Body};
use super::{csv_trace, sacct, swf};

/// How many lines may come before the header, besides comments.
const MAX_TITLE_LINES: usize = 100;

#[derive(Clone, Copy)]
pub(super) enum Format {
    Csv,
    Sacct,
    Swf,
}

pub(super) fn find_body(text: &str) -> Result<(Format, Body<'_>), TraceError> {
    let lines = first_lines(text);
    let body_from = |offset: usize, line: &str| {
        let (above, text) = text.split_at(offset);
        Body { above, text, separator: records::separator(line) }
    };
    for &(offset, line) in &lines {
        match format_of(line) {
            Some(format) => return Ok((format, body_from(offset, line))),
            // Skipping this line as a title would lose a job.
            None if looks_like_a_job(line) => break,
            None => {}
        }
    }
    // No format fits. Choose the likeliest, so that its reader can say what is wrong.
    let (offset, line) = *lines.first().ok_or(TraceError::Empty)?;
    let body = body_from(offset, line);
    let format = if looks_like_a_job(line) {
        if line.contains([',', '|', ';']) {
            return Err(LineError::NoHeader.at(body.lines_above() + 1));
        }
        Format::Swf
    } else if body.separator == b'|' || line.to_ascii_lowercase().contains("elapsed") {
        Format::Sacct
    } else {
        Format::Csv
    };
    Ok((format, body))
}

/// The lines that could be the header, each with its offset in the text. Comments and blank lines are left out.
fn first_lines(text: &str) -> Vec<(usize, &str)> {
    let lines = text.split_inclusive(['\r', '\n']).scan(0, |next, line| {
        let offset = std::mem::replace(next, *next + line.len());
        Some((offset, line.trim()))
    });
    let is_comment = |line: &str| line.starts_with('#') || (line.starts_with(';') && format_of(line).is_none());
    let candidates = lines.filter(|(_, line)| line.contains(char::is_alphanumeric) && !is_comment(line));
    candidates.take(MAX_TITLE_LINES + 1).collect()
}

/// `None` unless the line is a header, or a job in the Standard Workload Format.
fn format_of(line: &str) -> Option<Format> {
    let names = line.split(char::from(records::separator(line))).map(|name| name.trim().trim_matches('"'));
    let count = |columns: &[&str]| {
        names.clone().filter(|name| columns.iter().any(|column| column.eq_ignore_ascii_case(name))).count()
    };
    // A title may mention a column, so a header needs its format's key column and at least one other.
    let is_header = |columns: &[&str], keys: &[&str]| count(keys) > 0 && count(columns) > 1;
    let formats = [
        (Format::Csv, is_header(&csv_trace::COLUMNS, &["submit_s"])),
        (Format::Sacct, is_header(&sacct::COLUMNS.concat(), sacct::ID)),
        (Format::Swf, swf::is_job(line)),
    ];
    formats.into_iter().find(|(_, fits)| *fits).map(|(format, _)| format)
}

/// A job has at least a time, a length and a size. A title may have three numbers too, but it has them among words.
fn looks_like_a_job(line: &str) -> bool {
    let is_number = |field: &&str| field.trim_start_matches([' ', '"', '-']).starts_with(|c: char| c.is_ascii_digit());
    let separated_numbers = line.split(char::from(records::separator(line))).filter(is_number).count();
    let words = line.split_whitespace().count();
    let numeric_words = line.split_whitespace().filter(is_number).count();
    separated_numbers >= 3 || (words >= 3 && numeric_words == words) || numeric_words >= 10
}
