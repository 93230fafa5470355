//! Times and time limits, as people type them.

mod duration;
mod error;
mod time_spec;

use berth_ledger::{Span, Time, TimeLimit};
use jiff::ZonedDateTime;
use serde_json::Value;

pub(crate) use duration::parse_elapsed;
pub use error::TimeError;
pub use time_spec::TimeSpec;

/// A time with no offset is in the zone of `now`. A time of day alone is the next one to come.
pub fn parse_time(text: &str, now: &ZonedDateTime) -> Result<Time, TimeError> {
    text.parse::<TimeSpec>()?.resolve(now)
}

/// Slurm's forms are rounded up to a minute; those with units are exact. Zero means the longest allowed.
pub fn parse_limit(text: &str) -> Result<TimeLimit, TimeError> {
    let lower = text.trim().to_ascii_lowercase();
    if matches!(lower.as_str(), "inf" | "infinity" | "infinite" | "unlimited") {
        return Ok(TimeLimit::Longest);
    }
    match duration::parse_slurm_limit(&lower).or_else(|| duration::parse_with_units(&lower, duration::unit_symbol)) {
        Some(Span::ZERO) => Ok(TimeLimit::Longest),
        Some(span) => Ok(TimeLimit::Exactly(span)),
        None => Err(TimeError::NotADuration(text.to_owned())),
    }
}

/// A length of time as JSON and TOML have it: in seconds, and an integer if it is whole.
pub(crate) fn seconds_json(span: Span) -> Value {
    match span.millis() {
        millis if millis % 1000 == 0 => (millis / 1000).into(),
        millis => (millis as f64 / 1000.0).into(),
    }
}
