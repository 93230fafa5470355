//! Lines of separated fields under a header, as CSV and sacct have them.

use csv::{Position, ReaderBuilder, StringRecord, Trim};

use super::{TraceError, at};
use crate::text::one_line;

const MOST_COLUMNS: usize = 1000;

/// Whichever the header has most of.
pub(super) fn separator(header: &str) -> u8 {
    let count = |separator: &u8| header.bytes().filter(|byte| byte == separator).count();
    [b'|', b'\t', b';', b','].into_iter().max_by_key(count).unwrap_or(b',')
}

/// The header and then each record, with its line. All are of one width, and none is blank.
pub(super) fn read(text: &str, separator: u8) -> impl Iterator<Item = Result<(u64, StringRecord), TraceError>> {
    let mut builder = ReaderBuilder::new();
    // sacct quotes nothing, so there a quote is part of a job's name.
    builder.has_headers(false).flexible(true).trim(Trim::All).delimiter(separator).quoting(separator != b'|');
    let line = |position: Option<&Position>| position.map_or(1, |position| line_of(text, position));
    let mut header: Option<StringRecord> = None;
    builder.from_reader(text.as_bytes()).into_records().filter_map(move |record| {
        let record = match record {
            Ok(record) => record,
            Err(error) => return Some(Err(at(line(error.position()), one_line(&error.to_string())))),
        };
        // Files that were joined repeat the header.
        if record.iter().all(str::is_empty) || header.as_ref() == Some(&record) {
            return None;
        }
        let (line, found) = (line(record.position()), record.len());
        Some(match header.get_or_insert_with(|| record.clone()).len() {
            width if width > MOST_COLUMNS => Err(at(line, format!("the header has more than {MOST_COLUMNS} columns"))),
            width if width != found => {
                let advice = if separator == b'|' { "; leave out columns of free text, such as JobName" } else { "" };
                Err(at(line, format!("the header has {width} columns, and this line has {found}{advice}")))
            }
            _ => Ok((line, record)),
        })
    })
}

/// A record's position is where the one before it ended, so before any line ends that the reader passed over.
fn line_of(text: &str, position: &Position) -> u64 {
    let passed = text.as_bytes()[position.byte() as usize..].iter().take_while(|byte| b"\r\n".contains(byte));
    position.line() + passed.filter(|&&byte| byte == b'\n').count() as u64
}
