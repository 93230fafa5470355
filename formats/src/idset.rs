//! Sets of indices, written `0-3,8,10-11`, as in Flux's RFC 22.

use std::fmt::Display;

use berth_ledger::BitSet;

use crate::text::{number, quoted};

pub const MAX_ID: u32 = 1 << 20;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum IdsetError {
    #[error("{} is not an index from 0 to {MAX_ID} or a range of them; write a list such as 0-3,8", quoted(.0))]
    NotARange(String),
    #[error("{} is out of order; list each index once, from low to high", quoted(.0))]
    OutOfOrder(String),
}

pub fn parse(text: &str) -> Result<BitSet, IdsetError> {
    Ok(runs(text)?.into_iter().flat_map(|(first, last)| first..=last).collect())
}

/// The ranges as they were written. Each includes both of its ends.
pub(crate) fn runs(text: &str) -> Result<Vec<(u32, u32)>, IdsetError> {
    let text = text.trim();
    let list = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(text);
    let mut runs: Vec<(u32, u32)> = Vec::new();
    for item in list.split(',').map(str::trim).filter(|_| !list.is_empty()) {
        let (first, last) = item.split_once('-').unwrap_or((item, item));
        let (first, last) = index(first).zip(index(last)).ok_or_else(|| IdsetError::NotARange(item.to_owned()))?;
        if runs.last().is_some_and(|run| first <= run.1) || last < first {
            return Err(IdsetError::OutOfOrder(item.to_owned()));
        }
        runs.push((first, last));
    }
    Ok(runs)
}

fn index(text: &str) -> Option<u32> {
    number(text).filter(|id| *id <= MAX_ID && (text == "0" || !text.starts_with('0')))
}

/// The ids may come in any order, and more than once.
pub fn format(ids: impl IntoIterator<Item = u32>) -> String {
    let mut ids: Vec<u32> = ids.into_iter().collect();
    ids.sort_unstable();
    ids.dedup();
    let runs = ids.chunk_by(|low, high| low + 1 == *high).map(|run| (run[0], run[run.len() - 1]));
    format_runs(runs)
}

/// Each run is its first id and its last.
pub fn format_runs<T: Display + PartialEq>(runs: impl IntoIterator<Item = (T, T)>) -> String {
    let range = |(first, last): (T, T)| if first == last { first.to_string() } else { format!("{first}-{last}") };
    Vec::from_iter(runs.into_iter().map(range)).join(",")
}
