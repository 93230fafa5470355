//! Lines of separated fields under a header, as CSV and sacct have them.

use csv::{Position, ReaderBuilder, StringRecord, Trim};

use super::error::{LineError, TraceError};

const MAX_COLUMNS: usize = 1000;

/// A trace from its header on, or in the Standard Workload Format from its first job on.
#[derive(Clone, Copy)]
pub(super) struct Body<'a> {
    /// The titles and comments that come before `text`.
    pub above: &'a str,
    pub text: &'a str,
    pub separator: u8,
}

impl Body<'_> {
    pub fn lines_above(&self) -> u64 {
        self.above.matches('\n').count() as u64
    }
}

/// The separator that the header has most of.
pub(super) fn separator(header: &str) -> u8 {
    let count = |separator: &u8| header.bytes().filter(|byte| byte == separator).count();
    [b'|', b'\t', b';', b','].into_iter().max_by_key(count).unwrap_or(b',')
}

/// The header and then each record, with its line. All have the same number of fields, and none is blank.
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
            Err(error) => {
                return Some(Err(LineError::Syntax { message: error.to_string() }.at(line(error.position()))));
            }
        };
        let is_blank = record.iter().all(str::is_empty);
        if is_blank || header.as_ref().is_some_and(|header| is_comment_or_header(&record, header)) {
            return None;
        }
        let line = line(record.position());
        if header.as_ref().is_some_and(|header| is_another_header(&record, header)) {
            return Some(Err(LineError::DifferentHeader.at(line)));
        }
        let expected = header.get_or_insert_with(|| record.clone()).len();
        Some(match check_field_count(expected, record.len(), separator) {
            Ok(()) => Ok((line, record)),
            Err(cause) => Err(cause.at(line)),
        })
    })
}

fn check_field_count(expected: usize, found: usize, separator: u8) -> Result<(), LineError> {
    if expected > MAX_COLUMNS {
        Err(LineError::TooManyColumns { max: MAX_COLUMNS })
    } else if found == expected {
        Ok(())
    } else if separator == b'|' {
        Err(LineError::WrongSacctFieldCount { expected, found })
    } else {
        Err(LineError::WrongFieldCount { expected, found })
    }
}

/// A record that has two of the header's first three names among its fields is taken for a header.
fn is_another_header(record: &StringRecord, header: &StringRecord) -> bool {
    let is_in_record = |name: &&str| !name.is_empty() && record.iter().any(|field| field == *name);
    header.iter().take(3).filter(is_in_record).count() > 1
}

/// Files that were joined repeat the header, and whatever comments and byte-order mark came before it.
fn is_comment_or_header(record: &StringRecord, header: &StringRecord) -> bool {
    fn bare(name: &str) -> &str {
        name.trim_matches(|c: char| !c.is_ascii_graphic() || c == '"')
    }
    let has_all_fields = record.len() == header.len();
    match bare(&record[0]).starts_with('#') {
        true => !has_all_fields || record.iter().skip(1).all(str::is_empty),
        false => has_all_fields && record.iter().zip(header).all(|(own, name)| bare(own).eq_ignore_ascii_case(name)),
    }
}

/// A record's position is where the one before it ended, so the line ends that the reader skipped must be added.
fn line_of(text: &str, position: &Position) -> u64 {
    let skipped = text.as_bytes()[position.byte() as usize..].iter().take_while(|byte| b"\r\n".contains(byte));
    position.line() + skipped.filter(|&&byte| byte == b'\n').count() as u64
}
