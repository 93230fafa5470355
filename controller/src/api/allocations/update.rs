//! Update and Extend, and the fates that a request's dependencies need.

use std::time::Duration;

use berth_ledger::{AllocationId, DependencyResult, InvalidRequest, RequestSpec, Submission};
use berth_planner::{Scheduler, SchedulerError, SubmissionDraft, WriteContext, WriteResult};
use berth_proto::convert::{InvalidMessage, optional_name, required, time};
use berth_proto::v1;
use tonic::Status;

use super::create::rejection_status;
use crate::api::Service;
use crate::leader::Leadership;
use crate::query::times;
use crate::state::Tables;

/// How long one call waits for the nodes to store a new end, and how often it looks.
const NODES_TIMEOUT: Duration = Duration::from_secs(3);
const NODES_POLL_INTERVAL: Duration = Duration::from_millis(20);

pub type DependencyResults = Vec<(AllocationId, DependencyResult)>;

pub fn dependency_targets(request: &Option<v1::Request>) -> Vec<AllocationId> {
    let terms = request.iter().flat_map(|request| &request.terms);
    terms.flat_map(|terms| &terms.dependencies).map(|it| AllocationId(it.id)).collect()
}

impl Service {
    /// The leader keeps no ended allocations. If `decide` misses one of `targets`, it is tried again with all their fates.
    pub async fn commit_recalling<D>(
        &self,
        leadership: &Leadership,
        work: Option<v1::Work>,
        targets: Vec<AllocationId>,
        decide: impl Fn(DependencyResults) -> D,
    ) -> Result<Result<WriteResult, SchedulerError>, Status>
    where
        D: FnOnce(&mut Scheduler) -> Result<WriteResult, SchedulerError> + Send + 'static,
    {
        if targets.is_empty() {
            return self.commit(leadership, work, decide(DependencyResults::new())).await;
        }
        let mut fates = DependencyResults::new();
        loop {
            let missing = match self.commit(leadership, work.clone(), decide(fates)).await? {
                Err(SchedulerError::UnknownTarget(missing)) => missing,
                decided => return Ok(decided),
            };
            // The rejection is up to date, so whatever had ended by then is in the tables.
            let targets = targets.clone();
            fates = self
                .controller
                .read(move |committed, tables| {
                    let found = targets.into_iter().filter_map(|id| committed.state.find(tables, id).transpose());
                    found.filter_map(|it| it.map(|it| Some((it.id, DependencyResult::of(&it)?))).transpose()).collect()
                })
                .await?;
            if !fates.iter().any(|(id, _)| *id == missing) {
                self.check_not_awaited(missing).await?;
                return Ok(Err(SchedulerError::UnknownTarget(missing)));
            }
        }
    }

    /// Has each delay follow its task by that task's own id, since the leader knows nothing of one that has ended.
    pub async fn resolve_delayed_task_ids(&self, request: &mut Option<v1::Request>) -> Result<(), Status> {
        let terms = request.iter_mut().flat_map(|request| &mut request.terms);
        for dependency in terms.flat_map(|terms| &mut terms.dependencies) {
            let is_delayed = dependency.delay.is_some_and(|delay| delay != Default::default());
            let (array, Some(index), true) = (AllocationId(dependency.id), dependency.array_index, is_delayed) else {
                continue;
            };
            if let Some(task) = self.controller.read(move |_, tables| tables.task(array, index)).await? {
                (dependency.id, dependency.array_index) = (task.0, None);
            }
        }
        Ok(())
    }

    pub async fn update_here(
        &self,
        leadership: &Leadership,
        write: WriteContext,
        mut request: v1::UpdateRequest,
    ) -> Result<v1::Allocation, Status> {
        times::to_ledger(leadership, times::of_request(&mut request.changes));
        self.resolve_delayed_task_ids(&mut request.changes).await?;
        let (id, name) = (AllocationId(request.id), optional_name("name", &request.name)?);
        let decide = |fates| {
            let (write, request, name) = (write.clone(), request.clone(), name.clone());
            let change = move |old: &Submission| {
                let wish = request.applied_to((&*old.request).into()).and_then(RequestSpec::try_from);
                let wish = wish.map_err(|InvalidMessage(cause)| InvalidRequest::Contradiction(cause))?;
                Ok(SubmissionDraft::new(old.kind.clone(), name.as_ref().unwrap_or(&old.name).clone(), wish))
            };
            move |scheduler: &mut Scheduler| scheduler.update(&write, id, change, fates)
        };
        self.commit_recalling(leadership, None, dependency_targets(&request.changes), decide)
            .await?
            .map_err(rejection_status)?;
        self.get_described(id).await
    }

    pub async fn extend_here(
        &self,
        leadership: &Leadership,
        write: WriteContext,
        mut request: v1::ExtendRequest,
    ) -> Result<v1::Allocation, Status> {
        times::to_ledger(leadership, &mut request.until);
        let (id, until) = (AllocationId(request.id), time("until", required("until", request.until)?)?);
        self.commit(leadership, None, move |scheduler| scheduler.extend(&write, id, until))
            .await?
            .map_err(rejection_status)?;
        let give_up = tokio::time::Instant::now() + NODES_TIMEOUT;
        loop {
            let unaware =
                self.commit(leadership, None, move |scheduler| Ok(scheduler.nodes_without_deadline(id))).await?;
            match unaware.map_err(rejection_status)?.first() {
                None => return self.get_described(id).await,
                Some(node) if tokio::time::Instant::now() >= give_up => {
                    return Err(Status::unavailable(format!(
                        "the longer window is booked, but node {node} has not stored it yet"
                    )));
                }
                Some(_) => tokio::time::sleep(NODES_POLL_INTERVAL).await,
            }
        }
    }
}
