//! Requeue: of one job, or of the failed tasks of an array, a stretch of its indices at a time.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use berth_ledger::AllocationId;
use berth_planner::{RequeueInput, Scheduler, SchedulerError, WriteContext};
use berth_proto::refusal::Reason;
use berth_proto::v1;
use tonic::Status;

use super::create::rejection_status;
use crate::api::Service;
use crate::leader::Leadership;

/// Bounds one entry, and one turn of the scheduler.
const INDICES_PER_ENTRY: u32 = 500;

impl Service {
    pub async fn requeue_here(
        &self,
        leadership: &Leadership,
        write: WriteContext,
        id: AllocationId,
        hold: bool,
    ) -> Result<v1::Allocation, Status> {
        self.requeue_part(leadership, write.clone(), id, None, hold).await?;
        let named = self.find(id).await?;
        let failed = named.progress.iter().flat_map(|progress| progress.failed.runs());
        let stretches = failed.flat_map(|&(first, last)| first / INDICES_PER_ENTRY..=last / INDICES_PER_ENTRY);
        let mut forgotten = 0;
        for stretch in BTreeSet::from_iter(stretches) {
            // A key of its own, so that a retry runs no task again that has failed once more since.
            let key = format!("{:x}-{stretch}", u128::from_be_bytes(write.key_digest().0));
            let write = WriteContext { key: key.parse().expect("it is a valid key"), ..write.clone() };
            let first = stretch * INDICES_PER_ENTRY;
            forgotten +=
                self.requeue_part(leadership, write, id, Some(first..=first + (INDICES_PER_ENTRY - 1)), hold).await?;
        }
        if forgotten > 0 {
            return Err(Reason::NotFound.status(format!(
                "{forgotten} of the failed tasks of allocation {id} are older than the history; any others run again"
            )));
        }
        self.get_described(id).await
    }

    /// Returns how many failed tasks among `indices` the history no longer has.
    async fn requeue_part(
        &self,
        leadership: &Leadership,
        write: WriteContext,
        id: AllocationId,
        indices: Option<RangeInclusive<u32>>,
        hold: bool,
    ) -> Result<usize, Status> {
        let _alone = self.requeue_lock.lock().await;
        // An earlier requeue whose caller left may still be in flight.
        self.commit(leadership, None, |_| Ok(())).await?.map_err(rejection_status)?;
        let stretch = indices.clone();
        let found = self.controller.read(move |committed, tables| committed.state.for_requeue(tables, id, stretch));
        let Some((asked, work)) = found.await? else {
            self.check_not_awaited(id).await?;
            let refuse = move |scheduler: &mut Scheduler| scheduler.record_refusal(&write, SchedulerError::NotLive(id));
            return self.commit(leadership, None, refuse).await?.map(|_| 0).map_err(rejection_status);
        };
        let progress = asked.array.as_ref().and_then(|array| array.progress.as_ref());
        let failed =
            indices.zip(progress).map(|(all, progress)| all.filter(|&it| progress.failed.contains(it)).count());
        let forgotten = failed.map_or(0, |failed| failed - asked.jobs.len());
        let dependencies = asked.jobs.iter().flat_map(|job| &job.request().options.dependencies.items);
        let targets = BTreeSet::from_iter(dependencies.filter_map(|it| Some(it.target()?.id)));
        let decide = |fates| {
            let (write, asked) = (write.clone(), RequeueInput { dependency_results: fates, hold, ..asked.clone() });
            move |scheduler: &mut Scheduler| scheduler.requeue(&write, id, asked)
        };
        self.commit_recalling(leadership, work, Vec::from_iter(targets), decide).await?.map_err(rejection_status)?;
        Ok(forgotten)
    }
}
