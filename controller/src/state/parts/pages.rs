//! A set of an array's indices as pages of bits, so that one task's change writes one short row.

use std::io;

use berth_ledger::IndexSet;

use crate::schema::store::Part;
use crate::state::keys;
use crate::state::tables::{RowChange, Tables};

const INDICES_PER_PAGE: u32 = 1024;

/// The rows that turn the pages of `old` into those of `new`. An empty page has no row.
pub(super) fn changed_rows(part: &Part, old: &IndexSet, new: &IndexSet) -> Vec<RowChange> {
    let changed = old.symmetric_difference(new);
    let pages = changed.runs().map(|(first, last)| (first / INDICES_PER_PAGE, last / INDICES_PER_PAGE));
    IndexSet::from_runs(pages).iter().map(|page| (keys::page(part, page), encode(new, page))).collect()
}

fn encode(set: &IndexSet, page: u32) -> Option<Vec<u8>> {
    let (start, mut bits) = (page * INDICES_PER_PAGE, vec![0; INDICES_PER_PAGE as usize / 8]);
    for (first, last) in set.runs_within(start, start + (INDICES_PER_PAGE - 1)) {
        (first - start..=last - start).for_each(|bit| bits[bit as usize / 8] |= 1 << (bit % 8));
    }
    bits.iter().any(|&byte| byte != 0).then_some(bits)
}

pub(super) fn read<T: Tables + ?Sized>(tables: &T, part: &Part) -> io::Result<IndexSet> {
    let mut indices = Vec::new();
    for row in tables.with_prefix(keys::part(part)) {
        let (key, bits) = row?;
        let start = key.last_chunk().copied().map_or(0, u32::from_be_bytes).saturating_mul(INDICES_PER_PAGE);
        let is_set = |bit: &u32| bits.get(*bit as usize / 8).is_some_and(|byte| byte >> (bit % 8) & 1 == 1);
        indices.extend((0..INDICES_PER_PAGE).filter(is_set).map(|bit| start.saturating_add(bit)));
    }
    Ok(IndexSet::from_runs(indices.into_iter().map(|index| (index, index))))
}
