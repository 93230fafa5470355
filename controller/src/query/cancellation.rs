//! Chooses what a filter cancels, and in which order.

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use berth_ledger::{Allocation, AllocationId, IndexSet, Kind, State};
use berth_proto::v1;

use super::filter::Filter;
use super::listing::Scan;
use super::reader::{ReadError, Reader};
use crate::state::Tables;

/// What to do about one allocation that matches. A million may be in memory, so it is small.
pub enum Choice {
    Cancel,
    /// It is an array, and only these tasks, which still wait in it, are to go.
    CancelTasks(Box<IndexSet>),
    KeepMaintenance,
    /// It is a reservation, and this job inside it does not match.
    KeepFor(AllocationId),
}

impl<T: Tables> Reader<'_, T> {
    /// Chooses nothing that the filter does not match. There is a list for each state, and those that wait come first.
    /// Finish each before the next, so that no allocation starts on the devices that another frees.
    pub fn choose_to_cancel(&self, filter: v1::Filter) -> Result<Vec<Vec<(AllocationId, Choice)>>, ReadError> {
        let filter = Filter::new(filter, self.ledger())?;
        let scan = Scan { filter: &filter, first: AllocationId(0), include_ended: false, max_steps: usize::MAX };
        let mut by_state = BTreeMap::<v1::State, Vec<_>>::new();
        let end = self.scan(scan, |allocation| {
            by_state
                .entry(allocation.state().into())
                .or_default()
                .push((allocation.id, self.choose(&filter, &allocation)));
            ControlFlow::Continue(())
        })?;
        self.check_complete(&end)?;
        Ok(by_state.into_values().collect())
    }

    fn choose(&self, filter: &Filter, allocation: &Allocation) -> Choice {
        let (ledger, id) = (self.ledger(), allocation.id);
        let must_stay = |job: &Allocation| !filter.matches(job) && job.state() != State::Releasing;
        match (&allocation.progress, &allocation.submission.kind) {
            (Some(progress), _) if filter.may_split_arrays() => {
                let mut tasks = ledger.tasks_of(id).filter_map(|(_, task)| ledger.allocation(task));
                match tasks.any(|task| must_stay(task)) {
                    true => Choice::CancelTasks(Box::new(IndexSet::clone(&progress.waiting))),
                    false => Choice::Cancel,
                }
            }
            (_, Kind::Maintenance) if !filter.names_id(id) => Choice::KeepMaintenance,
            (_, Kind::Reservation) => {
                ledger.jobs_inside(id).find(|job| must_stay(job)).map_or(Choice::Cancel, |job| Choice::KeepFor(job.id))
            }
            _ => Choice::Cancel,
        }
    }
}
