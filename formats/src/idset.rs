//! Sets of indices, written `0-3,8,10-11`, as in Flux's RFC 22.

use berth_ledger::BitSet;

use crate::text::{number, quoted};

pub const MAX_ID: u32 = 1 << 20;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum IdsetError {
    #[error("{0} is not an index from 0 to {MAX_ID} or a range of them; write a list such as 0-3,8")]
    NotARange(String),
    #[error("{0} is out of order; list each index once, from low to high")]
    OutOfOrder(String),
}

pub fn parse(text: &str) -> Result<BitSet, IdsetError> {
    let text = text.trim();
    let list = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(text);
    let mut ids = BitSet::default();
    if list.is_empty() {
        return Ok(ids);
    }
    let mut least = 0;
    for item in list.split(',').map(str::trim) {
        let (first, last) = item.split_once('-').unwrap_or((item, item));
        let (first, last) = index(first).zip(index(last)).ok_or_else(|| IdsetError::NotARange(quoted(item)))?;
        if first < least || last < first {
            return Err(IdsetError::OutOfOrder(quoted(item)));
        }
        (first..=last).for_each(|id| ids.insert(id));
        least = last + 1;
    }
    Ok(ids)
}

fn index(text: &str) -> Option<u32> {
    number(text).filter(|id| *id <= MAX_ID && (text == "0" || !text.starts_with('0')))
}

/// The ids may come in any order, and more than once.
pub fn format(ids: impl IntoIterator<Item = u32>) -> String {
    let mut ids: Vec<u32> = ids.into_iter().collect();
    ids.sort_unstable();
    ids.dedup();
    let range = |run: &[u32]| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    };
    ids.chunk_by(|low, high| low + 1 == *high).map(range).collect::<Vec<_>>().join(",")
}
