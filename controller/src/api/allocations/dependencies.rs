//! Looks up what the leader cannot know of a job's dependencies, since it keeps no ended allocation.

use berth_ledger::AllocationId;
use berth_planner::SchedulerError;
use berth_proto::v1;
use tonic::Status;

use crate::api::service::{LeaderCall, Service};
use crate::leader::core::{DependencyResults, Outcome, UserCommand};
use crate::leader::runtime::rejection_status;
use crate::state::Tables;

pub fn dependency_targets(request: &Option<v1::Request>) -> Vec<AllocationId> {
    let options = request.iter().flat_map(|request| &request.terms);
    options.flat_map(|options| &options.dependencies).map(|dependency| AllocationId(dependency.id)).collect()
}

impl Service {
    /// Executes `command` with no results at first. If the leader lacks one of `targets`, it tries again with all of
    /// theirs.
    pub async fn execute_with_dependencies(
        &self,
        leader: &LeaderCall<'_>,
        targets: Vec<AllocationId>,
        command: impl Fn(DependencyResults) -> UserCommand,
    ) -> Result<Outcome, Status> {
        let mut ended = DependencyResults::new();
        loop {
            let missing = match leader.execute(command(ended)).await? {
                Err(SchedulerError::UnknownTarget(missing)) if !targets.is_empty() => missing,
                result => return result.map_err(rejection_status),
            };
            // The refusal is up to date, so whatever had ended by then is in the tables.
            let targets = targets.clone();
            ended = self.read(|reader| Ok(reader.state.dependency_results(reader.tables, targets)?)).await?;
            if !ended.iter().any(|(id, _)| *id == missing) {
                self.check_not_awaited(missing).await?;
                return Err(rejection_status(SchedulerError::UnknownTarget(missing)));
            }
        }
    }

    /// Makes each delayed dependency on an array's task name that task by its own id, which the leader cannot find once
    /// the task has ended.
    pub async fn resolve_delayed_task_ids(&self, request: &mut Option<v1::Request>) -> Result<(), Status> {
        let terms = request.iter_mut().flat_map(|request| &mut request.terms);
        for dependency in terms.flat_map(|terms| &mut terms.dependencies) {
            let is_delayed = dependency.delay.is_some_and(|delay| delay != Default::default());
            let (array, Some(index), true) = (AllocationId(dependency.id), dependency.array_index, is_delayed) else {
                continue;
            };
            if let Some(task) = self.read(move |reader| Ok(reader.tables.task(array, index)?)).await? {
                (dependency.id, dependency.array_index) = (task.0, None);
            }
        }
        Ok(())
    }
}
