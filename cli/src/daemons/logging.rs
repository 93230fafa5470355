//! A daemon's log, on standard error.

use std::io::{self, IsTerminal, Write, stderr};
use std::process::ExitCode;

use berth_cli_common::failure::{Context, Failure, Result};
use berth_cli_common::text::{escape, escape_json};
use clap::ValueEnum;
use serde::{Deserialize, Serialize};
use tracing_subscriber::EnvFilter;
use tracing_subscriber::field::MakeExt;
use tracing_subscriber::fmt::format::debug_fn;

const LOG_VARIABLE: &str = "BERTH_LOG";

#[derive(Clone, Copy, Default, Deserialize, Serialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum LogFormat {
    #[default]
    Text,
    Json,
}

impl LogFormat {
    pub fn start(self) -> Result<()> {
        let asked = std::env::var(LOG_VARIABLE).unwrap_or_default();
        // A later directive overrides an earlier one for the same target.
        let filter = EnvFilter::builder().parse(format!("info,openraft=off,{asked}")).malformed(LOG_VARIABLE)?;
        let logger = tracing_subscriber::fmt().with_env_filter(filter).log_internal_errors(false);
        // A message may quote a user's text, which must not forge a line.
        let fields = debug_fn(|line, field, value| match (field.name(), escape(&format!("{value:?}"))) {
            ("message", text) => line.write_str(&text),
            (name, text) => write!(line, "{name}={text}"),
        });
        match self {
            Self::Text => logger
                .fmt_fields(fields.delimited(" "))
                .with_writer(stderr)
                .with_ansi(stderr().is_terminal())
                .try_init(),
            Self::Json => logger.json().flatten_event(true).with_writer(|| JsonLog).try_init(),
        }
        .context("cannot start logging")
    }

    /// Returns the daemon's exit status. With a JSON log, a fatal error is logged as JSON too, since a log collector
    /// might drop a plain line, and this one matters most.
    pub fn finish(self, served: Result<(), Failure>) -> Result<ExitCode> {
        match (self, served) {
            (Self::Json, Err(failure)) => {
                tracing::error!("{}", failure.message);
                Ok(failure.status().into())
            }
            (_, served) => served.map(|()| ExitCode::SUCCESS),
        }
    }
}

/// Escapes JSON on its way to standard error. It relies on being given one whole event in each write.
struct JsonLog;

impl Write for JsonLog {
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        stderr().write_all(escape_json(&String::from_utf8_lossy(event)).as_bytes()).map(|()| event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        stderr().flush()
    }
}
