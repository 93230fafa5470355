//! A step's tasks on one node: the rank, the command and the devices of each.

use super::record::AllocationRecord;
use crate::base::{BitSet, GpuUuid, NodeName};
use crate::model::placement::{Share, Thread};
use crate::model::request::Resources;
use crate::model::run::{Step, StepShare};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Task {
    pub rank: u32,
    /// Which of the work's commands it runs.
    pub command: u32,
    pub cores: BitSet,
    /// Empty means every thread of its cores.
    pub threads: Vec<Thread>,
    pub gpus: Vec<GpuUuid>,
}

impl Task {
    /// With all of the share's GPUs.
    fn with_all_gpus(share: &Share, threads: &[Thread]) -> Self {
        let cores = match threads {
            [] => share.cores.clone(),
            _ => threads.iter().map(|thread| thread.core()).collect(),
        };
        let gpus = share.gpus.iter().map(|gpu| gpu.uuid.clone()).collect();
        Self { rank: 0, command: 0, cores, threads: threads.to_vec(), gpus }
    }

    /// It is one of `count` tasks that have only `portion`.
    fn narrowed_to(self, share: &Share, portion: &StepShare, local_rank: usize, count: usize) -> Self {
        let each = portion.threads.len() / count;
        let (cores, threads) = match &portion.threads[local_rank * each..][..each] {
            [] => (self.cores, self.threads),
            own => (own.iter().map(|thread| thread.core()).collect(), own.to_vec()),
        };
        let all = portion.gpus.iter().map(|position| share.gpus[position as usize].uuid.clone());
        let has_all = portion.gpus.len() as usize == share.gpus.len();
        let gpus = match portion.gpus_per_task as usize {
            // Those that were set aside for it lie near its cores.
            each if has_all && [0, self.gpus.len()].contains(&each) => self.gpus,
            0 => all.collect(),
            each => all.skip(local_rank * each).take(each).collect(),
        };
        Self { cores, threads, gpus, ..self }
    }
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
        let (share, count, resources) = (&placement.shares[share], step.tasks[at].1, &self.request().resources);

        // Only a step with the allocation's own tasks has the devices that were set aside for each.
        let total: u32 = placement.shares.iter().map(|share| share.tasks).sum();
        let is_as_placed = count == share.tasks && step.total_tasks() == total;
        let mut tasks = match is_as_placed && !(step.number == 0 && self.submission.runs_script()) {
            true => tasks_as_placed(share, resources),
            false => vec![Task::with_all_gpus(share, &share.binding.threads); count as usize],
        };
        if let Some(portion) = step.shares.get(at) {
            let narrow =
                |(local_rank, task): (usize, Task)| task.narrowed_to(share, portion, local_rank, count as usize);
            tasks = tasks.into_iter().enumerate().map(narrow).collect();
        }
        let counts = Vec::from_iter(step.tasks.iter().map(|(node, count)| (node, *count)));
        for (rank, task) in
            resources.layout.distribution.ranks(&counts, at..at + 1).concat().into_iter().zip(&mut tasks)
        {
            (task.rank, task.command) = (rank, if step.number == 0 { task.command } else { 0 });
        }
        tasks
    }
}

/// For each share, the tasks that the request asked for.
pub fn placed_tasks(resources: &Resources, shares: &[Share]) -> Vec<Vec<Task>> {
    let counts = Vec::from_iter(shares.iter().map(|share| (&share.node, share.tasks)));
    let ranked = |(share, ranks): (&Share, Vec<u32>)| {
        tasks_as_placed(share, resources).into_iter().zip(ranks).map(|(task, rank)| Task { rank, ..task }).collect()
    };
    shares.iter().zip(resources.layout.distribution.ranks(&counts, 0..shares.len())).map(ranked).collect()
}

fn tasks_as_placed(share: &Share, resources: &Resources) -> Vec<Task> {
    if resources.nested.is_some() {
        let tasks = share.task_groups.iter().flat_map(|group| {
            let gpus = group.gpus.iter().map(|position| share.gpus[position as usize].uuid.clone()).collect();
            let task = Task { rank: 0, command: group.command, cores: group.cores.clone(), threads: Vec::new(), gpus };
            std::iter::repeat_n(task, group.tasks as usize)
        });
        return tasks.collect();
    }
    // A whole node may bring GPUs of other types.
    let suitable =
        share.gpus.iter().filter(|gpu| resources.gpus.as_ref().is_some_and(|asked| asked.accepts_type(&gpu.kind)));
    let suitable: Vec<_> = suitable.map(|gpu| gpu.uuid.clone()).collect();
    let task = |local_rank: u32| {
        let task = Task::with_all_gpus(share, share.binding.threads_of(local_rank));
        match resources.gpus_of_task(local_rank).and_then(|own| suitable.get(own)) {
            Some(own) => Task { gpus: own.to_vec(), ..task },
            None => task,
        }
    };
    (0..share.tasks).map(task).collect()
}
