//! Bounds the scripts and environments that are kept for ended jobs. Admission bounds those of live jobs.
//!
//! Each user's ended jobs are listed in order of their end, with their sizes. Past the user's bound, the oldest lose
//! their commands and keep their records.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Debug;
use std::io;

use berth_ledger::{Allocation, AllocationDiff, AllocationId, Ledger, UserName};

use super::effects::Effects;
use super::keys;
use super::tables::{RowChange, Tables, invalid};

/// This bounds what one proposal deletes for one user. Later proposals delete the rest.
const MAX_DROPPED_PER_PROPOSAL: usize = 10_000;

/// The bytes that are listed for each user.
#[derive(Clone, Debug, Default)]
pub(super) struct EndedWork(BTreeMap<UserName, u64>);

impl EndedWork {
    pub fn load(tables: &impl Tables) -> io::Result<Self> {
        let total = |(key, value): super::Row| {
            let user = String::from_utf8_lossy(&key[keys::ENDED_WORK_TOTALS.len()..]).parse().map_err(invalid)?;
            Ok((user, keys::last_number(&value).unwrap_or(0)))
        };
        tables.scan(keys::ENDED_WORK_TOTALS).map(|row| total(row?)).collect::<io::Result<_>>().map(Self)
    }

    /// Call it once for each proposal, after its entries.
    pub fn trim(&mut self, ledger: &Ledger, tables: &impl Tables, effects: &mut Effects) -> io::Result<()> {
        let mut grown = BTreeSet::new();
        for AllocationDiff { after, .. } in &effects.diffs {
            let (user, bytes) = (&after.submission.user, after.own_work_bytes());
            let Some(at) = after.ended_at().filter(|_| bytes > 0) else { continue };
            effects.rows.push((keys::ended_work(user, at, after.version, after.id), Some(bytes.to_be_bytes().into())));
            *self.0.entry(user.clone()).or_default() += bytes;
            grown.insert(user.clone());
        }
        let mut to_check = grown.clone();
        if effects.history_before.is_some() {
            to_check.extend(self.0.keys().cloned());
        }
        for user in to_check {
            let before = self.0[&user];
            let total = drop_oldest(&user, before, ledger, tables, effects)?;
            if total == before && !grown.contains(&user) {
                continue;
            }
            effects.rows.push((keys::ended_work_total(&user), (total > 0).then(|| total.to_be_bytes().into())));
            if total > 0 {
                self.0.insert(user, total);
            } else {
                self.0.remove(&user);
            }
        }
        Ok(())
    }
}

/// Takes a user's oldest jobs off the list while they have expired or the `total` is past the bound. Returns the new
/// total.
fn drop_oldest(
    user: &UserName,
    mut total: u64,
    ledger: &Ledger,
    tables: &impl Tables,
    effects: &mut Effects,
) -> io::Result<u64> {
    let bound = ledger.policy().bounds.script_bytes_per_user();
    let first_unexpired = effects.history_before.map(|at| keys::ended_work(user, at, 0, AllocationId(0)));
    if total <= bound && first_unexpired.is_none() {
        return Ok(total);
    }
    let prefix = keys::all_ended_work(user);
    for row in tables.scan(&prefix).take(MAX_DROPPED_PER_PROPOSAL) {
        let (key, size) = row?;
        let has_expired = first_unexpired.as_ref().is_some_and(|first| *key < **first);
        if !key.starts_with(&prefix) || total <= bound && !has_expired {
            break;
        }
        // An expired job's command is deleted with the rest of its history, and a job that was queued again still
        // needs its own.
        let dropped = keys::last_id(&key).filter(|&id| !has_expired && ledger.allocation(id).is_none());
        effects.rows.extend(dropped.map(|id| (keys::work(id, 0), None)));
        effects.rows.push((key.into(), None));
        total = total.saturating_sub(keys::last_number(&size).unwrap_or(0));
    }
    Ok(total)
}

/// A step never runs twice, so its command goes when it ends.
pub(super) fn ended_step_rows(before: Option<&Allocation>, after: &Allocation) -> Vec<RowChange> {
    let steps_of = |allocation: &Allocation| {
        let live_run = allocation.run().filter(|_| allocation.is_live());
        BTreeSet::from_iter(live_run.into_iter().flat_map(|run| &run.steps).map(|step| step.number))
    };
    let ended = &before.map(steps_of).unwrap_or_default() - &steps_of(after);
    ended.into_iter().map(|number| (keys::work(after.id, number), None)).collect()
}
