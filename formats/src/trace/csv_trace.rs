//! A CSV trace. Its header names the columns, which may come in any order.

use std::borrow::Cow;

use csv::StringRecord;

use super::error::{LineError, TraceError};
use super::model::Trace;
use super::records::{self, Body};
use super::row::Row;
use crate::text::{is_digits, quoted};

pub(super) const COLUMNS: [&str; 7] = ["submit_s", "user", "nodes", "gpus", "cpus", "requested_s", "actual_s"];

pub(super) fn read(body: Body, trace: &mut Trace) -> Result<(), TraceError> {
    let mut records = records::read(body);
    let Some((line, first)) = records.next().transpose()? else { return Ok(()) };
    let header = Header::read(&first, trace).map_err(|cause| cause.at(line))?;
    for record in records {
        let (line, record) = record?;
        let mut values = header.positions.map(|position| Cow::from(position.map_or("", |position| &record[position])));
        if body.separator == b';' {
            let numbers = COLUMNS.into_iter().zip(&mut values).filter(|(column, _)| *column != "user");
            for (column, value) in numbers {
                *value = with_decimal_point(column, value).map_err(|cause| cause.at(line))?.into();
            }
        }
        Row::new(COLUMNS, &values).add_to(trace, line)?;
    }
    Ok(())
}

/// Spreadsheets separate with semicolons where the decimal mark is a comma, and there a point may mark thousands.
fn with_decimal_point(column: &'static str, number: &str) -> Result<String, LineError> {
    let Some((before, after)) = number.split_once('.') else { return Ok(number.replacen(',', ".", 1)) };
    let may_be_thousands = before.len() <= 3 && !before.starts_with('0') && after.len() == 3 && is_digits(after);
    if may_be_thousands {
        return Err(LineError::AmbiguousPoint { column, text: number.to_owned() });
    }
    Ok(number.to_owned())
}

struct Header {
    /// Where each of [`COLUMNS`] is.
    positions: [Option<usize>; COLUMNS.len()],
}

impl Header {
    fn read(record: &StringRecord, trace: &mut Trace) -> Result<Self, LineError> {
        let mut positions = [None; COLUMNS.len()];
        for (position, name) in record.iter().enumerate() {
            match COLUMNS.iter().position(|known| known.eq_ignore_ascii_case(name)) {
                Some(known) if positions[known].is_some() => {
                    return Err(LineError::DuplicateColumn { name: name.to_owned() });
                }
                Some(known) => positions[known] = Some(position),
                None if name.is_empty() => {}
                None => trace.ignored_columns.push(quoted(name)),
            }
        }
        let [submit, _, nodes, gpus, cpus, _, actual] = positions;
        let needed = [("submit_s", submit), ("actual_s", actual), ("nodes, gpus or cpus", nodes.or(gpus).or(cpus))];
        match needed.into_iter().find(|(_, position)| position.is_none()) {
            None => Ok(Self { positions }),
            Some((missing, _)) => Err(LineError::MissingCsvColumn {
                header: Vec::from_iter(record).join(","),
                missing,
                example: COLUMNS.join(","),
            }),
        }
    }
}
