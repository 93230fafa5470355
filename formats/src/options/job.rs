//! The job that a set of flags describes, and the rules that involve several flags at once.

use berth_ledger::{
    Distribution, Gpus, InvalidRequest, JobName, JobOptions, NodeRange, RequestSpec, Resources, Start, TaskLayout,
    TimeLimit,
};
use jiff::ZonedDateTime;

use super::error::FlagError;
use super::values::export::Export;
use super::values::gpus::GpuCount;
use super::values::{Unsupported, ValueError};
use crate::hostlist::Hostlist;
use crate::time::TimeSpec;

/// A request, and the settings for running it that are not part of the request.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ResolvedJob {
    pub spec: RequestSpec,
    pub name: Option<JobName>,
    pub directory: Option<String>,
    /// This and `stderr` keep their `%` patterns.
    pub stdout: Option<String>,
    pub stderr: Option<String>,
    pub append: bool,
    /// `--open-mode=truncate` was given, which also applies when the job runs again.
    pub truncate: bool,
    pub kill_on_bad_exit: Option<bool>,
    pub export: Export,
    pub warnings: Vec<String>,
}

/// What the rows of the table write to. Most write straight to `resolved`.
///
/// The other fields wait for [`finish`](Self::finish), because each line of a script is also checked alone. That check
/// does not know the present time, and should not expand a long list of nodes.
#[derive(Default)]
pub(super) struct JobBuilder {
    pub resolved: ResolvedJob,
    pub begin: Option<TimeSpec>,
    pub at: Option<TimeSpec>,
    pub until: Option<TimeSpec>,
    pub deadline: Option<TimeSpec>,
    pub named_nodes: Hostlist,
    pub excluded_nodes: Hostlist,
    /// From `--gres-flags`, which means nothing unless another flag asks for GPUs.
    pub bind_cores: Option<bool>,
}

impl JobBuilder {
    pub fn resources(&mut self) -> &mut Resources {
        &mut self.resolved.spec.resources
    }

    pub fn layout(&mut self) -> &mut TaskLayout {
        &mut self.resources().layout
    }

    pub fn options(&mut self) -> &mut JobOptions {
        &mut self.resolved.spec.options
    }

    pub fn warn(&mut self, warning: impl Into<String>) {
        self.resolved.warnings.push(warning.into());
    }

    /// Stores one count of GPUs in `field`. All of a request's counts share one type, and a count of 0 asks for
    /// nothing.
    pub fn set_gpus(&mut self, asked: GpuCount, field: fn(&mut Gpus) -> &mut Option<u32>) -> Result<(), ValueError> {
        if asked.count == 0 {
            return Ok(());
        }
        let gpus = self.resources().gpus.get_or_insert_default();
        match (&gpus.kind, asked.kind) {
            (Some(first), Some(second)) if *first != second => {
                return Err(Unsupported::TwoGpuTypes(first.clone(), second).into());
            }
            (None, kind) => gpus.kind = kind,
            (Some(_), _) => {}
        }
        if !asked.mix.is_empty() {
            gpus.mix = asked.mix;
        }
        *field(gpus) = Some(asked.count);
        Ok(())
    }

    /// Finds what is wrong whatever the time is, and whatever flags are added later.
    pub fn check(&self) -> Result<(), FlagError> {
        match self.resolved.spec.resources.validate() {
            // A flag that is added later can settle a contradiction.
            Ok(()) | Err(InvalidRequest::Contradiction(_)) => {}
            Err(error) => return Err(error.into()),
        }
        Ok(self.resolved.spec.options.validate().map_err(InvalidRequest::from)?)
    }

    /// `now` gives relative times their start, and local times their zone.
    pub fn finish(mut self, now: &ZonedDateTime) -> Result<ResolvedJob, FlagError> {
        self.resolve_times(now)?;
        self.expand_node_lists()?;
        self.imply_gpus()?;
        self.bind_cores_to_gpus();
        self.lower_nodes_to_tasks();
        Ok(self.resolved)
    }

    fn resolve_times(&mut self, now: &ZonedDateTime) -> Result<(), FlagError> {
        let resolve = |flag, time: Option<TimeSpec>| {
            time.map(|time| time.resolve(now)).transpose().map_err(|cause| FlagError::for_flag(flag, cause))
        };
        let begin = resolve("begin", self.begin)?;
        let at = resolve("at", self.at)?;
        let start = at.or(begin);
        let spec = &mut self.resolved.spec;
        spec.start = at.map(Start::At).or(begin.map(Start::NotBefore)).unwrap_or_default();
        if let Some(until) = self.until {
            let end = until.resolve_after(start.unwrap_or_default(), now);
            let end = end.map_err(|cause| FlagError::for_flag("until", cause))?;
            if let Some(start) = start.filter(|&start| end <= start) {
                return Err(InvalidRequest::EndsBeforeStart { start, end }.into());
            }
            spec.limit = TimeLimit::Until(end);
        }
        spec.options.deadline = resolve("deadline", self.deadline)?;
        Ok(())
    }

    fn expand_node_lists(&mut self) -> Result<(), FlagError> {
        let resources = &mut self.resolved.spec.resources;
        resources.named_nodes = self.named_nodes.names().collect();
        resources.excluded_nodes = self.excluded_nodes.names().collect();
        if let Distribution::Arbitrary(node_of_rank) = &mut resources.layout.distribution {
            *node_of_rank = self.named_nodes.names().collect();
            if node_of_rank.is_empty() {
                return Err(FlagError::for_flag("distribution", ValueError::ArbitraryWithoutNodes));
            }
        }
        Ok(())
    }

    /// If no flag counts GPUs, the number of tasks and the tasks per GPU give the count.
    fn imply_gpus(&mut self) -> Result<(), FlagError> {
        let resources = self.resources();
        if let (None, Some(tasks), Some(per_gpu)) = (&resources.gpus, resources.tasks, resources.layout.tasks_per_gpu) {
            if !tasks.is_multiple_of(per_gpu) {
                return Err(FlagError::UnevenTasksPerGpu { tasks, per_gpu });
            }
            resources.gpus = Some(Gpus { total: Some(tasks / per_gpu), ..Gpus::default() });
        }
        Ok(())
    }

    fn bind_cores_to_gpus(&mut self) {
        let Some(bind_cores) = self.bind_cores else { return };
        match &mut self.resources().gpus {
            Some(gpus) => gpus.bind_cores = bind_cores,
            None => self.warn("--gres-flags is ignored: no GPU is asked for"),
        }
    }

    /// Slurm does the same, since a node without a task would be idle.
    fn lower_nodes_to_tasks(&mut self) {
        let resources = self.resources();
        if let (Some(nodes), Some(tasks)) = (resources.nodes, resources.tasks)
            && nodes.min > tasks
        {
            resources.nodes = Some(NodeRange { min: tasks, max: tasks });
            self.warn(format!("--nodes is lowered from {} to {tasks}, the number of tasks", nodes.min));
        }
    }
}
