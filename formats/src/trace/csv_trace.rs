//! A CSV trace. Its header names the columns, which may come in any order.

use std::borrow::Cow;

use csv::StringRecord;

use super::{Body, Row, Trace, TraceError, at, records};
use crate::text::{is_digits, quoted};

pub(super) const COLUMNS: [&str; 7] = ["submit_s", "user", "nodes", "gpus", "cpus", "requested_s", "actual_s"];

pub(super) fn read(body: Body, trace: &mut Trace) -> Result<(), TraceError> {
    let mut records = records::read(body);
    let Some((line, first)) = records.next().transpose()? else { return Ok(()) };
    let header = Header::read(&first, trace).map_err(|cause| at(line, cause))?;
    for record in records {
        let (line, record) = record?;
        let mut values = header.positions.map(|at| Cow::from(at.map_or("", |at| &record[at])));
        for (name, value) in
            COLUMNS.iter().zip(&mut values).filter(|(name, _)| body.separator == b';' && **name != "user")
        {
            *value = with_decimal_point(name, value).map_err(|cause| at(line, cause))?.into();
        }
        trace.add(line, Row::of(COLUMNS, &values))?;
    }
    Ok(())
}

/// Spreadsheets separate with semicolons where the decimal mark is a comma, and there a point may mark thousands.
fn with_decimal_point(name: &str, number: &str) -> Result<String, String> {
    match number.split_once('.') {
        Some((first, last)) if first.len() <= 3 && !first.starts_with('0') && last.len() == 3 && is_digits(last) => {
            Err(format!(
                "{name} is {}, which may be a fraction or thousands; write a decimal comma, or no mark",
                quoted(number)
            ))
        }
        Some(_) => Ok(number.to_owned()),
        None => Ok(number.replacen(',', ".", 1)),
    }
}

struct Header {
    /// Where each of [`COLUMNS`] is.
    positions: [Option<usize>; COLUMNS.len()],
}

impl Header {
    fn read(record: &StringRecord, trace: &mut Trace) -> Result<Self, String> {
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
            None => Ok(Self { positions }),
            Some((missing, _)) => Err(format!(
                "the header {} has no column {missing}; a CSV trace begins with a line such as {}",
                quoted(&Vec::from_iter(record).join(",")),
                COLUMNS.join(",")
            )),
        }
    }
}
