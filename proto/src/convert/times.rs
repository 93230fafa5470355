//! Timestamps and durations.

use berth_ledger::{Span, Time};
use prost_types::{Duration, Timestamp};

use super::error::InvalidMessage;

/// The years 1 to 9999, as protobuf allows.
const TIMESTAMP_SECONDS: std::ops::RangeInclusive<i64> = -62_135_596_800..=253_402_300_799;

const NANOS: std::ops::Range<i32> = 0..1_000_000_000;

pub fn timestamp(time: Time) -> Timestamp {
    let seconds = time.millis().div_euclid(1000).clamp(*TIMESTAMP_SECONDS.start(), *TIMESTAMP_SECONDS.end());
    Timestamp { seconds, nanos: time.millis().rem_euclid(1000) as i32 * 1_000_000 }
}

pub fn time(field: &str, Timestamp { seconds, nanos }: Timestamp) -> Result<Time, InvalidMessage> {
    if !TIMESTAMP_SECONDS.contains(&seconds) || !NANOS.contains(&nanos) {
        return Err(InvalidMessage::field(field, "it is not a time between the years 1 and 9999"));
    }
    Ok(Time::from_millis(seconds * 1000 + i64::from(nanos / 1_000_000)))
}

pub fn duration(span: Span) -> Duration {
    Duration { seconds: (span.millis() / 1000) as i64, nanos: (span.millis() % 1000) as i32 * 1_000_000 }
}

pub fn span(field: &str, Duration { seconds, nanos }: Duration) -> Result<Span, InvalidMessage> {
    if seconds < 0 || !NANOS.contains(&nanos) {
        return Err(InvalidMessage::field(field, "it is not a length of time from zero up"));
    }
    Ok(Span::from_secs(seconds as u64) + Span::from_millis(nanos as u64 / 1_000_000))
}
