//! A time as it was written, which can be checked without knowing the present.

use std::str::FromStr;

use berth_ledger::{Span, Time};
use jiff::tz::{AmbiguousOffset, Offset};
use jiff::{Timestamp, ZonedDateTime, civil};

use super::duration;
use super::error::TimeError;
use crate::text::{number, split_while};

#[derive(Clone, Copy, Debug)]
pub enum TimeSpec {
    Exact(Timestamp),
    FromNow(Span),
    Local(civil::DateTime),
    Today(civil::Time),
    Tomorrow(civil::Time),
    /// A time of day alone, which means the next one to come.
    Next(civil::Time),
}

impl FromStr for TimeSpec {
    type Err = TimeError;

    fn from_str(text: &str) -> Result<Self, TimeError> {
        let not_a_time = || TimeError::NotATime(text.to_owned());
        let lower = text.split_whitespace().collect::<Vec<_>>().join(" ").to_ascii_lowercase();
        if let Some(rest) = lower.strip_prefix("now") {
            return delay(rest.trim_start()).map(Self::FromNow).ok_or_else(not_a_time);
        }
        if let Ok(timestamp) = lower.replace(" +", "+").replace(" -", "-").replace(" utc", "z").parse() {
            return Ok(Self::Exact(timestamp));
        }
        let or_midnight = |rest: &str| match rest.trim() {
            "" => Ok(civil::Time::midnight()),
            rest => time_of_day(rest).ok_or_else(not_a_time),
        };
        // The day may come before or after the time of day.
        let without_day = |day: &str| lower.strip_prefix(day).or_else(|| lower.strip_suffix(day));
        let (date, after_date) = split_while(&lower, |c| c.is_ascii_digit() || c == '-');
        if let Some(rest) = without_day("today") {
            or_midnight(rest).map(Self::Today)
        } else if let Some(rest) = without_day("tomorrow") {
            or_midnight(rest).map(Self::Tomorrow)
        } else if date.split('-').map(str::len).eq([4, 2, 2]) {
            let date: civil::Date = date.parse().map_err(|_| TimeError::NoSuchDate(date.to_owned()))?;
            let rest = after_date.strip_prefix('t').filter(|rest| !rest.is_empty()).unwrap_or(after_date);
            Ok(Self::Local(date.to_datetime(or_midnight(rest)?)))
        } else {
            time_of_day(&lower).map(Self::Next).ok_or_else(not_a_time)
        }
    }
}

/// Reads what follows `now`. A number with no unit is seconds.
fn delay(text: &str) -> Option<Span> {
    if text.is_empty() {
        return Some(Span::ZERO);
    }
    let amount = text.strip_prefix('+')?.trim_start();
    number(amount).map(Span::from_secs).or_else(|| duration::parse_with_units(amount, duration::unit_symbol_or_word))
}

fn time_of_day(text: &str) -> Option<civil::Time> {
    let named = [("midnight", 0), ("elevenses", 11), ("noon", 12), ("fika", 15), ("teatime", 16)];
    if let Some((_, hour)) = named.into_iter().find(|(name, _)| *name == text) {
        return Some(civil::time(hour, 0, 0, 0));
    }
    let (clock, am_or_pm) = split_while(text, |c| c.is_ascii_digit() || c == ':' || c == '.');
    let (hour, rest) = split_while(clock, |c| c.is_ascii_digit());
    let hour = match (number::<u8>(hour)?, am_or_pm.trim_start()) {
        (hour, "") if !rest.is_empty() => hour,
        (hour @ 1..=12, "am") => hour % 12,
        (hour @ 1..=12, "pm") => hour % 12 + 12,
        _ => return None,
    };
    format!("{hour:02}{rest}").parse().ok()
}

impl TimeSpec {
    pub(crate) fn resolve(self, now: &ZonedDateTime) -> Result<Time, TimeError> {
        let tomorrow = || now.date().tomorrow().map_err(|_| TimeError::OutOfRange);
        match self {
            Self::Exact(timestamp) => Ok(ledger_time(timestamp)),
            Self::FromNow(delay) => Some(ledger_time(now.timestamp()) + delay)
                .filter(|time| *time <= ledger_time(Timestamp::MAX))
                .ok_or(TimeError::OutOfRange),
            Self::Local(local) => in_zone_of(now, local),
            Self::Today(time) => in_zone_of(now, now.date().to_datetime(time)),
            Self::Next(time) if is_still_ahead_today(now, time) => in_zone_of(now, now.date().to_datetime(time)),
            Self::Tomorrow(time) | Self::Next(time) => in_zone_of(now, tomorrow()?.to_datetime(time)),
        }
    }

    /// Resolves the end of a window. A time of day alone then means the first one after `start`.
    pub fn resolve_after(self, start: Time, now: &ZonedDateTime) -> Result<Time, TimeError> {
        match (self, Timestamp::from_millisecond(start.millis())) {
            (Self::Next(_), Ok(start)) if start > now.timestamp() => {
                self.resolve(&start.to_zoned_datetime(now.time_zone().clone()))
            }
            _ => self.resolve(now),
        }
    }
}

/// In an hour that a clock change repeats, a time that the clock has passed can still lie ahead.
fn is_still_ahead_today(now: &ZonedDateTime, time: civil::Time) -> bool {
    let last = now.time_zone().to_ambiguous_timestamp(now.date().to_datetime(time)).later();
    last.is_ok_and(|last| last >= now.timestamp())
}

fn in_zone_of(now: &ZonedDateTime, local: civil::DateTime) -> Result<Time, TimeError> {
    match now.time_zone().to_ambiguous_timestamp(local).offset() {
        AmbiguousOffset::Unambiguous { offset } => {
            offset.to_timestamp(local).map(ledger_time).map_err(|_| TimeError::OutOfRange)
        }
        AmbiguousOffset::Gap { before, after } => {
            Err(TimeError::Skipped { local, before: rfc_3339(before), after: rfc_3339(after) })
        }
        AmbiguousOffset::Fold { before, after } => {
            Err(TimeError::Repeated { local, before: rfc_3339(before), after: rfc_3339(after) })
        }
    }
}

fn rfc_3339(offset: Offset) -> String {
    Timestamp::UNIX_EPOCH.to_zoned_datetime(offset.to_time_zone()).strftime("%:z").to_string()
}

fn ledger_time(timestamp: Timestamp) -> Time {
    Time::from_millis(timestamp.as_millisecond())
}
