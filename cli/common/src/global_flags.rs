//! The flags that every command takes.

use std::path::PathBuf;
use std::time::Duration;

use berth_client::trust::MAX_REASON_BYTES;
use clap::Args;
use jiff::SignedDuration;

#[derive(Args)]
#[command(next_help_heading = "Options of every command")]
pub struct GlobalFlags {
    /// A client file, or a daemon's settings [client default: $BERTH_CONFIG, ~/.config/berth/client.toml,
    /// /etc/berth/client.toml, the login node's socket, then the running `berth dev`]
    #[arg(long, global = true, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// Use the cluster that you have running with `berth dev`
    #[arg(long, global = true)]
    pub dev: bool,
    /// Print JSON, and nothing else, on standard output
    #[arg(long, global = true)]
    pub json: bool,
    /// How long to wait for a controller's answer, such as 30 or 2m; it does not limit the wait for a job
    #[arg(long, global = true, value_name = "SECONDS", default_value = "10", value_parser = parse_timeout)]
    pub timeout: Duration,
    /// An operator's reason for this action, which is recorded for `berth actions`
    #[arg(long, global = true, value_name = "TEXT", value_parser = parse_why)]
    pub why: Option<String>,
}

#[derive(Debug, PartialEq, thiserror::Error)]
enum InvalidFlag {
    #[error("the limit is {MAX_REASON_BYTES} bytes")]
    ReasonTooLong,
    #[error("give a time from 1 ms to a day, such as 30, 500ms or 2m")]
    Timeout,
}

fn parse_why(text: &str) -> Result<String, InvalidFlag> {
    if text.len() > MAX_REASON_BYTES { Err(InvalidFlag::ReasonTooLong) } else { Ok(text.to_owned()) }
}

fn parse_timeout(text: &str) -> Result<Duration, InvalidFlag> {
    let duration = match text.parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => text.parse::<SignedDuration>().ok().and_then(|duration| duration.try_into().ok()),
    };
    duration
        .filter(|duration| (Duration::from_millis(1)..=Duration::from_secs(86_400)).contains(duration))
        .ok_or(InvalidFlag::Timeout)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_timeout_is_positive_and_bounded() {
        assert_eq!(parse_timeout("0.5"), Ok(Duration::from_millis(500)));
        for text in ["0", "-1", "nan", "inf", "1e30", "25h", "soon", ""] {
            assert!(parse_timeout(text).is_err(), "{text}");
        }
    }
}
