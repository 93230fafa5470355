//! Between the ledger's types and the wire's: `From<&T>` outwards, `TryFrom` inwards.
//!
//! Stored data is decoded by these too, so they enforce no limit. Whoever admits a value calls its `validate`.

mod allocation;
mod clock;
mod hardware;
mod layout;
mod nested;
mod patch;
mod policy;
mod request;
mod step;
mod terms;

pub use hardware::clock_skew_warning;

use std::str::FromStr;

use berth_ledger::{BitSet, InvalidName, Name, Span, Time};
pub use prost_types::{Duration, Timestamp};
pub use step::{step_parts, step_tasks};
pub use terms::indices;

use crate::refusal::Reason;

/// A message that cannot mean anything, with the field at fault.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct InvalidMessage(pub String);

impl InvalidMessage {
    pub fn field(field: &str, cause: impl std::fmt::Display) -> Self {
        Self(format!("{field}: {cause}"))
    }
}

// BRIDGE: these three will be variants.
impl InvalidMessage {
    /// An agent described a node other than the one that its certificate names.
    pub fn wrong_node(certified: &berth_ledger::NodeName, described: &berth_ledger::NodeName) -> Self {
        Self(format!("this agent's certificate is for node {certified}, so it cannot describe {described}"))
    }
}

impl From<berth_ledger::InvalidRequest> for InvalidMessage {
    fn from(cause: berth_ledger::InvalidRequest) -> Self {
        Self(cause.to_string())
    }
}

impl From<berth_ledger::NameLengthError> for InvalidMessage {
    fn from(cause: berth_ledger::NameLengthError) -> Self {
        Self(cause.to_string())
    }
}

// BRIDGE
impl From<InvalidMessage> for berth_ledger::InvalidRequest {
    fn from(cause: InvalidMessage) -> Self {
        Self::Contradiction(cause.0)
    }
}

impl From<InvalidMessage> for tonic::Status {
    fn from(malformed: InvalidMessage) -> Self {
        Reason::Malformed.status(malformed)
    }
}

pub fn required<T>(field: &str, value: Option<T>) -> Result<T, InvalidMessage> {
    value.ok_or_else(|| InvalidMessage::field(field, "it is required"))
}

pub fn name<T: FromStr<Err = InvalidName>>(field: &str, text: &str) -> Result<T, InvalidMessage> {
    text.parse().map_err(|cause| InvalidMessage::field(field, cause))
}

/// Empty text means none.
pub fn optional_name<T: FromStr<Err = InvalidName>>(field: &str, text: &str) -> Result<Option<T>, InvalidMessage> {
    (!text.is_empty()).then(|| name(field, text)).transpose()
}

pub fn names<T: FromStr<Err = InvalidName>, C: FromIterator<T>>(
    field: &str,
    texts: &[String],
) -> Result<C, InvalidMessage> {
    texts.iter().map(|text| name(field, text)).collect()
}

/// Unlike [`name`], of any length.
pub fn stored_name<T: Name>(field: &str, text: &str) -> Result<T, InvalidMessage> {
    T::from_stored(text).map_err(|cause| InvalidMessage::field(field, cause))
}

fn optional_stored_name<T: Name>(field: &str, text: &str) -> Result<Option<T>, InvalidMessage> {
    (!text.is_empty()).then(|| stored_name(field, text)).transpose()
}

pub fn stored_names<T: Name, C: FromIterator<T>>(field: &str, texts: &[String]) -> Result<C, InvalidMessage> {
    texts.iter().map(|text| stored_name(field, text)).collect()
}

pub fn decode_each<M, T: TryFrom<M, Error = InvalidMessage>>(messages: Vec<M>) -> Result<Vec<T>, InvalidMessage> {
    messages.into_iter().map(T::try_from).collect()
}

pub fn to_strings<T: ToString>(names: impl IntoIterator<Item = T>) -> Vec<String> {
    names.into_iter().map(|name| name.to_string()).collect()
}

/// A count for each node, as Slurm's variables give them: `8(x2),4`.
pub fn format_per_node_counts(counts: &[u32]) -> String {
    let run = |run: &[u32]| if run.len() == 1 { run[0].to_string() } else { format!("{}(x{})", run[0], run.len()) };
    to_strings(counts.chunk_by(PartialEq::eq).map(run)).join(",")
}

pub fn cores(field: &str, indices: &[u32]) -> Result<BitSet, InvalidMessage> {
    match indices.iter().find(|&&index| index >= BitSet::CAPACITY) {
        Some(index) => Err(InvalidMessage::field(field, format_args!("no node has a core {index}"))),
        None => Ok(indices.iter().copied().collect()),
    }
}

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

/// Both directions for an enum without fields. Inwards, the wire's `Unspecified` gives `None`.
macro_rules! mirror_enum {
    ($ours:ty, $wire:ty, $($variant:ident),+) => {
        impl From<$ours> for $wire {
            fn from(ours: $ours) -> Self {
                match ours {
                    $(<$ours>::$variant => Self::$variant,)+
                }
            }
        }

        impl $wire {
            pub fn decode(field: &str, number: i32) -> Result<Option<$ours>, $crate::convert::InvalidMessage> {
                match Self::try_from(number).map_err(|cause| $crate::convert::InvalidMessage::field(field, cause))? {
                    Self::Unspecified => Ok(None),
                    $(Self::$variant => Ok(Some(<$ours>::$variant)),)+
                }
            }
        }
    };
}
use mirror_enum;
