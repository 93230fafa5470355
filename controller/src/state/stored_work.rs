//! Bounds the scripts and environments that are kept for ended jobs. Admission bounds those of live jobs.
//!
//! Each user's ended jobs are listed in order of their end, with their sizes. Past the user's bound, the oldest lose
//! their commands and keep their records.

use std::collections::BTreeSet;
use std::fmt::Debug;
use std::io;

use berth_ledger::{Allocation, AllocationDiff, AllocationId, Ledger, Time, UserName};
use imbl::OrdMap;

use super::effects::Effects;
use super::keys;
use super::tables::{RowChange, Tables, invalid};

/// This bounds what one proposal deletes for one user. Later proposals delete the rest.
const MAX_DROPPED_PER_PROPOSAL: usize = 10_000;

/// The bytes that are listed for each user.
#[derive(Clone, Debug, Default)]
pub(super) struct EndedWork(OrdMap<UserName, u64>);

impl EndedWork {
    pub fn load(tables: &impl Tables) -> io::Result<Self> {
        let total = |(key, value): super::Row| {
            Ok((parse_user(&key[keys::ENDED_WORK_TOTALS.len()..])?, keys::last_number(&value).unwrap_or(0)))
        };
        tables.scan(keys::ENDED_WORK_TOTALS).map(|row| total(row?)).collect::<io::Result<_>>().map(Self)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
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
        for user in grown {
            let total = drop_oldest(&user, self.0[&user], ledger, tables, &mut effects.rows)?;
            self.set_total(user, total, &mut effects.rows);
        }
        Ok(())
    }

    /// Takes the jobs that ended before a time off the lists, from the key `first` on. Their commands go with the rest
    /// of their history. It looks at about `max_rows` rows, and returns the key to go on from, or nothing at the end.
    pub fn expire(
        &mut self,
        first: &[u8],
        before: Time,
        mut max_rows: usize,
        tables: &impl Tables,
        rows: &mut Vec<RowChange>,
    ) -> io::Result<Vec<u8>> {
        let mut next = first.to_vec();
        while let Some((key, _)) = tables.scan(&next).next().transpose()? {
            if max_rows == 0 {
                return Ok(key.into());
            }
            let prefix = keys::user_of_ended_work(&key);
            let user = parse_user(&prefix[keys::ENDED_WORK.len()..prefix.len() - 1])?;
            let first_kept = keys::ended_work(&user, before, 0, AllocationId(0));
            let (mut freed, mut expired) = (0, tables.scan_before(&key, &first_kept));
            for row in expired.by_ref().take(max_rows) {
                let (key, size) = row?;
                freed += keys::last_number(&size).unwrap_or(0);
                rows.push((key.into(), None));
                max_rows -= 1;
            }
            next = expired.next().transpose()?.map_or([prefix, &[u8::MAX]].concat(), |(key, _)| key.into());
            max_rows = max_rows.saturating_sub(1);
            if let Some(total) = self.0.get(&user).filter(|_| freed > 0) {
                self.set_total(user, total.saturating_sub(freed), rows);
            }
        }
        Ok(Vec::new())
    }

    fn set_total(&mut self, user: UserName, total: u64, rows: &mut Vec<RowChange>) {
        rows.push((keys::ended_work_total(&user), (total > 0).then(|| total.to_be_bytes().into())));
        if total > 0 {
            self.0.insert(user, total);
        } else {
            self.0.remove(&user);
        }
    }
}

fn parse_user(name: &[u8]) -> io::Result<UserName> {
    String::from_utf8_lossy(name).parse().map_err(invalid)
}

/// Takes a user's oldest jobs off the list while the `total` is past the bound. Returns the new total.
fn drop_oldest(
    user: &UserName,
    mut total: u64,
    ledger: &Ledger,
    tables: &impl Tables,
    rows: &mut Vec<RowChange>,
) -> io::Result<u64> {
    let bound = ledger.policy().bounds.script_bytes_per_user();
    if total <= bound {
        return Ok(total);
    }
    for row in tables.with_prefix(keys::all_ended_work(user)).take(MAX_DROPPED_PER_PROPOSAL) {
        let (key, size) = row?;
        // A job that was queued again still needs its command.
        let dropped = keys::last_id(&key).filter(|&id| ledger.allocation(id).is_none());
        rows.extend(dropped.map(|id| (keys::work(id, 0), None)));
        rows.push((key.into(), None));
        total = total.saturating_sub(keys::last_number(&size).unwrap_or(0));
        if total <= bound {
            break;
        }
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
