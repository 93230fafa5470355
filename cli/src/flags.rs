//! Flags and value parsers that several commands share.

use berth_cli_common::connection::request_key::fresh_key;
use berth_formats::time::{TimeError, parse_limit};
use berth_ledger::{RequestKey, Span, TimeLimit};
use clap::Args;

// The flag that lets a read go without a quorum. This is not a doc comment, because clap would use one as the
// description of every command that has the flag.
#[derive(Args, Clone, Copy)]
pub struct StaleFlag {
    /// Read one controller's own copy of the data; this works without a quorum, but may be out of date
    #[arg(long, help_heading = None)]
    pub stale: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum InvalidSpan {
    #[error(transparent)]
    Syntax(#[from] TimeError),
    #[error("give a length of time, such as 30m or 90d")]
    Unlimited,
}

/// Parses a length of time, in the same forms as a job's time limit.
pub fn parse_span(text: &str) -> Result<Span, InvalidSpan> {
    match parse_limit(text)? {
        TimeLimit::Exactly(span) => Ok(span),
        _ => Err(InvalidSpan::Unlimited),
    }
}

#[derive(Args)]
pub struct KeyFlag {
    /// Makes a retry safe: the same request with the same key takes effect once [default: a new one]
    #[arg(long = "key", id = "request_key", value_name = "KEY", help_heading = None)]
    given: Option<RequestKey>,
}

impl KeyFlag {
    pub fn or_fresh(self) -> String {
        self.given.map_or_else(fresh_key, |key| key.to_string())
    }
}
