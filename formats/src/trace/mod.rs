//! Job traces. Each format turns its lines into [`Row`]s, and the rules that make a job of a row are the same for all.

mod csv_trace;
mod detect;
mod records;
mod sacct;
mod swf;

use std::collections::BTreeMap;
use std::fmt::Display;

use berth_ledger::{Gpus, NodeRange, RequestSpec, Resources, Span, TimeLimit, UserName};
use detect::{Body, Format};
use uuid::Uuid;

use crate::text::quoted;

pub const MAX_JOBS: usize = 2_000_000;
/// Admits Unix times.
const MAX_SECONDS: f64 = 1e10;
const MIN_LIMIT: Span = Span::from_secs(1);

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
    /// What was written for each user who has a stand-in for a name.
    labels: BTreeMap<UserName, String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TracedJob {
    pub line: u64,
    pub submit: Span,
    /// A stand-in, if what was written could be no user's name. [`Trace::label`] gives that back.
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
    pub fn request_spec(&self, whole_nodes: bool) -> RequestSpec {
        let one_on_each_node = |count: u32| count.max(self.nodes.unwrap_or(1));
        let tasks = self.cpus.filter(|_| !whole_nodes || self.nodes.is_none()).map(one_on_each_node);
        let resources = Resources {
            nodes: self.nodes.map(|count| NodeRange { min: count, max: count }),
            tasks,
            cpus_per_task: tasks.map(|_| 1),
            gpus: self.gpus.map(|count| Gpus { total: Some(one_on_each_node(count)), ..Gpus::default() }),
            ..Resources::default()
        };
        let limit = self.requested.unwrap_or(self.actual.max(MIN_LIMIT));
        RequestSpec { resources, limit: TimeLimit::Exactly(limit), ..RequestSpec::default() }
    }
}

pub fn parse(text: &str) -> Result<Trace, TraceError> {
    let (body, mut trace) = (Body::find(text)?, Trace::default());
    match body.format {
        Format::Table => csv_trace::read(body, &mut trace)?,
        Format::Sacct => sacct::read(body, &mut trace)?,
        Format::Swf => swf::read(body, &mut trace)?,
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
    /// The user as the trace has them, such as `Zoë Martin`.
    pub fn label<'a>(&'a self, user: &'a UserName) -> &'a str {
        self.labels.get(user).map_or(user.as_str(), String::as_str)
    }

    /// A valid name stays itself, so that the policy's rules for that user apply.
    fn user(&mut self, label: &str) -> UserName {
        if label.is_empty() { "unknown" } else { label }.parse().unwrap_or_else(|_| {
            let stand_in = Uuid::new_v5(&Uuid::nil(), label.as_bytes()).to_string();
            let stand_in: UserName = stand_in.parse().expect("a UUID is a valid name");
            self.labels.entry(stand_in.clone()).or_insert_with(|| label.to_owned());
            stand_in
        })
    }

    fn add(&mut self, line: u64, row: Row) -> Result<(), TraceError> {
        if self.jobs.len() == MAX_JOBS {
            return Err(at(line, format_args!("the trace has more than {MAX_JOBS} jobs")));
        }
        match row.job(line, self.user(row.user.text)).map_err(|cause| at(line, cause))? {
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

    fn job(&self, line: u64, user: UserName) -> Result<Option<TracedJob>, String> {
        let submit = self.submit.seconds()?.ok_or_else(|| format!("{} is missing", self.submit.name))?;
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
