//! Formats times: as RFC 3339 for programs, and in the local time zone for people.

use berth_ledger::Window;
use berth_proto::{convert, v1};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde_json::Value;

use super::values::or_empty;

fn decode(at: Option<convert::Timestamp>) -> Option<Timestamp> {
    at.and_then(|at| Timestamp::new(at.seconds, at.nanos).ok())
}

pub fn rfc3339(at: Option<convert::Timestamp>) -> Option<String> {
    decode(at).map(|at| at.to_string())
}

/// Formats a time in the local zone. It is empty if there is no time.
pub fn local(at: Option<convert::Timestamp>) -> String {
    local_as(at, "%F %T %Z")
}

pub fn local_as(at: Option<convert::Timestamp>, format: &str) -> String {
    decode(at).map(|at| at.to_zoned_datetime(TimeZone::system()).strftime(format).to_string()).unwrap_or_default()
}

/// The window in which the allocation holds, or held, its devices.
pub fn window(allocation: &v1::Allocation) -> Option<Window> {
    let time = |at: Option<convert::Timestamp>| convert::time("window", at?).ok();
    Some(Window { start: time(allocation.start)?, end: time(allocation.end)? })
}

/// Formats a duration, such as `1h30m`.
pub fn duration(length: Option<convert::Duration>) -> String {
    or_empty(length.and_then(|length| convert::span("length", length).ok()))
}

/// A duration as a JSON number of seconds, which is an integer if there is no fraction.
pub fn seconds(length: Option<convert::Duration>) -> Value {
    match length {
        None => Value::Null,
        Some(convert::Duration { seconds, nanos: 0 }) => seconds.into(),
        Some(convert::Duration { seconds, nanos }) => {
            ((seconds as f64 * 1000.0 + f64::from(nanos / 1_000_000)) / 1000.0).into()
        }
    }
}
