//! How many CPUs, and how many of a request's tasks, a set of cores holds.

use super::layout::TaskLayout;
use super::resources::Resources;
use crate::base::BitSet;
use crate::model::fleet::Topology;

/// A tally that grows a core at a time, and does not depend on their order.
///
/// Each core adds seats and each task takes some. A seat is a thread that a task may use.
pub struct TaskCapacity<'a> {
    layout: &'a TaskLayout,
    topology: &'a Topology,
    per_task: u32,
    max_per_core: u32,
    max_per_socket: u32,
    /// Empty without a limit on a socket's tasks.
    by_socket: Vec<u32>,
    seats: u32,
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
        // A task that shares no core also takes what is left of its last one.
        let per_task = match limit(layout.tasks_per_core) {
            Some(1) if cpus > threads() => cpus.checked_next_multiple_of(threads()).unwrap_or(u32::MAX),
            _ => cpus,
        };
        let seats_for = |tasks| limit(tasks).map_or(u32::MAX, |tasks| tasks.saturating_mul(per_task));
        let sockets = limit(layout.tasks_per_socket).map_or(0, |_| topology.sockets());
        let mut seats = Self {
            layout,
            topology,
            per_task,
            max_per_core: seats_for(layout.tasks_per_core),
            max_per_socket: seats_for(layout.tasks_per_socket),
            by_socket: vec![0; sockets as usize],
            seats: 0,
            cpus: 0,
            cores: 0,
        };
        cores.iter().for_each(|core| seats.add(core));
        seats
    }

    /// The core must not be in the tally yet.
    pub fn add(&mut self, core: u32) {
        let core = &self.topology.cores[core as usize];
        let threads = self.layout.threads_of(core);
        let mut seats = threads.min(self.max_per_core);
        if let Some(on_socket) = self.by_socket.get_mut(core.socket as usize) {
            seats = seats.min(self.max_per_socket - *on_socket);
            *on_socket += seats;
        }
        self.seats += seats;
        self.cpus += threads;
        self.cores += 1;
    }

    /// False if the core's socket holds all the tasks that it may.
    pub fn socket_has_room(&self, core: u32) -> bool {
        self.by_socket.get(self.topology.socket_of(core) as usize).is_none_or(|&seats| seats < self.max_per_socket)
    }

    pub fn tasks(&self) -> u32 {
        match self.seats / self.per_task {
            1.. if self.layout.overcommit => Self::MAX_OVERCOMMITTED_TASKS,
            tasks => tasks,
        }
    }

    /// Unlike [`tasks`](Self::tasks), it knows no limit on overcommitted tasks.
    pub(crate) fn fits(&self, tasks: u32) -> bool {
        self.seats / self.per_task >= if self.layout.overcommit { tasks.min(1) } else { tasks }
    }

    pub fn cpus(&self) -> u32 {
        self.cpus
    }

    pub fn cores(&self) -> u32 {
        self.cores
    }
}
