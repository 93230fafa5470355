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
    /// A task on these threads, with all of the share's GPUs.
    fn with_all_gpus(share: &Share, threads: &[Thread]) -> Self {
        let cores = match threads {
            [] => share.cores.clone(),
            _ => threads.iter().map(|thread| thread.core()).collect(),
        };
        let gpus = share.gpus.iter().map(|gpu| gpu.uuid.clone()).collect();
        Self { rank: 0, command: 0, cores, threads: threads.to_vec(), gpus }
    }

    /// Restricts the task to its part of `step_share`, which is divided among `count` tasks.
    fn narrowed_to(self, share: &Share, step_share: &StepShare, local_rank: usize, count: usize) -> Self {
        let each = step_share.threads.len() / count;
        let (cores, threads) = match &step_share.threads[local_rank * each..][..each] {
            [] => (self.cores, self.threads),
            own => (own.iter().map(|thread| thread.core()).collect(), own.to_vec()),
        };
        let all = step_share.gpus.iter().map(|position| share.gpus[position as usize].uuid.clone());
        let has_all = step_share.gpus.len() as usize == share.gpus.len();
        let gpus = match step_share.gpus_per_task as usize {
            // Keep the GPUs that were set aside for the task if they will do, because they are near its cores.
            each if has_all && [0, self.gpus.len()].contains(&each) => self.gpus,
            0 => all.collect(),
            each => all.skip(local_rank * each).take(each).collect(),
        };
        Self { cores, threads, gpus, ..self }
    }
}

impl AllocationRecord {
    /// The tasks of `step` on `node`, in order of local rank. Empty if the step has none there.
    pub fn tasks_on(&self, step: &Step, node: &NodeName) -> Vec<Task> {
        let Some(placement) = self.placement() else { return Vec::new() };
        let Some(share) = placement.shares.on(node) else { return Vec::new() };
        let Some(position) = step.tasks.iter().position(|(name, _)| name == node) else { return Vec::new() };
        let (_, count) = step.tasks[position];
        let resources = &self.request().resources;

        // Devices were set aside for each of the request's own tasks. They suit only a step with those same tasks.
        let placed_total: u32 = placement.shares.iter().map(|share| share.tasks).sum();
        let is_script = step.number == 0 && self.submission.runs_script();
        let mut tasks = if count == share.tasks && step.total_tasks() == placed_total && !is_script {
            tasks_as_placed(share, resources)
        } else {
            vec![Task::with_all_gpus(share, &share.binding.threads); count as usize]
        };
        if let Some(step_share) = step.shares.get(position) {
            let narrow =
                |(local_rank, task): (usize, Task)| task.narrowed_to(share, step_share, local_rank, count as usize);
            tasks = tasks.into_iter().enumerate().map(narrow).collect();
        }
        let counts = Vec::from_iter(step.tasks.iter().map(|(node, count)| (node, *count)));
        let ranks = resources.layout.distribution.ranks(&counts, position..position + 1).concat();
        for (task, rank) in tasks.iter_mut().zip(ranks) {
            task.rank = rank;
            // Only a job's own step may have several commands.
            if step.number != 0 {
                task.command = 0;
            }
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
    // A whole node may come with GPUs of other types, which no task is given as its own.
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
