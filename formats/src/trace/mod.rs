//! Job traces. Each format turns its lines into [`Row`]s, and the rules that make a job of a row are the same for all.

mod records;
mod sacct;
mod swf;
mod table;

use std::fmt::Display;

use berth_ledger::{Gpus, Limit, NodeRange, Resources, Span, UserName, Wish};

use crate::text::quoted;

pub const MAX_JOBS: usize = 2_000_000;
/// Admits Unix times.
const MAX_SECONDS: f64 = 1e10;
const SHORTEST_LIMIT: Span = Span::from_secs(1);

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum TraceError {
    #[error("line {line}: {cause}")]
    At { line: u64, cause: String },
    #[error("the trace has no job that ran")]
    Empty,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Trace {
    /// In order of submission, the first at zero.
    pub jobs: Vec<TracedJob>,
    /// Rows that have no run time or no size, such as those of jobs that were cancelled while they waited.
    pub skipped: usize,
    pub ignored_columns: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TracedJob {
    pub line: u64,
    pub submit: Span,
    pub user: UserName,
    pub nodes: Option<u32>,
    /// For the whole job, as `cpus` is.
    pub gpus: Option<u32>,
    pub cpus: Option<u32>,
    pub requested: Option<Span>,
    pub actual: Span,
}

impl TracedJob {
    /// Where nodes are handed out whole, a count of them says all, and CPUs are not asked for.
    pub fn wish(&self, whole_nodes: bool) -> Wish {
        let one_on_each_node = |count: u32| count.max(self.nodes.unwrap_or(1));
        let tasks = self.cpus.filter(|_| !whole_nodes || self.nodes.is_none()).map(one_on_each_node);
        let resources = Resources {
            nodes: self.nodes.map(|count| NodeRange { min: count, max: count }),
            tasks,
            cpus_per_task: tasks.map(|_| 1),
            gpus: self.gpus.map(|count| Gpus { total: Some(one_on_each_node(count)), ..Gpus::default() }),
            ..Resources::default()
        };
        let limit = self.requested.unwrap_or(self.actual.max(SHORTEST_LIMIT));
        Wish { resources, limit: Limit::Exactly(limit), ..Wish::default() }
    }
}

/// The Standard Workload Format begins with a comment or a number, and a table with its header.
pub fn parse(text: &str) -> Result<Trace, TraceError> {
    let text = text.strip_prefix('\u{feff}').unwrap_or(text);
    let mut trace = Trace::default();
    let first = text.split(['\r', '\n']).find(|line| line.contains(char::is_alphanumeric)).unwrap_or_default();
    let (names, separator) = (first.trim_start().to_ascii_lowercase(), records::separator(first));
    if names.contains("submit_s") {
        table::read(text, separator, &mut trace)?;
    } else if names.starts_with(|c: char| c == ';' || c.is_ascii_digit()) {
        swf::read(text, &mut trace)?;
    } else if separator == b'|' || names.contains("elapsed") {
        sacct::read(text, separator, &mut trace)?;
    } else {
        table::read(text, separator, &mut trace)?;
    }
    trace.jobs.sort_by_key(|job| job.submit);
    let first = trace.jobs.first().ok_or(TraceError::Empty)?.submit;
    trace.jobs.iter_mut().for_each(|job| job.submit = Span::from_millis(job.submit.millis() - first.millis()));
    Ok(trace)
}

/// One value as written, and what its format calls it. Empty if the source does not have it.
#[derive(Clone, Copy)]
struct Cell<'a> {
    name: &'a str,
    text: &'a str,
}

struct Row<'a> {
    submit: Cell<'a>,
    user: Cell<'a>,
    nodes: Cell<'a>,
    gpus: Cell<'a>,
    cpus: Cell<'a>,
    requested: Cell<'a>,
    actual: Cell<'a>,
}

impl Trace {
    fn add(&mut self, line: u64, row: Row) -> Result<(), TraceError> {
        if self.jobs.len() == MAX_JOBS {
            return Err(at(line, format_args!("the trace has more than {MAX_JOBS} jobs")));
        }
        match row.job(line).map_err(|cause| at(line, cause))? {
            Some(job) => self.jobs.push(job),
            None => self.skipped += 1,
        }
        Ok(())
    }
}

impl<'a> Row<'a> {
    /// Both are in the order of the fields.
    fn of(names: [&'a str; 7], values: &'a [impl AsRef<str>; 7]) -> Self {
        let cell = |at: usize| Cell { name: names[at], text: values[at].as_ref() };
        let [submit, user, nodes, gpus, cpus, requested, actual] = std::array::from_fn(cell);
        Self { submit, user, nodes, gpus, cpus, requested, actual }
    }

    fn job(&self, line: u64) -> Result<Option<TracedJob>, String> {
        let submit = self.submit.seconds()?.ok_or_else(|| format!("{} is missing", self.submit.name))?;
        let user = if self.user.text.is_empty() { "unknown" } else { self.user.text };
        let user = user.parse().map_err(|cause| format!("{}: {cause}", self.user.name))?;
        let (nodes, gpus, cpus) = (self.nodes.count()?, self.gpus.count()?, self.cpus.count()?);
        let requested = self.requested.seconds()?.filter(|&limit| limit > Span::ZERO);
        let actual = self.actual.seconds()?.filter(|_| nodes.or(gpus).or(cpus).is_some());
        Ok(actual.map(|actual| TracedJob { line, submit, user, nodes, gpus, cpus, requested, actual }))
    }
}

impl Cell<'_> {
    fn seconds(self) -> Result<Option<Span>, String> {
        let seconds = self.number("a number of seconds from 0 to 10000000000", |number| number <= MAX_SECONDS)?;
        Ok(seconds.map(|seconds| Span::from_millis((seconds * 1000.0).round() as u64)))
    }

    /// Zero is none.
    fn count(self) -> Result<Option<u32>, String> {
        let count = self.number("a whole number from 0 to 4294967295", |number| f64::from(number as u32) == number)?;
        Ok(count.map(|count| count as u32).filter(|&count| count > 0))
    }

    fn number(self, expected: &str, accepts: fn(f64) -> bool) -> Result<Option<f64>, String> {
        match self.text.parse() {
            Ok(number) if number >= 0.0 && accepts(number) => Ok(Some(number)),
            _ if self.text.is_empty() => Ok(None),
            _ => Err(format!("{} is {}, which is not {expected}", self.name, quoted(self.text))),
        }
    }
}

fn at(line: u64, cause: impl Display) -> TraceError {
    TraceError::At { line, cause: cause.to_string() }
}
