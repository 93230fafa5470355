//! Deletes what has expired and indexes what format 1 stored, in steps of bounded size.
//!
//! A `Prune` only moves the history's horizon, and takes one step. While work is left, the leader proposes further
//! steps, and each proposal that ends allocations deletes more than it adds. How far each task has come is replicated.

use std::collections::BTreeSet;
use std::io;
use std::ops::Range;

use berth_ledger::{AllocationId, Time};
use prost::Message;

use super::effects::Effects;
use super::registry::FORMAT_2_VERSION;
use super::replicated::State;
use super::tables::{RowChange, Tables};
use super::{index, keys, parts};
use crate::schema::store;

/// The size of a step, in rows, which makes a few milliseconds.
const ROWS_PER_STEP: usize = 4096;
/// What an allocation counts as, beside the rows that grow with its tasks or its nodes.
const ROWS_PER_ALLOCATION: usize = 12;

impl State {
    /// The proposal that takes the next step, if any is owed.
    pub fn upkeep_proposal(&self) -> Option<Vec<u8>> {
        let store::Upkeep { has_expired_history, ended_work_from, unindexed_from, .. } = &*self.upkeep;
        let is_owed = *has_expired_history || !ended_work_from.is_empty() || !unindexed_from.is_empty();
        is_owed.then(|| store::Proposal { upkeep: true, ..Default::default() }.encode_to_vec())
    }

    /// Whether every ended allocation has its rows in the indexes.
    pub fn is_history_indexed(&self) -> bool {
        self.is_in_format_2() && self.upkeep.unindexed_from.is_empty()
    }

    pub(super) fn is_in_format_2(&self) -> bool {
        self.registry.version() >= FORMAT_2_VERSION
    }

    /// For the migration from format 1, whose history has no indexes.
    pub(super) fn begin_indexing(&mut self, tables: &impl Tables, rows: &mut Vec<RowChange>) -> io::Result<()> {
        let unindexed_from = tables.scan(keys::ENDED_BY_TIME).next().transpose()?.unwrap_or_default().0.into();
        self.save_upkeep(store::Upkeep { unindexed_from, ..Default::default() }, rows);
        Ok(())
    }

    /// The leader chooses `keys_before` so that few keys lie before it.
    pub(super) fn prune(
        &mut self,
        keys_before: Time,
        history_before: Time,
        tables: &impl Tables,
        effects: &mut Effects,
    ) -> io::Result<()> {
        let mut upkeep = store::Upkeep::clone(&self.upkeep);
        let first_kept = keys::idempotency_records(keys_before, 0);
        let first = keys::idempotency_records(Time::from_millis(upkeep.keys_before), 0);
        effects.rows.extend(delete_range(tables, &first, &first_kept)?);
        effects.idempotency_records.retain(|&at, _| at >= keys_before);

        upkeep.keys_before = keys_before.min(self.ledger.header().time).millis();
        (upkeep.history_before, upkeep.has_expired_history) = (history_before.millis(), true);
        if self.is_in_format_2() {
            effects.pruned = true;
            self.save_upkeep(upkeep, &mut effects.rows);
            return Ok(());
        }
        // Another replica may have applied this entry under the first release, which deletes all at once.
        let deletions = self.expire_history(&mut upkeep, usize::MAX, &BTreeSet::new(), tables)?;
        effects.rows.splice(..0, deletions);
        Ok(())
    }

    /// Call it once for each proposal, after its entries.
    pub(super) fn keep_up_with_expiry(&mut self, tables: &impl Tables, effects: &mut Effects) -> io::Result<()> {
        let ended = effects.diffs.iter().filter_map(|diff| Some((diff.after.ended_at()?, diff.after.id)));
        let (count, first) = (ended.clone().count(), ended.min());
        if !effects.pruned && count == 0 || !self.is_in_format_2() {
            return Ok(());
        }
        let mut upkeep = store::Upkeep::clone(&self.upkeep);
        if upkeep.has_expired_history {
            let rows = usize::from(effects.pruned) * ROWS_PER_STEP + 2 * count * (ROWS_PER_ALLOCATION + 1);
            let changed = effects.diffs.iter().map(|diff| diff.after.id).collect();
            // These deletions go first, so that they remove nothing that this proposal writes.
            let deletions = self.expire_history(&mut upkeep, rows, &changed, tables)?;
            effects.rows.splice(..0, deletions);
        }
        // What a node brings back after a restore may have ended long ago.
        if let Some(key) = first.map(|(at, id)| keys::ended_by_time(at, id)).filter(|key| *key < upkeep.history_from) {
            (upkeep.history_from, upkeep.tasks_from) = (key, Vec::new());
        }
        self.save_upkeep(upkeep, &mut effects.rows);
        Ok(())
    }

    /// Applies a proposal from [`upkeep_proposal`](Self::upkeep_proposal).
    pub(super) fn take_upkeep_step(&mut self, tables: &impl Tables, rows: &mut Vec<RowChange>) -> io::Result<()> {
        let mut upkeep = store::Upkeep::clone(&self.upkeep);
        // The tasks take turns, since one must not see rows that another deletes in the same step.
        upkeep.steps += 1;
        let owed = [upkeep.has_expired_history, !upkeep.ended_work_from.is_empty(), !upkeep.unindexed_from.is_empty()];
        match (0..3).map(|offset| (upkeep.steps as usize + offset) % 3).find(|&task| owed[task]) {
            Some(0) => rows.extend(self.expire_history(&mut upkeep, ROWS_PER_STEP, &BTreeSet::new(), tables)?),
            Some(1) => {
                let before = Time::from_millis(upkeep.history_before);
                upkeep.ended_work_from =
                    self.ended_work.expire(&upkeep.ended_work_from, before, ROWS_PER_STEP, tables, rows)?;
            }
            Some(_) => upkeep.unindexed_from = index_history(&upkeep.unindexed_from, tables, rows)?,
            None => return Ok(()),
        }
        self.save_upkeep(upkeep, rows);
        Ok(())
    }

    fn save_upkeep(&mut self, upkeep: store::Upkeep, rows: &mut Vec<RowChange>) {
        if *self.upkeep != upkeep {
            rows.push((keys::UPKEEP.to_vec(), Some(upkeep.encode_to_vec())));
            self.upkeep = upkeep.into();
        }
    }

    /// Deletes about `max_rows` rows of the oldest history. It passes over the `changed` allocations, which this
    /// proposal has taken out of the history.
    fn expire_history(
        &self,
        upkeep: &mut store::Upkeep,
        mut max_rows: usize,
        changed: &BTreeSet<AllocationId>,
        tables: &impl Tables,
    ) -> io::Result<Vec<RowChange>> {
        let first_kept = keys::ended_by_time(Time::from_millis(upkeep.history_before), AllocationId(0));
        let mut deletions = Vec::new();
        // Each scan begins where the last one stopped, since RocksDB is slow to step over what has been deleted.
        for row in tables.scan_before(keys::ENDED_BY_TIME.max(&upkeep.history_from), &first_kept) {
            let (key, index_rows) = row?;
            let Some(id) = keys::last_id(&key) else { continue };
            if *key != *upkeep.history_from {
                (upkeep.history_from, upkeep.tasks_from) = (key.to_vec(), Vec::new());
            }
            if changed.contains(&id) {
                continue;
            }
            let next = AllocationId(id.0 + 1);
            for task in tables.scan_before(&keys::all_tasks(id).max(upkeep.tasks_from.clone()), &keys::all_tasks(next))
            {
                let (task, _) = task?;
                if max_rows == 0 {
                    upkeep.tasks_from = task.into();
                    return Ok(deletions);
                }
                max_rows -= 1;
                deletions.push((task.into(), None));
            }
            if max_rows == 0 {
                return Ok(deletions);
            }
            max_rows = max_rows.saturating_sub(ROWS_PER_ALLOCATION);
            deletions.extend([(key.into(), None), (keys::ended(id), None)]);
            index::ended::remove_listed(id, &index_rows, &mut deletions);
            deletions.extend(parts::retire_all(tables, id, self.revision)?);
            deletions.extend(delete_range(tables, &keys::all_work(id), &keys::all_work(next))?);
            if upkeep.ended_work_from.is_empty() && !self.ended_work.is_empty() {
                upkeep.ended_work_from = keys::ENDED_WORK.to_vec();
            }
        }
        upkeep.has_expired_history = false;
        Ok(deletions)
    }
}

/// Indexes some of the history from the key `first` on. Returns the key to go on from, or nothing at the end.
fn index_history(first: &[u8], tables: &impl Tables, rows: &mut Vec<RowChange>) -> io::Result<Vec<u8>> {
    let mut cost = 0;
    for row in tables.scan(first) {
        let (key, index_rows) = row?;
        if cost >= ROWS_PER_STEP {
            return Ok(key.into());
        }
        cost += 1;
        let Some(id) = keys::last_id(&key).filter(|_| index_rows.is_empty()) else { continue };
        // A record that cannot be read is for the audit to report.
        if let Some(Ok(ended)) = tables.record(id)?
            && let Some(at) = ended.ended_at()
        {
            cost += ROWS_PER_ALLOCATION + ended.placement().map_or(0, |placement| placement.shares.len());
            index::ended::add(&ended, at, rows);
        }
    }
    Ok(Vec::new())
}

/// A row stays for as long as its last event does.
pub(super) fn expired_event_rows(tables: &impl Tables, revisions: Range<u64>) -> io::Result<Vec<RowChange>> {
    delete_range(tables, &keys::events(revisions.start), &keys::events(revisions.end))
}

fn delete_range(tables: &impl Tables, first: &[u8], end: &[u8]) -> io::Result<Vec<RowChange>> {
    tables.scan_before(first, end).map(|row| Ok((row?.0.into(), None))).collect()
}
