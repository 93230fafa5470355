//! A daemon's log, on standard error.

use std::io::{IsTerminal, stderr};
use std::process::ExitCode;

use clap::ValueEnum;
use serde::{Deserialize, Serialize};
use tracing_subscriber::EnvFilter;

use crate::failure::{Context, Failure, Result};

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
        let logger = tracing_subscriber::fmt().with_env_filter(filter).with_writer(stderr).log_internal_errors(false);
        match self {
            Self::Text => logger.with_ansi(stderr().is_terminal()).try_init(),
            Self::Json => logger.json().flatten_event(true).try_init(),
        }
        .context("cannot start logging")
    }

    /// The daemon's exit status. Its last words are the line that a collector of JSON can least afford to drop.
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
