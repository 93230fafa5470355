//! A step's tasks on one node: the rank, the command and the devices of each.

use crate::{AllocationRecord, BitSet, GpuUuid, NodeName, Resources, Share, Step};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Task {
    pub rank: u32,
    /// Which of the work's commands it runs.
    pub command: u32,
    pub cores: BitSet,
    pub gpus: Vec<GpuUuid>,
}

impl AllocationRecord {
    /// In order of local rank. Empty if the step has none there.
    pub fn tasks_on(&self, step: &Step, node: &NodeName) -> Vec<Task> {
        let Some(placement) = self.placement() else { return Vec::new() };
        let (Some(share), Some(at)) =
            (placement.share_index(node), step.tasks.iter().position(|(name, _)| name == node))
        else {
            return Vec::new();
        };
        let (share, count) = (&placement.shares[share], step.tasks[at].1);
        let first_rank = step.tasks[..at].iter().map(|(_, tasks)| tasks).sum();
        let all_gpus = share.gpus.iter().map(|gpu| gpu.uuid.clone()).collect();
        let whole = Task { rank: 0, command: 0, cores: share.cores.clone(), gpus: all_gpus };

        // Only a step with the allocation's own tasks has the devices that were set aside for each.
        let total: u32 = placement.shares.iter().map(|share| share.tasks).sum();
        let is_as_placed = count == share.tasks && step.total_tasks() == total;
        let mut tasks = match is_as_placed && !(step.number == 0 && self.submission.runs_script()) {
            true => as_placed(share, &self.request().resources, whole),
            false => vec![whole; count as usize],
        };
        for (rank, task) in (first_rank..).zip(&mut tasks) {
            (task.rank, task.command) = (rank, if step.number == 0 { task.command } else { 0 });
        }
        tasks
    }
}

fn as_placed(share: &Share, resources: &Resources, whole: Task) -> Vec<Task> {
    if resources.nested.is_some() {
        let tasks = share.task_groups.iter().flat_map(|group| {
            let gpus = group.gpus.iter().map(|position| share.gpus[position as usize].uuid.clone()).collect();
            let task = Task { rank: 0, command: group.command, cores: group.cores.clone(), gpus };
            std::iter::repeat_n(task, group.tasks as usize)
        });
        return tasks.collect();
    }
    let Some((asked, each)) = resources.gpus.as_ref().and_then(|gpus| Some((gpus, gpus.per_task?))) else {
        return vec![whole; share.tasks as usize];
    };
    // A whole node may bring GPUs of other types.
    let suitable = share.gpus.iter().filter(|gpu| asked.kind.as_ref().is_none_or(|kind| gpu.kind == *kind));
    let suitable: Vec<_> = suitable.map(|gpu| gpu.uuid.clone()).collect();
    let slices = suitable.chunks(each as usize).take(share.tasks as usize);
    slices.map(|gpus| Task { gpus: gpus.to_vec(), ..whole.clone() }).collect()
}
