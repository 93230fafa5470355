//! One job as any format writes it, and the rules that turn it into a [`TracedJob`].

use berth_ledger::{Span, UserName};

use super::error::{LineError, TraceError};
use super::model::{Trace, TracedJob};

pub const MAX_JOBS: usize = 2_000_000;
/// Large enough for Unix times.
const MAX_SECONDS: f64 = 1e10;

/// One value as it was written, and what its format calls it. The text is empty if the trace does not have the value.
#[derive(Clone, Copy)]
pub(super) struct Cell<'a> {
    pub name: &'static str,
    pub text: &'a str,
}

pub(super) struct Row<'a> {
    pub submit: Cell<'a>,
    pub user: Cell<'a>,
    pub nodes: Cell<'a>,
    pub gpus: Cell<'a>,
    pub cpus: Cell<'a>,
    pub requested: Cell<'a>,
    pub actual: Cell<'a>,
}

impl<'a> Row<'a> {
    /// Both arrays are in the order of the struct's fields.
    pub fn new(names: [&'static str; 7], values: &'a [impl AsRef<str>; 7]) -> Self {
        let cell = |index: usize| Cell { name: names[index], text: values[index].as_ref() };
        let [submit, user, nodes, gpus, cpus, requested, actual] = std::array::from_fn(cell);
        Self { submit, user, nodes, gpus, cpus, requested, actual }
    }

    /// A row with no run time or no size is counted as skipped.
    pub fn add_to(&self, trace: &mut Trace, line: u64) -> Result<(), TraceError> {
        if trace.jobs.len() == MAX_JOBS {
            return Err(LineError::TooManyJobs { max: MAX_JOBS }.at(line));
        }
        let user = trace.user(self.user.text);
        match self.job(line, user).map_err(|cause| cause.at(line))? {
            Some(job) => trace.jobs.push(job),
            None => trace.skipped += 1,
        }
        Ok(())
    }

    fn job(&self, line: u64, user: UserName) -> Result<Option<TracedJob>, LineError> {
        let submit = self.submit.seconds()?.ok_or(LineError::MissingValue { column: self.submit.name })?;
        let (nodes, gpus, cpus) = (self.nodes.count()?, self.gpus.count()?, self.cpus.count()?);
        let requested = self.requested.seconds()?.filter(|&limit| limit > Span::ZERO);
        let has_size = nodes.or(gpus).or(cpus).is_some();
        let actual = self.actual.seconds()?.filter(|_| has_size);
        Ok(actual.map(|actual| TracedJob { line, submit, user, nodes, gpus, cpus, requested, actual }))
    }
}

impl Cell<'_> {
    pub fn seconds(self) -> Result<Option<Span>, LineError> {
        let seconds = self.number("a number of seconds from 0 to 10000000000", |number| number <= MAX_SECONDS)?;
        Ok(seconds.map(|seconds| Span::from_millis((seconds * 1000.0).round() as u64)))
    }

    /// A count of zero is the same as no count.
    pub fn count(self) -> Result<Option<u32>, LineError> {
        let count = self.number("a whole number from 0 to 4294967295", |number| f64::from(number as u32) == number)?;
        Ok(count.map(|count| count as u32).filter(|&count| count > 0))
    }

    fn number(self, expected: &'static str, accepts: fn(f64) -> bool) -> Result<Option<f64>, LineError> {
        match self.text.parse() {
            Ok(number) if number >= 0.0 && accepts(number) => Ok(Some(number)),
            _ if self.text.is_empty() => Ok(None),
            _ => Err(self.invalid(expected)),
        }
    }

    pub fn invalid(self, expected: &'static str) -> LineError {
        LineError::InvalidValue { column: self.name, text: self.text.to_owned(), expected }
    }
}
