//! Deletes parts that are out of use. Events may still name such a part, so it is listed under the present revision, and
//! goes when the events up to that revision do.

use std::io;

use berth_ledger::AllocationId;
use prost::Message;

use crate::schema::store;
use crate::schema::store::Part;
use crate::state::keys;
use crate::state::tables::{RowChange, Tables};

/// Lists those of `parts` that no other allocation names. What an array lends to its tasks stays for as long as the
/// array is in the history.
pub(super) fn retire(parts: &[Part], id: AllocationId, is_array: bool, revision: u64) -> Vec<RowChange> {
    let own = parts.iter().filter(|part| part.owner == id.0 && !(is_array && part.kind().is_lent()));
    own.map(|part| (keys::retired_part(revision, &keys::part(part)), Some(Vec::new()))).collect()
}

/// For an ended allocation whose row is dropped because it is live again.
pub fn retire_of_ended(tables: &impl Tables, id: AllocationId, revision: u64) -> io::Result<Vec<RowChange>> {
    let stored = store::Allocation::decode(&*tables.get(&keys::ended(id))?.unwrap_or_default())?;
    Ok(retire(&stored.parts, id, stored.progress.is_some(), revision))
}

/// For an allocation that leaves the history.
pub fn retire_all(tables: &impl Tables, id: AllocationId, revision: u64) -> io::Result<Vec<RowChange>> {
    let mut rows = Vec::new();
    for row in tables.with_prefix(keys::all_parts(id)) {
        rows.push((keys::retired_part(revision, keys::without_page(&row?.0)), Some(Vec::new())));
    }
    rows.dedup();
    Ok(rows)
}

/// The rows to delete once the events up to `revision` are forgotten. It gives those of `max` parts at most.
pub fn forgotten_rows(tables: &impl Tables, revision: u64, max: usize) -> io::Result<Vec<RowChange>> {
    let (end, mut deletions) = (keys::retired_part(revision + 1, &[]), Vec::new());
    for listed in tables.scan_before(keys::RETIRED_PARTS, &end).take(max) {
        let (key, _) = listed?;
        for row in tables.with_prefix(key[end.len()..].to_vec()) {
            deletions.push((row?.0.into(), None));
        }
        deletions.push((key.into(), None));
    }
    Ok(deletions)
}
