//! Requeue: of one job, or of the failed tasks of an array, a range of its indices at a time.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use berth_ledger::AllocationId;
use berth_planner::{RequeueInput, WriteContext};
use berth_proto::refusal::Reason;
use berth_proto::v1;
use tonic::Status;

use crate::api::auth::caller::key_of_part;
use crate::api::service::{LeaderCall, Service};
use crate::leader::core::UserCommand;

/// This bounds the size of one entry, and the length of one turn of the scheduler.
const INDICES_PER_ENTRY: u32 = 500;

impl Service {
    pub async fn requeue_here(
        &self,
        leader: &LeaderCall<'_>,
        write: WriteContext,
        id: AllocationId,
        hold: bool,
    ) -> Result<v1::Allocation, Status> {
        self.requeue_part(leader, write.clone(), id, None, hold).await?;
        let named = self.find(id).await?;
        let failed = named.progress.iter().flat_map(|progress| progress.failed.runs());
        let ranges = failed.flat_map(|(first, last)| first / INDICES_PER_ENTRY..=last / INDICES_PER_ENTRY);
        let mut forgotten = 0;
        for range in BTreeSet::from_iter(ranges) {
            // Each range has a key of its own, so that a retry does not run a task again that has failed once more
            // since.
            let write = WriteContext { key: key_of_part(&write, range), ..write.clone() };
            let first = range * INDICES_PER_ENTRY;
            forgotten +=
                self.requeue_part(leader, write, id, Some(first..=first + (INDICES_PER_ENTRY - 1)), hold).await?;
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
        leader: &LeaderCall<'_>,
        write: WriteContext,
        id: AllocationId,
        indices: Option<RangeInclusive<u32>>,
        hold: bool,
    ) -> Result<usize, Status> {
        // A user who names another's job is refused, and must not hold up its owner meanwhile.
        let named = if write.is_operator { self.find(id).await.ok() } else { None };
        let owner = named.as_ref().map_or(&write.user, |named| &named.submission.user);
        let _permit = self.allowances.of(owner.as_str()).requeue_permit().await;
        // An earlier requeue whose caller left may still be in flight.
        leader.commit(UserCommand::Barrier).await?;
        let range = indices.clone();
        let found = self.read(move |reader| Ok(reader.state.for_requeue(reader.tables, id, range)?));
        let Some((input, work)) = found.await? else {
            self.check_not_awaited(id).await?;
            return leader.commit(UserCommand::RefuseUnknown { write, id }).await.map(|_| 0);
        };
        let progress = input.array.as_ref().and_then(|array| array.progress.as_ref());
        let forgotten = indices.zip(progress).map_or(0, |(indices, progress)| {
            indices.filter(|&index| progress.failed.contains(index)).count() - input.jobs.len()
        });
        let dependencies = input.jobs.iter().flat_map(|job| &job.request().options.dependencies.items);
        let targets = BTreeSet::from_iter(dependencies.filter_map(|dependency| Some(dependency.target()?.id)));
        let requeue = |dependency_results| {
            let input = RequeueInput { dependency_results, hold, ..input.clone() };
            UserCommand::Requeue { write: write.clone(), id, input, work: work.clone() }
        };
        self.execute_with_dependencies(leader, Vec::from_iter(targets), requeue).await?;
        Ok(forgotten)
    }
}
