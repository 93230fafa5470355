//! Validates a request's resources, and refuses fields that contradict each other.

use super::error::{InvalidRequest, InvalidResources};
use super::layout::Distribution;
use super::resources::{Gpus, NodeRange, Resources};
use crate::base::NodeList;

impl Resources {
    /// Refuses what exceeds this release's limits, and what no fleet could satisfy. It is for admission.
    pub fn validate(&self) -> Result<(), InvalidRequest> {
        self.check_counts(|count, max| (1..=max).contains(&count))?;
        self.check_names().map_err(InvalidResources::from)?;
        Ok(self.check_consistent()?)
    }

    /// Checks what must hold in every release, because other code divides by these counts and steps through them.
    pub(crate) fn check_structure(&self) -> Result<(), InvalidRequest> {
        self.check_counts(|count, _| count > 0)?;
        if let Some(nested) = &self.nested {
            nested.check_structure().map_err(InvalidResources::from)?;
        }
        Ok(())
    }

    /// Refuses fields that contradict each other.
    fn check_consistent(&self) -> Result<(), InvalidResources> {
        if let Some(node) = self.named_nodes.first_common(&self.excluded_nodes) {
            return Err(InvalidResources::NamedAndExcluded(node));
        }
        if let Some(nested) = &self.nested {
            self.check_no_flat_counts()?;
            return Ok(nested.validate()?);
        }
        self.check_per_gpu_fields()?;
        if self.layout.core_spec.is_some() && !self.exclusive {
            return Err(InvalidResources::CoreSpecNotExclusive);
        }
        if let Some(gpus) = &self.gpus {
            self.check_gpu_fields(gpus)?;
            self.check_gpu_arithmetic(gpus)?;
        }
        self.check_distribution()?;
        self.node_range().map(drop)
    }

    /// Checks that the ways in which GPUs are counted may be combined.
    fn check_gpu_fields(&self, gpus: &Gpus) -> Result<(), InvalidResources> {
        let has_other_count = gpus.total.or(gpus.per_node).or(gpus.per_task).is_some();
        match gpus.per_socket {
            None if !has_other_count => return Err(InvalidResources::NoGpuCount),
            Some(_) if has_other_count => return Err(InvalidResources::GpusPerSocketNotAlone),
            Some(_) if self.layout.sockets_per_node.is_none() => {
                return Err(InvalidResources::GpusPerSocketWithoutSockets);
            }
            _ => {}
        }
        if self.layout.tasks_per_gpu.is_some() && gpus.per_socket.or(gpus.per_task).or(self.tasks_per_node).is_some() {
            return Err(InvalidResources::TasksPerGpuNotAlone);
        }
        let mixed: u64 = gpus.mix.values().map(|&count| u64::from(count)).sum();
        if mixed > 0 && (gpus.kind.is_some() || gpus.per_node.map(u64::from) != Some(mixed)) {
            return Err(InvalidResources::WrongGpuMix);
        }
        Ok(())
    }

    /// Checks that the counts of GPUs agree with each other and with the number of tasks.
    fn check_gpu_arithmetic(&self, asked: &Gpus) -> Result<(), InvalidResources> {
        for (gpus, each, what) in [
            (asked.total, asked.per_node, "node"),
            (asked.total, asked.per_task, "task"),
            (asked.per_node, asked.per_task, "task"),
        ] {
            if let (Some(gpus), Some(each)) = (gpus, each)
                && !gpus.is_multiple_of(each)
            {
                return Err(InvalidResources::GpusNotDivisible { gpus, each, what });
            }
        }
        let (Some(gpus), Some(tasks)) = (asked.total, self.task_count()) else { return Ok(()) };
        match (asked.per_task, self.layout.tasks_per_gpu) {
            _ if tasks > Self::MAX_TASKS => Err(InvalidResources::TooManyImpliedTasks { max: Self::MAX_TASKS }),
            _ if self.tasks_with(gpus) == Some(tasks) => Ok(()),
            (Some(each), _) => Err(InvalidResources::GpusPerTaskMismatch { tasks, each, gpus }),
            (None, Some(each)) => Err(InvalidResources::TasksPerGpuMismatch { gpus, each, tasks }),
            (None, None) => Ok(()),
        }
    }

    fn check_distribution(&self) -> Result<(), InvalidResources> {
        match &self.layout.distribution {
            Distribution::Block | Distribution::Cyclic => Ok(()),
            Distribution::Plane(size) => self.check_planes(*size),
            Distribution::Arbitrary(list) => self.check_arbitrary(list),
        }
    }

    /// There must be at least one plane for each node.
    fn check_planes(&self, size: u32) -> Result<(), InvalidResources> {
        let Some(NodeRange { min: nodes, .. }) = self.nodes else { return Ok(()) };
        let tasks = self.task_count().or(self.tasks_on_each_node().map(|each| each.saturating_mul(nodes)));
        match tasks {
            Some(tasks) if tasks.div_ceil(size) < nodes => Err(InvalidResources::TooFewPlanes { tasks, size, nodes }),
            _ => Ok(()),
        }
    }

    /// `list` has one node for each task.
    fn check_arbitrary(&self, list: &NodeList) -> Result<(), InvalidResources> {
        if self.nodes.is_some() || self.layout.tasks_per_gpu.is_some() {
            return Err(InvalidResources::ArbitraryWithCounts);
        }
        if !list.has_just(&self.named_nodes) {
            return Err(InvalidResources::ArbitraryWithOtherNodes);
        }
        if let Some(tasks) = self.tasks.filter(|&tasks| tasks as usize != list.len()) {
            return Err(InvalidResources::ArbitraryLength { tasks, listed: list.len() });
        }
        let (exact, most) = (self.tasks_on_each_node(), self.tasks_per_node);
        let is_wrong = |tasks| exact.is_some_and(|each| tasks != each) || most.is_some_and(|max| tasks > max);
        match list.find_by_count(is_wrong) {
            Some((node, tasks)) => Err(InvalidResources::ArbitraryTasksOnNode { node, tasks }),
            None => Ok(()),
        }
    }

    /// Beside a nested request, only `exclusive` and the fields that narrow the choice of nodes may be set.
    fn check_no_flat_counts(&self) -> Result<(), InvalidResources> {
        let Self { exclusive, partitions, features, feature_choices, named_nodes, excluded_nodes, nested, .. } =
            self.clone();
        let allowed = Self {
            exclusive,
            partitions,
            features,
            feature_choices,
            named_nodes,
            excluded_nodes,
            nested,
            ..Self::default()
        };
        if *self == allowed { Ok(()) } else { Err(InvalidResources::CountsWithNested) }
    }
}
