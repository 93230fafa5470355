//! An index of the running allocations that need watching, so that no round has to look at all of them.

use std::collections::BTreeSet;

use berth_ledger::{Allocation, AllocationId, Ledger, Phase};

use crate::reservation::running_reservation;
use crate::scheduler::lifecycle::awaits_launch;

#[derive(Default)]
pub struct RunningIndex {
    awaiting_launch: BTreeSet<AllocationId>,
    reservations: BTreeSet<AllocationId>,
    cut_short: BTreeSet<AllocationId>,
}

impl RunningIndex {
    pub(super) fn new(ledger: &Ledger) -> Self {
        let mut index = Self::default();
        let started = ledger.started_by_end().iter().filter_map(|&(_, id)| ledger.allocation(id));
        started.for_each(|allocation| index.update(allocation));
        index
    }

    pub(super) fn update(&mut self, allocation: &Allocation) {
        let is_cut_short = allocation.request().options.preemptible
            && matches!(allocation.phase, Phase::Running(_))
            && allocation.is_cut_short();
        for (set, is_member) in [
            (&mut self.awaiting_launch, awaits_launch(allocation)),
            (&mut self.reservations, running_reservation(allocation).is_some()),
            (&mut self.cut_short, is_cut_short),
        ] {
            if is_member {
                set.insert(allocation.id);
            } else {
                set.remove(&allocation.id);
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

    /// Preemptible jobs whose windows end before their limits.
    pub fn cut_short(&self) -> &BTreeSet<AllocationId> {
        &self.cut_short
    }
}
