//! Flags and value parsers that several commands share.

use berth_cli_common::connection::request_key::fresh_key;
use berth_ledger::RequestKey;
use clap::Args;

// The flag that lets a read go without a quorum. This is not a doc comment, because clap would use one as the
// description of every command that has the flag.
#[derive(Args, Clone, Copy)]
pub struct StaleFlag {
    /// Read one controller's own copy of the data; this works without a quorum, but may be out of date
    #[arg(long, help_heading = None)]
    pub stale: bool,
}

/// Parses a length of time, in the same forms as a job's time limit.
pub fn parse_span(text: &str) -> Result<berth_ledger::Span, String> {
    match berth_formats::time::parse_limit(text).map_err(|error| error.to_string())? {
        berth_ledger::TimeLimit::Exactly(span) => Ok(span),
        _ => Err("give a length of time, such as 30m or 90d".into()),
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
