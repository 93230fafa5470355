//! How ledger time relates to other clocks.

use super::names::Epoch;
use super::time::{Span, Time};

/// Ledger time gains or loses at most one part in this many.
pub const SLEW_RATIO: u64 = 20;

/// Ledger time as one host has carried it on by its boot clock, which nobody can set.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ClockCount {
    pub epoch: Epoch,
    /// What a leader last told the host, while the time was not in dispute.
    pub synced_at: Time,
    pub elapsed: Span,
}

impl ClockCount {
    pub fn now(self) -> Time {
        self.synced_at + self.elapsed
    }

    pub fn after(self, more: Span) -> Self {
        Self { elapsed: self.elapsed + more, ..self }
    }

    /// The latest of several. A boot clock misses time in which its machine was paused, and an old count misses slews.
    pub fn best(counts: impl IntoIterator<Item = Self>) -> Option<Self> {
        let freshness = |count: &Self| Span::from_millis(count.synced_at.millis().unsigned_abs() / SLEW_RATIO);
        counts.into_iter().max_by_key(|count| (count.epoch, count.now() + freshness(count)))
    }
}

/// How far ledger time was ahead of UTC when an operator accepted an earlier time. It runs slow until the two meet.
///
/// Users write and read UTC, so their times are converted. The default converts nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ClockOffset {
    /// In UTC.
    pub since: Time,
    pub ahead: Span,
}

impl ClockOffset {
    pub fn between(utc: Time, ledger: Time) -> Self {
        // From a whole second, so that the whole seconds which people write convert back exactly.
        let since = Time::from_millis(utc.millis() - utc.millis().rem_euclid(1000));
        Self { since, ahead: ledger.since(utc) + Span::from_millis(utc.since(since).millis() / SLEW_RATIO) }
    }

    /// What is left of it at that UTC.
    pub fn ahead_at(self, utc: Time) -> Span {
        Span::from_millis(self.ahead.millis().saturating_sub(utc.since(self.since).millis() / SLEW_RATIO))
    }

    pub fn to_ledger(self, utc: Time) -> Time {
        utc + self.ahead_at(utc)
    }

    pub fn to_utc(self, ledger: Time) -> Time {
        let lost = ledger.since(self.since + self.ahead).millis() / (SLEW_RATIO - 1);
        ledger - Span::from_millis(self.ahead.millis().saturating_sub(lost))
    }

    /// Converts each time in one of the ledger's own sentences.
    pub fn message_in_utc(self, sentence: &str) -> String {
        let convert = |word: &str| {
            let written = word.trim_matches(|c: char| !c.is_ascii_alphanumeric());
            let time = Time::from_millis(written.parse::<jiff::Timestamp>().ok()?.as_millisecond());
            Some(word.replace(written, &self.to_utc(time).to_string()))
        };
        sentence.split_inclusive(' ').map(|word| convert(word).unwrap_or_else(|| word.to_owned())).collect()
    }
}

/// How ledger time stands to the controllers' clocks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ClockState {
    #[default]
    Trusted,
    /// They are far apart. Decisions that the time drives wait for an operator, or for the clocks to return.
    Disputed,
    /// An operator accepted an earlier time. Ledger time cannot run backwards, so it runs slow until they meet.
    Ahead,
}
