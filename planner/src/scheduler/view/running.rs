//! An index of the running allocations that need watching, so that no round has to look at all of them.

use std::collections::BTreeSet;

use berth_ledger::{Allocation, AllocationId, Payer, Phase, Time};

use crate::reservation::running_reservation;
use crate::scheduler::lifecycle::awaits_launch;

#[derive(Default)]
pub struct RunningIndex {
    awaiting_launch: BTreeSet<AllocationId>,
    reservations: BTreeSet<AllocationId>,
    cut_short: BTreeSet<(Time, AllocationId)>,
    cut_short_by_payer: BTreeSet<(Payer, Time, AllocationId)>,
}

/// When a running preemptible job is warned, if its window ends before its limit.
pub fn early_warning(job: &Allocation) -> Option<Time> {
    let is_cut_short =
        job.request().options.preemptible && matches!(job.phase, Phase::Running(_)) && job.is_cut_short();
    job.deadline().filter(|_| is_cut_short).map(|deadline| job.warning_time(deadline))
}

impl RunningIndex {
    pub(super) fn update(&mut self, before: Option<&Allocation>, after: &Allocation) {
        let id = after.id;
        set_membership(&mut self.awaiting_launch, id, awaits_launch(after));
        set_membership(&mut self.reservations, id, running_reservation(after).is_some());
        for (job, is_member) in before.map(|before| (before, false)).into_iter().chain([(after, true)]) {
            let Some(warning) = early_warning(job) else { continue };
            set_membership(&mut self.cut_short, (warning, id), is_member);
            for payer in job.submission.payers() {
                set_membership(&mut self.cut_short_by_payer, (payer, warning, id), is_member);
            }
        }
    }

    /// Jobs that some of their nodes have yet to launch.
    pub fn awaiting_launch(&self) -> &BTreeSet<AllocationId> {
        &self.awaiting_launch
    }

    pub fn reservations(&self) -> &BTreeSet<AllocationId> {
        &self.reservations
    }

    /// The jobs that have an [`early_warning`], by its time.
    pub fn cut_short(&self) -> &BTreeSet<(Time, AllocationId)> {
        &self.cut_short
    }

    pub fn cut_short_of(&self, payer: &Payer) -> impl Iterator<Item = (Time, AllocationId)> {
        let own = (payer.clone(), Time::MIN, AllocationId(0))..(payer.clone(), Time::MAX, AllocationId(0));
        self.cut_short_by_payer.range(own).map(|&(_, warning, id)| (warning, id))
    }
}

fn set_membership<T: Ord>(set: &mut BTreeSet<T>, item: T, is_member: bool) {
    let _ = if is_member { set.insert(item) } else { set.remove(&item) };
}
