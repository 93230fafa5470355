//! Why a batch script is refused.

use crate::encoding::EncodingError;
use crate::options::FlagError;
use crate::slurm::CommandLineError;
use crate::text::{one_line, quoted};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ScriptError {
    #[error("the script is larger than {} MiB; keep its data in another file", .max_bytes >> 20)]
    TooLarge { max_bytes: usize },
    #[error("the script is empty")]
    Empty,
    #[error(
        "line {line}: a NUL byte; a batch script is text (save it as UTF-8), and a program needs a script to call it"
    )]
    Binary { line: usize },
    #[error("{0}, or if it is a program, call it from a script")]
    NotText(#[from] EncodingError),
    #[error("line 1: a batch script starts with #! and its interpreter, such as #!/bin/bash")]
    NoInterpreter,
    #[error("line 1: its lines end in CR alone, so it would run as one line; save it with LF or CRLF")]
    BareCarriageReturn,
    #[error("this looks like a Flux jobspec, which `berth submit` takes; a batch script starts with #!")]
    Jobspec,
    #[error("line {line}: {cause}")]
    Directive { line: usize, cause: DirectiveError },
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DirectiveError {
    #[error("a quote is not closed")]
    OpenQuote,
    #[error("the directive is not UTF-8; save the file as UTF-8")]
    NotUtf8,
    #[error("hetjob is refused: this release has no heterogeneous jobs")]
    Heterogeneous,
    #[error("{} is not a flag; quote a value that has spaces, and start a comment with #", quoted(.word))]
    NotAFlag { word: String },
    #[error("{written} could be any of {}", .candidates.join(", "))]
    Ambiguous { written: String, candidates: Vec<String> },
    #[error("unknown flag {}", quoted(.written))]
    Unknown { written: String },
    #[error("unknown flag {}; did you mean {similar}?", quoted(.written))]
    Misspelled { written: String, similar: String },
    #[error("{flag} needs a value")]
    NeedsValue { flag: String },
    #[error("{flag} takes no value")]
    TakesNoValue { flag: String },
    /// Any other complaint from clap.
    #[error("{}", one_line(&format!("{word}: {kind}")))]
    Usage { word: String, kind: clap::error::ErrorKind },
    #[error(transparent)]
    Sbatch(#[from] CommandLineError),
    #[error(transparent)]
    Flag(#[from] FlagError),
}

impl ScriptError {
    /// False only for well-formed input that this release refuses.
    pub fn is_malformed(&self) -> bool {
        match self {
            Self::Jobspec | Self::Directive { cause: DirectiveError::Heterogeneous, .. } => false,
            Self::Directive { cause: DirectiveError::Flag(error), .. } => error.is_malformed(),
            _ => true,
        }
    }
}
