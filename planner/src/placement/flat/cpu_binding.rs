//! Divides a share's CPUs among its tasks, each near its own GPUs.

use std::collections::{BTreeMap, VecDeque};

use berth_ledger::{Binding, BitSet, NodeSpec, Resources, SocketOrder, Thread};

/// `gpus` holds the share's GPUs that are of the requested type.
pub(super) fn bind_tasks(resources: &Resources, node: &NodeSpec, cores: &BitSet, gpus: &BitSet, tasks: u32) -> Binding {
    let layout = &resources.layout;
    let threads = |core: u32| layout.threads_of(&node.topology.cores[core as usize]);
    let all_cpus: u32 = cores.iter().map(threads).sum();
    let cpus_per_task = match resources.cpus_per_task {
        _ if layout.overcommit => all_cpus,
        Some(asked) => asked,
        None => round_down_to_cores(all_cpus / tasks, cores.iter().map(threads).max().unwrap_or(1)),
    };
    // A binding says 0 where every task may use all of the share's CPUs.
    let tasks_use_all = tasks == 1 && resources.cpus_per_task.is_none() || cpus_per_task == all_cpus;
    let threads_per_task = if tasks_use_all { 0 } else { cpus_per_task };
    let specialized_cores = layout.specialized_cores(node);
    if threads_per_task == 0 && all_cpus == node.topology.cpu_count(cores) && specialized_cores.is_empty() {
        return Binding::default();
    }
    let mut binder = Binder::new(resources, node, cores, gpus);
    let gpus = Vec::from_iter(gpus.iter());
    if threads_per_task > 0 {
        for task in 0..tasks {
            // A task with no GPUs of its own is likely to use the one at its own place in the list.
            let likely_gpu = task as usize * gpus.len() / tasks as usize;
            let task_gpus = resources.gpus_of_task(task).unwrap_or(likely_gpu..likely_gpu + 1);
            binder.bind_task(threads_per_task as usize, gpus.get(task_gpus).unwrap_or_default());
        }
    }
    Binding { threads: binder.finish(), threads_per_task, specialized_cores }
}

/// Less than one core is left as it is.
fn round_down_to_cores(cpus: u32, threads_per_core: u32) -> u32 {
    if cpus < threads_per_core { cpus } else { cpus - cpus % threads_per_core }
}

/// Cores of one socket that are near the same GPUs.
struct Zone {
    socket: u32,
    /// Any one of its cores. They are all near the same GPUs.
    sample_core: u32,
    cores: VecDeque<OpenCore>,
}

/// A core that still has unbound threads, and may take another task.
struct OpenCore {
    cpus: VecDeque<Thread>,
    tasks: u32,
}

struct Binder<'a> {
    resources: &'a Resources,
    node: &'a NodeSpec,
    zones: Vec<Zone>,
    /// For each socket, how many tasks have their first CPU on it.
    tasks_by_socket: Vec<u32>,
    /// The socket whose turn is next, under a cyclic distribution.
    next_socket: u32,
    bound: Vec<Thread>,
    /// The unbound threads of cores that have reached `--ntasks-per-core`. They are used last.
    spare: VecDeque<Thread>,
}

impl<'a> Binder<'a> {
    fn new(resources: &'a Resources, node: &'a NodeSpec, cores: &BitSet, gpus: &BitSet) -> Self {
        let mut zones = BTreeMap::new();
        for index in cores.iter() {
            let core = &node.topology.cores[index as usize];
            let nearest = gpus.iter().find(|&slot| node.gpus[slot as usize].near_cores.contains(index));
            let new_zone = || Zone { socket: core.socket, sample_core: index, cores: VecDeque::new() };
            let cpus = (0..resources.layout.threads_of(core)).map(|place| Thread::new(index, place)).collect();
            let zone = zones.entry((core.socket, nearest)).or_insert_with(new_zone);
            zone.cores.push_back(OpenCore { cpus, tasks: 0 });
        }
        Self {
            resources,
            node,
            zones: zones.into_values().collect(),
            tasks_by_socket: vec![0; node.topology.sockets() as usize],
            next_socket: 0,
            bound: Vec::new(),
            spare: VecDeque::new(),
        }
    }

    fn bind_task(&mut self, cpus: usize, gpus: &[u32]) {
        let layout = &self.resources.layout;
        let end = self.bound.len() + cpus;
        let mut first_socket = None;
        while self.bound.len() < end {
            let missing = end - self.bound.len();
            let Some(at) = self.best_zone(gpus, first_socket) else {
                self.bound.extend(self.spare.drain(..missing.min(self.spare.len())));
                break;
            };
            let zone = &mut self.zones[at];
            let core = &mut zone.cores[0];
            self.bound.extend(core.cpus.drain(..missing.min(core.cpus.len())));
            core.tasks += 1;
            let is_full = core.cpus.is_empty() || layout.tasks_per_core.is_some_and(|max| core.tasks >= max);
            if is_full && let Some(core) = zone.cores.pop_front() {
                self.spare.extend(core.cpus);
            }
            first_socket = first_socket.or(Some(zone.socket));
            if layout.socket_order == Some(SocketOrder::FullCyclic) {
                self.next_socket = zone.socket + 1;
            }
        }
        if let Some(socket) = first_socket {
            self.tasks_by_socket[socket as usize] += 1;
            if layout.socket_order == Some(SocketOrder::Cyclic) {
                self.next_socket = socket + 1;
            }
        }
    }

    /// The zone that gives a task its next core. `first_socket` is the socket of the task's first CPU, if it has one yet.
    fn best_zone(&self, gpus: &[u32], first_socket: Option<u32>) -> Option<usize> {
        let (layout, sockets) = (&self.resources.layout, self.tasks_by_socket.len() as u32);
        let rank = |zone: &Zone| {
            let is_full = layout.tasks_per_socket.is_some_and(|max| self.tasks_by_socket[zone.socket as usize] >= max);
            let is_far = !gpus.iter().any(|&slot| self.node.gpus[slot as usize].near_cores.contains(zone.sample_core));
            let turns_away = match layout.socket_order {
                Some(SocketOrder::Cyclic | SocketOrder::FullCyclic) => {
                    (zone.socket + sockets - self.next_socket) % sockets
                }
                _ => 0,
            };
            let splits_task = first_socket.is_some_and(|first_socket| first_socket != zone.socket);
            (is_full, turns_away, is_far, splits_task)
        };
        let with_cores = (0..self.zones.len()).filter(|&at| !self.zones[at].cores.is_empty());
        with_cores.min_by_key(|&at| rank(&self.zones[at]))
    }

    /// The tasks' CPUs in order, and then those that no task has.
    fn finish(self) -> Vec<Thread> {
        let open = self.zones.into_iter().flat_map(|zone| zone.cores).flat_map(|core| core.cpus);
        self.bound.into_iter().chain(self.spare).chain(open).collect()
    }
}
