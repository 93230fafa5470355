//! How many CPUs, and how many of a request's tasks, a set of cores holds.

use super::layout::TaskLayout;
use super::resources::Resources;
use crate::base::BitSet;
use crate::model::fleet::Topology;

/// Counts how many tasks fit on a set of cores. Cores are added one at a time, and their order does not matter.
///
/// Each core adds the threads that tasks may use on it, after the limits per core and per socket. Each task takes a
/// fixed number of those.
pub struct TaskCapacity<'a> {
    layout: &'a TaskLayout,
    topology: &'a Topology,
    per_task: u32,
    max_per_core: u32,
    max_per_socket: u32,
    /// The usable threads on each socket. Empty if the request has no limit on a socket's tasks.
    by_socket: Vec<u32>,
    task_threads: u32,
    cpus: u32,
    cores: u32,
}

impl<'a> TaskCapacity<'a> {
    pub const MAX_OVERCOMMITTED_TASKS: u32 = 512;

    /// # Panics
    /// If a core does not exist.
    pub fn new(resources: &'a Resources, topology: &'a Topology, cores: &BitSet) -> Self {
        let (layout, cpus) = (&resources.layout, resources.cpus_per_task.unwrap_or(1));
        let limit = |tasks: Option<u32>| tasks.filter(|_| !layout.overcommit);
        let threads = || topology.cores.iter().map(|core| layout.threads_of(core)).max().unwrap_or(1);
        // With one task per core, a task also takes the unused threads of its last core.
        let per_task = match limit(layout.tasks_per_core) {
            Some(1) if cpus > threads() => cpus.checked_next_multiple_of(threads()).unwrap_or(u32::MAX),
            _ => cpus,
        };
        let threads_for = |tasks| limit(tasks).map_or(u32::MAX, |tasks| tasks.saturating_mul(per_task));
        let sockets = limit(layout.tasks_per_socket).map_or(0, |_| topology.sockets());
        let mut capacity = Self {
            layout,
            topology,
            per_task,
            max_per_core: threads_for(layout.tasks_per_core),
            max_per_socket: threads_for(layout.tasks_per_socket),
            by_socket: vec![0; sockets as usize],
            task_threads: 0,
            cpus: 0,
            cores: 0,
        };
        cores.iter().for_each(|core| capacity.add(core));
        capacity
    }

    /// Adds a core, which must not have been added before.
    pub fn add(&mut self, core: u32) {
        let core = &self.topology.cores[core as usize];
        let threads = self.layout.threads_of(core);
        let mut usable = threads.min(self.max_per_core);
        if let Some(on_socket) = self.by_socket.get_mut(core.socket as usize) {
            usable = usable.min(self.max_per_socket - *on_socket);
            *on_socket += usable;
        }
        self.task_threads += usable;
        self.cpus += threads;
        self.cores += 1;
    }

    /// False if the core's socket holds all the tasks that it may.
    pub fn socket_has_room(&self, core: u32) -> bool {
        self.by_socket.get(self.topology.socket_of(core) as usize).is_none_or(|&usable| usable < self.max_per_socket)
    }

    pub fn tasks(&self) -> u32 {
        match self.task_threads / self.per_task {
            1.. if self.layout.overcommit => Self::MAX_OVERCOMMITTED_TASKS,
            tasks => tasks,
        }
    }

    /// Whether this many tasks fit. Unlike [`tasks`](Self::tasks), it puts no limit on overcommitted tasks.
    pub(crate) fn fits(&self, tasks: u32) -> bool {
        self.task_threads / self.per_task >= if self.layout.overcommit { tasks.min(1) } else { tasks }
    }

    pub fn cpus(&self) -> u32 {
        self.cpus
    }

    pub fn cores(&self) -> u32 {
        self.cores
    }
}
