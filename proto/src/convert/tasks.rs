//! Each task's cores and GPUs, which follow from an allocation's request and its shares.

use berth_ledger::{Share, Task, placed_tasks};

use crate::v1;

impl v1::Allocation {
    /// The tasks on each of its nodes in turn. It is `None` if the request or a share cannot be decoded.
    pub fn tasks_by_node(&self) -> Option<Vec<Vec<v1::PlacedTask>>> {
        let resources = self.request.as_ref()?.resources.clone()?.try_into().ok()?;
        let shares: Vec<Share> = self.nodes.iter().map(|share| share.clone().try_into().ok()).collect::<Option<_>>()?;
        let by_node = self.nodes.iter().zip(placed_tasks(&resources, &shares));
        Some(by_node.map(|(share, tasks)| tasks.iter().map(|task| describe(share, task)).collect()).collect())
    }
}

fn describe(share: &v1::Share, task: &Task) -> v1::PlacedTask {
    let cpus = match task.threads.len() as u32 {
        0 => share.cpus * task.cores.len() / share.cores.len().max(1) as u32,
        threads => threads,
    };
    let gpus = share.gpus.iter().filter(|gpu| task.gpus.iter().any(|uuid| uuid.as_str() == gpu.uuid));
    v1::PlacedTask {
        rank: task.rank,
        node: share.name.clone(),
        cpus,
        cores: task.cores.iter().collect(),
        gpus: gpus.map(|gpu| gpu.index).collect(),
    }
}
