//! How ledger time relates to other clocks.

use super::names::Epoch;
use super::time::{Span, Time};

/// Ledger time runs fast or slow by at most one part in this many.
pub const SLEW_RATIO: u64 = 20;

/// A host's own estimate of ledger time: the last time that it received, plus what its boot clock has counted since.
/// Nobody can set the boot clock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ClockCount {
    pub epoch: Epoch,
    /// The last undisputed ledger time that the host received from a leader.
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

    /// The most trustworthy of several estimates.
    ///
    /// A later estimate wins, because a boot clock misses the time for which its machine was paused. An estimate that
    /// was synced more recently gets a bonus, because an old one misses any slewing since.
    pub fn best(counts: impl IntoIterator<Item = Self>) -> Option<Self> {
        let freshness = |count: &Self| Span::from_millis(count.synced_at.millis().unsigned_abs() / SLEW_RATIO);
        counts.into_iter().max_by_key(|count| (count.epoch, count.now() + freshness(count)))
    }
}

/// How far ledger time was ahead of UTC when an operator accepted an earlier time. Ledger time runs slow until the two
/// meet.
///
/// Users write and read UTC, so their times are converted. The default converts nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ClockOffset {
    /// When the offset was measured, in UTC.
    pub since: Time,
    pub ahead: Span,
}

impl ClockOffset {
    pub fn between(utc: Time, ledger: Time) -> Self {
        // Start from a whole second, so that the whole seconds that people write convert back exactly.
        let since = Time::from_millis(utc.millis() - utc.millis().rem_euclid(1000));
        Self { since, ahead: ledger.since(utc) + Span::from_millis(utc.since(since).millis() / SLEW_RATIO) }
    }

    /// How much of the offset remains at this UTC time.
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

    /// Converts each ledger time in one of the ledger's own messages to UTC.
    pub fn message_in_utc(self, message: &str) -> String {
        let convert = |word: &str| {
            let written = word.trim_matches(|c: char| !c.is_ascii_alphanumeric());
            let time = Time::from_millis(written.parse::<jiff::Timestamp>().ok()?.as_millisecond());
            Some(word.replace(written, &self.to_utc(time).to_string()))
        };
        message.split_inclusive(' ').map(|word| convert(word).unwrap_or_else(|| word.to_owned())).collect()
    }
}

/// Whether ledger time agrees with the controllers' clocks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ClockState {
    #[default]
    Trusted,
    /// They are far apart. Decisions that depend on the time wait until an operator accepts it, or the clocks agree
    /// again.
    Disputed,
    /// An operator accepted an earlier time. Ledger time cannot run backwards, so it runs slow until they meet.
    Ahead,
}
