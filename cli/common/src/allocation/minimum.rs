//! The fewest nodes, tasks and GPUs that a request can get, shown while an allocation has no devices.

use berth_ledger::{Resources, kinds};
use berth_proto::v1;

use crate::text::joined;

#[derive(Default)]
pub struct MinimumSize {
    pub nodes: u64,
    pub tasks: u64,
    pub cpus: u64,
    /// GPU counts by type. An empty type means any type.
    gpus: Vec<(String, u64)>,
}

impl MinimumSize {
    pub fn of_allocation(allocation: &v1::Allocation) -> Self {
        let resources = allocation.request.as_ref().and_then(|request| request.resources.clone()).unwrap_or_default();
        let Ok(resources) = Resources::try_from(resources) else { return Self::default() };
        let size = Self::without_cpus(&resources);
        Self { cpus: resources.total_cpus(size.tasks, size.gpu_count()), ..size }
    }

    fn without_cpus(resources: &Resources) -> Self {
        if let Some(nested) = &resources.nested {
            let nodes = nested.min_held(kinds::NODE).max(1);
            let gpus = nested.min_held(kinds::GPU);
            return Self { nodes, tasks: nodes, cpus: 0, gpus: vec![(String::new(), gpus)] };
        }
        let nodes = resources.node_range().map_or(1, |range| range.min.into());
        let tasks =
            resources.task_count().map_or(nodes * u64::from(resources.tasks_on_each_node().unwrap_or(1)), u64::from);
        let times = |each: Option<u32>, count: u64| each.map(|each| u64::from(each) * count);
        let sockets = nodes * u64::from(resources.layout.sockets_per_node.unwrap_or(1));
        let gpus = match &resources.gpus {
            None => Vec::new(),
            Some(gpus) if !gpus.mix.is_empty() => {
                gpus.mix.iter().map(|(kind, &each)| (kind.to_string(), u64::from(each) * nodes)).collect()
            }
            Some(gpus) => {
                let counts =
                    [(gpus.total, 1), (gpus.per_node, nodes), (gpus.per_task, tasks), (gpus.per_socket, sockets)];
                let count = counts.into_iter().find_map(|(each, count)| times(each, count));
                vec![(gpus.kind.as_ref().map(ToString::to_string).unwrap_or_default(), count.unwrap_or(0))]
            }
        };
        Self { nodes, tasks, cpus: 0, gpus }
    }

    pub fn gpu_count(&self) -> u64 {
        self.gpus.iter().map(|(_, count)| count).sum()
    }

    /// The GPUs as `--gpus` takes them, such as `4` or `h100:4`. It is empty if there are none.
    pub fn gpus(&self) -> String {
        let describe =
            |(kind, count): &(String, u64)| if kind.is_empty() { count.to_string() } else { format!("{kind}:{count}") };
        joined(self.gpus.iter().filter(|(_, count)| *count > 0).map(describe), ",")
    }
}
