//! What `sacct --parsable2` prints: a header, and a line for each job and each step, with `|` between the fields.

use std::collections::BTreeSet;

use berth_ledger::Span;
use csv::StringRecord;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;

use super::{Body, Cell, Row, Trace, TraceError, at, records};
use crate::text::{is_digits, number, quoted};
use crate::time::parse_elapsed;

const ADVICE: &str = "ask sacct for --format JobID,User,Submit,Start,State,Timelimit,Elapsed,AllocTRES";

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
    let header = Header::read(first, trace).map_err(|cause| at(line, cause))?;
    let mut runs = BTreeSet::new();
    for record in records {
        let (line, fields) = record?;
        let record = Record { header: &header, fields: &fields };
        let is_a_step = record.get(ID).is_some_and(|id| id.text.contains('.'));
        if is_a_step {
            continue;
        }
        let names = ["the submit time", "the user", "node", "gres/gpu", "cpu", "Timelimit", "Elapsed"];
        match record.values().map_err(|cause| at(line, cause))? {
            // A job that ran across the border between two exports is in both.
            Some(_) if record.run().is_some_and(|run| !runs.insert(run)) => {}
            Some(values) => trace.add(line, Row::of(names, &values))?,
            None => trace.skipped += 1,
        }
    }
    Ok(())
}

struct Header(StringRecord);

impl Header {
    fn read(names: StringRecord, trace: &mut Trace) -> Result<Self, String> {
        let header = Self(names);
        // Without the id, a step would pass for a job.
        for needed in [ID, SUBMIT, ELAPSED, &[TRES, NODES, CPUS].concat()] {
            if needed.iter().all(|name| header.position(name).is_none()) {
                return Err(format!("the header has no column {}; {ADVICE}", needed.join(" or ")));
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
    fn run(&self) -> Option<(String, String)> {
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

    /// In the order of a [`Row`], and in its units.
    fn values(&self) -> Result<Option<[String; 7]>, String> {
        let elapsed = self.get(ELAPSED).map(|cell| length(cell, 1)).transpose()?;
        let Some(elapsed) = elapsed.filter(|&elapsed| self.ran_to_its_end(elapsed)) else { return Ok(None) };
        let limit = self.get(LIMIT).map(|cell| length(cell, 60)).transpose()?;
        let seconds = |span: Span| (span.millis() / 1000).to_string();
        let tres = self.get(TRES).map_or("", |cell| cell.text);
        let amounts = || tres.split(',').filter_map(|item| item.split_once('='));
        let amount = |kind: &str, columns| {
            let listed = amounts().find(|(name, _)| *name == kind).map(|(_, amount)| amount);
            listed.or(self.get(columns).map(|cell| cell.text)).map(count)
        };
        // Where a site tracks both, the counts by type repeat the total.
        let by_type =
            amounts().filter(|(name, _)| name.starts_with("gres/gpu:")).map(|(_, it)| count(it).parse::<u32>());
        let by_type = by_type.map(|count| count.map(u64::from)).sum::<Result<u64, _>>();
        let by_type = by_type.map_err(|_| format!("{} has a count of GPUs that is no whole number", quoted(tres)))?;
        Ok(Some([
            self.get(SUBMIT).map(moment).transpose()?.unwrap_or_default(),
            self.get(USER).map_or("", |cell| cell.text).to_owned(),
            amount("node", NODES).unwrap_or_default(),
            amount("gres/gpu", &[]).unwrap_or(by_type.to_string()),
            amount("cpu", CPUS).unwrap_or_default(),
            limit.map(seconds).unwrap_or_default(),
            seconds(elapsed),
        ]))
    }
}

/// sacct shortens 2048 to `2K`.
fn count(text: &str) -> String {
    let thousands = text.strip_suffix(['K', 'k']).and_then(|amount| amount.parse::<f64>().ok());
    thousands.map_or_else(|| text.to_owned(), |amount| (amount * 1024.0).round().to_string())
}

/// A raw column has a bare number, of `unit_s` seconds.
fn length(cell: Cell, unit_s: u64) -> Result<Span, String> {
    let raw = number::<u64>(cell.text).map(|count| Span::from_secs(count.saturating_mul(unit_s)));
    raw.or_else(|| parse_elapsed(cell.text))
        .ok_or_else(|| format!("{} is {}, which is not a length such as 1-02:03:04", cell.name, quoted(cell.text)))
}

/// As a Unix time. sacct names no zone, and only the differences between times matter.
fn moment(cell: Cell) -> Result<String, String> {
    if is_digits(cell.text) {
        return Ok(cell.text.to_owned());
    }
    let instant =
        cell.text.parse::<DateTime>().ok().and_then(|local| TimeZone::UTC.to_ambiguous_timestamp(local).later().ok());
    instant.map(|instant| instant.as_second().to_string()).ok_or_else(|| {
        let expected = "a time such as 2027-01-04T09:00:00; run sacct with SLURM_TIME_FORMAT=%s";
        format!("{} is {}, which is not {expected}", cell.name, quoted(cell.text))
    })
}
