//! Why a trace cannot be read.

use crate::text::{one_line, quoted};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum TraceError {
    #[error("line {line}: {cause}")]
    At { line: u64, cause: LineError },
    #[error("the trace has no job that ran")]
    Empty,
}

/// What is wrong with one line.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum LineError {
    #[error("a CSV trace begins with its header, and so does one from sacct")]
    NoHeader,
    #[error("the header {} has no column {missing}; a CSV trace begins with a line such as {example}", quoted(.header))]
    MissingCsvColumn { header: String, missing: &'static str, example: String },
    #[error(
        "the header has no column {}; ask sacct for --format JobID,User,Submit,Start,State,Timelimit,Elapsed,AllocTRES",
        .any_of.join(" or ")
    )]
    MissingSacctColumn { any_of: Vec<&'static str> },
    #[error("two columns are called {name}")]
    DuplicateColumn { name: String },
    #[error("the header has more than {max} columns")]
    TooManyColumns { max: usize },
    #[error("this header differs from the first; files that are joined need the same columns")]
    DifferentHeader,

    /// The message is the CSV library's.
    #[error("{}", one_line(.message))]
    Syntax { message: String },
    #[error("the header has {expected} columns, and this line has {found}")]
    WrongFieldCount { expected: usize, found: usize },
    /// `sacct` quotes nothing, so a `|` in a job's name looks like another field.
    #[error(
        "the header has {expected} columns, and this line has {found}; leave out columns of free text, such as JobName"
    )]
    WrongSacctFieldCount { expected: usize, found: usize },
    #[error(
        "a CSV trace begins with its header, and the Standard Workload Format has {expected} fields on a line, \
         not {found}"
    )]
    WrongSwfFieldCount { expected: usize, found: usize },

    #[error("{column} is missing")]
    MissingValue { column: &'static str },
    #[error("{column} is {}, which is not {expected}", quoted(.text))]
    InvalidValue { column: &'static str, text: String, expected: &'static str },
    #[error("{column} is {}, which may be a fraction or thousands; write a decimal comma, or no mark", quoted(.text))]
    AmbiguousPoint { column: &'static str, text: String },
    #[error("{} has a count of GPUs that is no whole number", quoted(.tres))]
    InvalidGpuCount { tres: String },
    #[error("the trace has more than {max} jobs")]
    TooManyJobs { max: usize },
}

impl LineError {
    pub(super) fn at(self, line: u64) -> TraceError {
        TraceError::At { line, cause: self }
    }
}
