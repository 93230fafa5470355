//! Instants, spans and half-open windows, in UTC milliseconds.

use std::fmt;
use std::ops::{Add, Sub};

/// A start this much after its booked time still counts as on time.
pub const START_TOLERANCE: Span = Span::from_secs(5);

/// Milliseconds since the Unix epoch. Arithmetic saturates, so no input can overflow it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Time(i64);

impl Time {
    pub const MIN: Self = Self(i64::MIN);
    pub const MAX: Self = Self(i64::MAX);

    pub const fn from_millis(millis: i64) -> Self {
        Self(millis)
    }

    pub const fn millis(self) -> i64 {
        self.0
    }

    /// Zero if `earlier` is not earlier.
    pub fn since(self, earlier: Self) -> Span {
        Span(if self > earlier { self.0.abs_diff(earlier.0) } else { 0 })
    }
}

impl Add<Span> for Time {
    type Output = Self;

    fn add(self, span: Span) -> Self {
        Self(self.0.saturating_add_unsigned(span.0))
    }
}

impl Sub<Span> for Time {
    type Output = Self;

    fn sub(self, span: Span) -> Self {
        Self(self.0.saturating_sub_unsigned(span.0))
    }
}

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match jiff::Timestamp::from_millisecond(self.0) {
            Ok(timestamp) => timestamp.fmt(f),
            Err(_) if self.0 < 0 => f.write_str("the beginning of time"),
            Err(_) => f.write_str("the end of time"),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Span(u64);

impl Span {
    pub const ZERO: Self = Self(0);

    pub const fn from_millis(millis: u64) -> Self {
        Self(millis)
    }

    pub const fn from_secs(secs: u64) -> Self {
        Self(secs.saturating_mul(1000))
    }

    pub const fn from_days(days: u64) -> Self {
        Self::from_secs(days.saturating_mul(86_400))
    }

    pub const fn millis(self) -> u64 {
        self.0
    }
}

impl Add for Span {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

/// Prints as `1d2h`, `15m` or `1.5s`.
impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut rest = self.0;
        for (unit, size) in [('d', 86_400_000), ('h', 3_600_000), ('m', 60_000)] {
            if rest >= size {
                write!(f, "{}{unit}", rest / size)?;
                rest %= size;
            }
        }
        if rest > 0 || self.0 == 0 {
            write!(f, "{}s", rest as f64 / 1000.0)?;
        }
        Ok(())
    }
}

/// `[start, end)`: a window that ends at ten does not overlap one that starts at ten.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Window {
    pub start: Time,
    pub end: Time,
}

impl Window {
    pub const ALWAYS: Self = Self { start: Time::MIN, end: Time::MAX };

    pub fn starting(start: Time, length: Span) -> Self {
        Self { start, end: start + length }
    }

    pub fn length(self) -> Span {
        self.end.since(self.start)
    }

    pub fn contains(self, time: Time) -> bool {
        self.start <= time && time < self.end
    }

    /// Whether all of `other` lies in this window.
    pub fn covers(self, other: Self) -> bool {
        self.start <= other.start && other.end <= self.end
    }

    pub fn overlaps(self, other: Self) -> bool {
        self.start.max(other.start) < self.end.min(other.end)
    }
}

impl fmt::Display for Window {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} to {}", self.start, self.end)
    }
}
