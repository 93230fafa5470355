//! What `sacct --parsable2` prints: a header, and a line for each job and each step, with `|` between the fields.

use std::collections::BTreeSet;

use berth_ledger::Span;
use csv::StringRecord;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;

use super::error::{LineError, TraceError};
use super::model::Trace;
use super::records::{self, Body};
use super::row::{Cell, Row};
use crate::text::{is_digits, number, quoted};
use crate::time::parse_elapsed;

/// Each list has the columns that say one thing, the best first.
pub(super) const ID: &[&str] = &["JobID", "JobIDRaw"];
const USER: &[&str] = &["User", "UID"];
const SUBMIT: &[&str] = &["Eligible", "Submit"];
const START: &[&str] = &["Start"];
const STATE: &[&str] = &["State"];
const LIMIT: &[&str] = &["Timelimit", "TimelimitRaw"];
const ELAPSED: &[&str] = &["Elapsed", "ElapsedRaw"];
const TRES: &[&str] = &["AllocTRES", "ReqTRES"];
const NODES: &[&str] = &["NNodes", "AllocNodes", "ReqNodes"];
const CPUS: &[&str] = &["NCPUS", "AllocCPUS", "ReqCPUS"];
pub(super) const COLUMNS: [&[&str]; 10] = [ID, USER, SUBMIT, START, STATE, LIMIT, ELAPSED, TRES, NODES, CPUS];

pub(super) fn read(body: Body, trace: &mut Trace) -> Result<(), TraceError> {
    let mut records = records::read(body);
    let Some((line, first)) = records.next().transpose()? else { return Ok(()) };
    let header = Header::read(first, trace).map_err(|cause| cause.at(line))?;
    let mut runs = BTreeSet::new();
    for record in records {
        let (line, fields) = record?;
        let record = Record { header: &header, fields: &fields };
        let is_a_step = record.get(ID).is_some_and(|id| id.text.contains('.'));
        if is_a_step {
            continue;
        }
        let names = ["the submit time", "the user", "node", "gres/gpu", "cpu", "Timelimit", "Elapsed"];
        match record.values().map_err(|cause| cause.at(line))? {
            // A job that ran across the border between two exports is in both.
            Some(_) if record.run_key().is_some_and(|run| !runs.insert(run)) => {}
            Some(values) => Row::new(names, &values).add_to(trace, line)?,
            None => trace.skipped += 1,
        }
    }
    Ok(())
}

struct Header(StringRecord);

impl Header {
    fn read(names: StringRecord, trace: &mut Trace) -> Result<Self, LineError> {
        let header = Self(names);
        // Without the id, a step would pass for a job.
        for needed in [ID, SUBMIT, ELAPSED, &[TRES, NODES, CPUS].concat()] {
            if needed.iter().all(|name| header.position(name).is_none()) {
                return Err(LineError::MissingSacctColumn { any_of: needed.to_vec() });
            }
        }
        let known = COLUMNS.concat();
        let is_known = |name: &str| name.is_empty() || known.iter().any(|known| known.eq_ignore_ascii_case(name));
        trace.ignored_columns.extend(header.0.iter().filter(|name| !is_known(name)).map(quoted));
        Ok(header)
    }

    fn position(&self, name: &str) -> Option<usize> {
        self.0.iter().position(|column| column.eq_ignore_ascii_case(name))
    }
}

struct Record<'a> {
    header: &'a Header,
    fields: &'a StringRecord,
}

impl<'a> Record<'a> {
    /// The first of these columns that has a value.
    fn get(&self, names: &[&'static str]) -> Option<Cell<'a>> {
        let cells =
            names.iter().filter_map(|&name| Some(Cell { name, text: &self.fields[self.header.position(name)?] }));
        let no_value = ["", "Unknown", "None", "UNLIMITED", "Partition_Limit", "INVALID"];
        cells.into_iter().find(|cell| !no_value.iter().any(|word| word.eq_ignore_ascii_case(cell.text)))
    }

    /// What tells one run from another. An id alone does not: a requeue keeps it, and Slurm uses it again in time.
    fn run_key(&self) -> Option<(String, String)> {
        Some((self.get(ID)?.text.to_owned(), self.get(START).or(self.get(SUBMIT))?.text.to_owned()))
    }

    fn ran_to_its_end(&self, elapsed: Span) -> bool {
        let is_blank = |name| self.header.position(name).is_some() && self.get(&[name]).is_none();
        let state = self.get(STATE).and_then(|state| state.text.split([' ', '+']).next());
        match &*state.unwrap_or_default().to_ascii_uppercase() {
            "PENDING" | "RUNNING" | "SUSPENDED" => false,
            "CANCELLED" if elapsed == Span::ZERO => false,
            _ => !is_blank("Start") && !is_blank("AllocTRES"),
        }
    }

    /// Its values in the order and the units of a [`Row`], or `None` if the job did not run to its end.
    fn values(&self) -> Result<Option<[String; 7]>, LineError> {
        let elapsed = self.get(ELAPSED).map(|cell| length(cell, 1)).transpose()?;
        let Some(elapsed) = elapsed.filter(|&elapsed| self.ran_to_its_end(elapsed)) else { return Ok(None) };
        let limit = self.get(LIMIT).map(|cell| length(cell, 60)).transpose()?;
        let seconds = |span: Span| (span.millis() / 1000).to_string();
        let tres = self.get(TRES).map_or("", |cell| cell.text);
        let amount = |kind: &str, columns| {
            let listed = tres_amounts(tres).find(|(name, _)| *name == kind).map(|(_, amount)| amount);
            listed.or(self.get(columns).map(|cell| cell.text)).map(expand_thousands)
        };
        let typed_gpus = typed_gpus(tres)?;
        Ok(Some([
            self.get(SUBMIT).map(unix_time).transpose()?.unwrap_or_default(),
            self.get(USER).map_or("", |cell| cell.text).to_owned(),
            amount("node", NODES).unwrap_or_default(),
            // Where a site tracks both, the counts by type repeat the total.
            amount("gres/gpu", &[]).unwrap_or(typed_gpus.to_string()),
            amount("cpu", CPUS).unwrap_or_default(),
            limit.map(seconds).unwrap_or_default(),
            seconds(elapsed),
        ]))
    }
}

/// The names and amounts of a list such as `cpu=8,gres/gpu=4`.
fn tres_amounts(tres: &str) -> impl Iterator<Item = (&str, &str)> {
    tres.split(',').filter_map(|item| item.split_once('='))
}

/// The sum of the counts that name a type, such as `gres/gpu:a100=4`.
fn typed_gpus(tres: &str) -> Result<u64, LineError> {
    let mut sum = 0;
    for (_, amount) in tres_amounts(tres).filter(|(name, _)| name.starts_with("gres/gpu:")) {
        let count = expand_thousands(amount).parse::<u32>();
        sum += u64::from(count.map_err(|_| LineError::InvalidGpuCount { tres: tres.to_owned() })?);
    }
    Ok(sum)
}

/// sacct shortens 2048 to `2K`.
fn expand_thousands(text: &str) -> String {
    let thousands = text.strip_suffix(['K', 'k']).and_then(|amount| amount.parse::<f64>().ok());
    thousands.map_or_else(|| text.to_owned(), |amount| (amount * 1024.0).round().to_string())
}

/// A column such as `TimelimitRaw` has a bare number, whose unit is `unit_s` seconds.
fn length(cell: Cell, unit_s: u64) -> Result<Span, LineError> {
    let raw = number::<u64>(cell.text).map(|count| Span::from_secs(count.saturating_mul(unit_s)));
    raw.or_else(|| parse_elapsed(cell.text)).ok_or_else(|| cell.invalid("a length such as 1-02:03:04"))
}

/// sacct names no zone. UTC will do, since only the differences between times matter.
fn unix_time(cell: Cell) -> Result<String, LineError> {
    if is_digits(cell.text) {
        return Ok(cell.text.to_owned());
    }
    let local = cell.text.parse::<DateTime>().ok();
    match local.and_then(|local| TimeZone::UTC.to_ambiguous_timestamp(local).later().ok()) {
        Some(instant) => Ok(instant.as_second().to_string()),
        None => Err(cell.invalid("a time such as 2027-01-04T09:00:00; run sacct with SLURM_TIME_FORMAT=%s")),
    }
}
