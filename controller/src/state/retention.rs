//! The rows to delete when history, events and idempotency records expire.

use std::io;
use std::ops::Range;

use berth_ledger::{AllocationId, Time};

use super::tables::{RowChange, Tables};
use super::{keys, parts};

pub(super) fn expired_idempotency_rows(tables: &impl Tables, before: Time) -> io::Result<Vec<RowChange>> {
    delete_range(tables, keys::IDEMPOTENCY_RECORDS, &keys::idempotency_records(before, 0))
}

/// A row stays for as long as its last event does.
pub(super) fn expired_event_rows(tables: &impl Tables, revisions: Range<u64>) -> io::Result<Vec<RowChange>> {
    delete_range(tables, &keys::events(revisions.start), &keys::events(revisions.end))
}

pub(super) fn expired_history_rows(tables: &impl Tables, before: Time, revision: u64) -> io::Result<Vec<RowChange>> {
    let mut deletions = delete_range(tables, keys::ENDED_BY_TIME, &keys::ended_by_time(before, AllocationId(0)))?;
    for id in Vec::from_iter(deletions.iter().filter_map(|(key, _)| keys::last_id(key))) {
        deletions.push((keys::ended(id), None));
        deletions.extend(parts::retire_all(tables, id, revision)?);
        for all_of in [keys::all_work, keys::all_tasks] {
            deletions.extend(delete_range(tables, &all_of(id), &all_of(AllocationId(id.0 + 1)))?);
        }
    }
    Ok(deletions)
}

fn delete_range(tables: &impl Tables, first: &[u8], end: &[u8]) -> io::Result<Vec<RowChange>> {
    let rows = tables.scan(first).take_while(|row| row.as_ref().map_or(true, |(key, _)| **key < *end));
    rows.map(|row| Ok((row?.0.into(), None))).collect()
}
