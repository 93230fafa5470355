//! Lines of separated fields under a header, as CSV and sacct have them.

use csv::{Position, ReaderBuilder, StringRecord, Trim};

use super::{Body, TraceError, at};
use crate::text::one_line;

const MAX_COLUMNS: usize = 1000;

/// Whichever the header has most of.
pub(super) fn separator(header: &str) -> u8 {
    let count = |separator: &u8| header.bytes().filter(|byte| byte == separator).count();
    [b'|', b'\t', b';', b','].into_iter().max_by_key(count).unwrap_or(b',')
}

/// The header and then each record, with its line. All are of one width, and none is blank.
pub(super) fn read(body: Body) -> impl Iterator<Item = Result<(u64, StringRecord), TraceError>> {
    let (Body { text, separator, .. }, above) = (body, body.lines_above());
    let mut builder = ReaderBuilder::new();
    // sacct quotes nothing, so there a quote is part of a job's name, unless a spreadsheet has quoted the header too.
    let has_quotes = separator != b'|' || text.trim_start().starts_with('"');
    builder.has_headers(false).flexible(true).trim(Trim::All).delimiter(separator).quoting(has_quotes);
    let line = move |position: Option<&Position>| above + position.map_or(1, |position| line_of(text, position));
    let mut header: Option<StringRecord> = None;
    builder.from_reader(text.as_bytes()).into_records().filter_map(move |record| {
        let record = match record {
            Ok(record) => record,
            Err(error) => return Some(Err(at(line(error.position()), one_line(&error.to_string())))),
        };
        if record.iter().all(str::is_empty) || header.as_ref().is_some_and(|header| is_no_job(&record, header)) {
            return None;
        }
        let (line, found) = (line(record.position()), record.len());
        let repeats = |header: &StringRecord| {
            header.iter().take(3).filter(|name| !name.is_empty() && record.iter().any(|it| it == *name)).count()
        };
        if header.as_ref().is_some_and(|header| repeats(header) > 1) {
            return Some(Err(at(
                line,
                "this header differs from the first; files that are joined need the same columns",
            )));
        }
        Some(match header.get_or_insert_with(|| record.clone()).len() {
            width if width > MAX_COLUMNS => Err(at(line, format!("the header has more than {MAX_COLUMNS} columns"))),
            width if width != found => {
                let advice = if separator == b'|' { "; leave out columns of free text, such as JobName" } else { "" };
                Err(at(line, format!("the header has {width} columns, and this line has {found}{advice}")))
            }
            _ => Ok((line, record)),
        })
    })
}

/// Files that were joined repeat the header, and whatever comments and byte-order mark came before it.
fn is_no_job(record: &StringRecord, header: &StringRecord) -> bool {
    fn bare(name: &str) -> &str {
        name.trim_matches(|c: char| !c.is_ascii_graphic() || c == '"')
    }
    let is_whole = record.len() == header.len();
    match bare(&record[0]).starts_with('#') {
        true => !is_whole || record.iter().skip(1).all(str::is_empty),
        false => is_whole && record.iter().zip(header).all(|(own, name)| bare(own).eq_ignore_ascii_case(name)),
    }
}

/// A record's position is where the one before it ended, so before any line ends that the reader passed over.
fn line_of(text: &str, position: &Position) -> u64 {
    let passed = text.as_bytes()[position.byte() as usize..].iter().take_while(|byte| b"\r\n".contains(byte));
    position.line() + passed.filter(|&&byte| byte == b'\n').count() as u64
}
