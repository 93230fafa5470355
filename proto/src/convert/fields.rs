//! Helpers for single fields: names, lists, sets of cores and enums.

use std::str::FromStr;

use berth_ledger::{BitSet, InvalidName, Name};

use super::error::InvalidMessage;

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

/// Like [`name`], but accepts any length, since another release may have admitted the name.
pub fn stored_name<T: Name>(field: &str, text: &str) -> Result<T, InvalidMessage> {
    T::from_stored(text).map_err(|cause| InvalidMessage::field(field, cause))
}

pub(super) fn optional_stored_name<T: Name>(field: &str, text: &str) -> Result<Option<T>, InvalidMessage> {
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

/// Defines the conversions in both directions for an enum without fields. Decoding `Unspecified` gives `None`.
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
pub(super) use mirror_enum;
