//! What follows from a change on every replica alike: preemption, charges, an array's progress, and fates to keep.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::completeness::checked_allocation;
use super::preemption::Victims;
use super::transaction::{Transaction, Undo, set_or_remove};
use crate::base::AllocationId;
use crate::error::ApplyError;
use crate::model::allocation::{Allocation, AllocationRecord, ArrayProgress, DependencyResult, Phase};
use crate::model::placement::{Placement, gpu_ms};
use crate::model::policy::Charge;
use crate::model::run::EndState;

impl Transaction<'_> {
    pub(super) fn shorten_victims(&mut self, victims: Victims) -> Result<(), ApplyError> {
        for (id, end) in victims {
            let mut record = AllocationRecord::clone(self.ledger.live(id)?);
            record.version += 1;
            if let Phase::Running(run) | Phase::Releasing(run, _) = &mut record.phase {
                Arc::<Placement>::make_mut(&mut run.placement).window.end = end;
            }
            self.put(checked_allocation(record)?);
        }
        Ok(())
    }

    /// Charges a run that has just ended to its user and its account.
    pub(super) fn charge(&mut self, ended: &Allocation) {
        let (now, half_life) = (self.ledger.header.time, self.ledger.policy().half_life);
        let Some(held) = ended.visible_window().filter(|_| ended.run().is_some()) else { return };
        let gpu_ms = u64::try_from(gpu_ms(ended.charged_milli_gpus(), held.length())).unwrap_or(u64::MAX);
        for payer in ended.submission.payers().filter(|_| gpu_ms > 0) {
            let faded = self.ledger.charges.get(&payer).copied().unwrap_or_default().decayed_to(now, half_life);
            let old = self
                .ledger
                .charges
                .insert(payer.clone(), Charge { gpu_ms: faded.gpu_ms.saturating_add(gpu_ms), ..faded });
            self.undo.push(Undo::Charge(payer, old));
        }
    }

    /// At the commit, since a task that has ended may be queued again within the entry.
    pub(super) fn update_arrays(&mut self) -> Result<(), ApplyError> {
        let mut arrays = BTreeMap::new();
        for allocation in self.changed_allocations().into_iter().filter_map(|id| self.ledger.allocation(id)) {
            let task = allocation.request().options.task;
            let array = self.ledger.allocation(task.map_or(allocation.id, |task| task.array));
            let Some(array) = array.filter(|array| array.progress.is_some() && array.is_live()) else { continue };
            let record = arrays.entry(array.id).or_insert_with(|| AllocationRecord::clone(array));
            let Some((task, progress)) = task.zip(record.progress.as_mut()) else { continue };
            progress.succeeded.remove(task.index);
            progress.failed.remove(task.index);
            match &allocation.phase {
                Phase::Ended { outcome, .. } if outcome.end_state == EndState::Completed => {
                    progress.succeeded.insert(task.index)
                }
                Phase::Ended { .. } => progress.failed.insert(task.index),
                _ => {}
            }
        }
        for (id, mut record) in arrays {
            let is_over =
                |progress: &&ArrayProgress| progress.waiting.is_empty() && self.ledger.live_task_count(id) == 0;
            if let Some(outcome) = record.progress.as_deref().filter(is_over).map(ArrayProgress::outcome) {
                (record.phase, record.held) = (Phase::Ended { at: self.ledger.header.time, outcome, run: None }, None);
            }
            if record != ***self.ledger.live(id)? {
                record.version += 1;
                self.put(checked_allocation(record)?);
            }
        }
        Ok(())
    }

    /// Keeps the fate of whatever has ended for exactly as long as something depends on it.
    pub(super) fn update_dependency_results(&mut self) {
        let mut targets = self.changed_allocations();
        for undo in &self.undo {
            match undo {
                Undo::Allocation(_, Some(old)) => targets.extend(old.dependency_targets()),
                Undo::DependencyResult(id, _) => drop(targets.insert(*id)),
                _ => {}
            }
        }
        for id in targets {
            let kept = self.ledger.dependency_results.get(&id);
            let is_needed = self.ledger.dependents(id).next().is_some();
            let fate =
                self.ledger.allocation(id).map_or(kept.cloned(), |it| DependencyResult::of(it)).filter(|_| is_needed);
            if fate.as_ref() != kept {
                self.put_dependency_result(id, fate);
            }
        }
    }

    pub(super) fn put_dependency_result(&mut self, id: AllocationId, fate: Option<DependencyResult>) {
        let old = set_or_remove(&mut self.ledger.dependency_results, id, fate);
        self.undo.push(Undo::DependencyResult(id, old));
    }

    fn changed_allocations(&self) -> BTreeSet<AllocationId> {
        self.undo.iter().filter_map(|undo| if let Undo::Allocation(id, _) = undo { Some(*id) } else { None }).collect()
    }
}
