//! Why a time or a time limit cannot be read.

use jiff::civil::DateTime;

use crate::text::quoted;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum TimeError {
    #[error(
        "{} is not a duration; write minutes (90), H:MM:SS (1:30:00), D-HH:MM (2-00:00), \
         a number and a unit (30s, 15m, 1.5h, 1h30m, 2d) or inf",
 quoted(.0)
    )]
    NotADuration(String),
    #[error(
        "{} is not a time; write it as 2027-01-04T09:00:00Z, \"2027-01-04 09:00\", \"tomorrow 09:00\", 16:00 or now+2h",
 quoted(.0)
    )]
    NotATime(String),
    #[error("{} is not a date in the calendar", quoted(.0))]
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
