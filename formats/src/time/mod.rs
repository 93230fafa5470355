//! Times and time limits, as people type them.

mod duration;
mod time_spec;

use berth_ledger::{Span, Time, TimeLimit};
use jiff::ZonedDateTime;
use jiff::civil::DateTime;

use crate::text::quoted;
pub(crate) use duration::parse_elapsed;
pub use time_spec::TimeSpec;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum TimeError {
    #[error(
        "{0} is not a duration; write minutes (90), H:MM:SS (1:30:00), D-HH:MM (2-00:00), \
         a number and a unit (30s, 15m, 1.5h, 1h30m, 2d) or inf"
    )]
    NotADuration(String),
    #[error(
        "{0} is not a time; write it as 2027-01-04T09:00:00Z, \"2027-01-04 09:00\", \"tomorrow 09:00\", 16:00 or now+2h"
    )]
    NotATime(String),
    #[error("{0} is not a date in the calendar")]
    NoSuchDate(String),
    #[error("the time is past the end of the calendar, in the year 9999")]
    OutOfRange,
    #[error("a clock change skips {local} in this time zone; give an offset, as in {local}{before} or {local}{after}")]
    Skipped { local: DateTime, before: String, after: String },
    #[error(
        "a clock change repeats {local} in this time zone; give an offset, as in {local}{before} or {local}{after}"
    )]
    Repeated { local: DateTime, before: String, after: String },
}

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
    match duration::slurm(&lower).or_else(|| duration::with_units(&lower, duration::symbol)) {
        Some(Span::ZERO) => Ok(TimeLimit::Longest),
        Some(span) => Ok(TimeLimit::Exactly(span)),
        None => Err(TimeError::NotADuration(quoted(text))),
    }
}
