//! A CSV trace. Its header names the columns, which may come in any order.

use csv::{ReaderBuilder, StringRecord, Trim};

use super::{Cell, Row, Trace, TraceError, at};
use crate::text::{one_line, quoted};

const COLUMNS: [&str; 7] = ["submit_s", "user", "nodes", "gpus", "cpus", "requested_s", "actual_s"];
const MOST_COLUMNS: usize = 1000;

pub(super) fn read(text: &str, trace: &mut Trace) -> Result<(), TraceError> {
    let reader = ReaderBuilder::new().has_headers(false).flexible(true).trim(Trim::All).from_reader(text.as_bytes());
    let mut header = None;
    for record in reader.into_records() {
        let line = |position: Option<&csv::Position>| position.map_or(1, |position| line_of(text, position));
        let record = record.map_err(|error| at(line(error.position()), one_line(&error.to_string())))?;
        let line = line(record.position());
        if record.iter().all(str::is_empty) {
            continue;
        }
        match &header {
            None => header = Some(Header::read(&record, trace).map_err(|cause| at(line, cause))?),
            Some(header) => trace.add(line, header.row(&record).map_err(|cause| at(line, cause))?)?,
        }
    }
    Ok(())
}

/// A record's position is where the one before it ended, so before any line ends that the reader passed over.
fn line_of(text: &str, position: &csv::Position) -> u64 {
    let passed = text.as_bytes()[position.byte() as usize..].iter().take_while(|byte| b"\r\n".contains(byte));
    position.line() + passed.filter(|&&byte| byte == b'\n').count() as u64
}

struct Header {
    width: usize,
    /// Where each of [`COLUMNS`] is.
    positions: [Option<usize>; COLUMNS.len()],
}

impl Header {
    fn read(record: &StringRecord, trace: &mut Trace) -> Result<Self, String> {
        if record.len() > MOST_COLUMNS {
            return Err(format!("the header has more than {MOST_COLUMNS} columns"));
        }
        let mut positions = [None; COLUMNS.len()];
        for (position, name) in record.iter().enumerate() {
            match COLUMNS.iter().position(|known| known.eq_ignore_ascii_case(name)) {
                Some(known) if positions[known].is_some() => return Err(format!("two columns are called {name}")),
                Some(known) => positions[known] = Some(position),
                None if name.is_empty() => {}
                None => trace.ignored_columns.push(quoted(name)),
            }
        }
        let [submit, _, nodes, gpus, cpus, _, actual] = positions;
        let needed = [("submit_s", submit), ("actual_s", actual), ("nodes, gpus or cpus", nodes.or(gpus).or(cpus))];
        match needed.into_iter().find(|(_, position)| position.is_none()) {
            None => Ok(Self { width: record.len(), positions }),
            Some((missing, _)) => Err(format!(
                "the header {} has no column {missing}; a CSV trace begins with a line such as {}",
                quoted(&Vec::from_iter(record).join(",")),
                COLUMNS.join(",")
            )),
        }
    }

    fn row<'a>(&self, record: &'a StringRecord) -> Result<Row<'a>, String> {
        if record.len() != self.width {
            return Err(format!("the header has {} columns, and this line has {}", self.width, record.len()));
        }
        let cell = |at: usize| Cell { name: COLUMNS[at], text: self.positions[at].map_or("", |at| &record[at]) };
        let [submit, user, nodes, gpus, cpus, requested, actual] = std::array::from_fn(cell);
        Ok(Row { submit, user, nodes, gpus, cpus, requested, actual })
    }
}
