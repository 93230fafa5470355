//! Divides a share's CPUs among its tasks, each near its own GPUs.

use std::collections::{BTreeMap, VecDeque};

use berth_ledger::{Binding, BitSet, NodeSpec, Resources, SocketOrder, Thread};

/// `gpus` are those of the right type.
pub(super) fn tasks(resources: &Resources, node: &NodeSpec, cores: &BitSet, gpus: &BitSet, tasks: u32) -> Binding {
    let layout = &resources.layout;
    let threads = |core: u32| layout.threads_of(&node.topology.cores[core as usize]);
    let all: u32 = cores.iter().map(threads).sum();
    let each = match resources.cpus_per_task {
        _ if layout.overcommit => all,
        Some(each) => each,
        None => in_whole_cores(all / tasks, cores.iter().map(threads).max().unwrap_or(1)),
    };
    let each = if tasks == 1 && resources.cpus_per_task.is_none() || each == all { 0 } else { each };
    let specialized_cores = layout.specialized_cores(node);
    if each == 0 && all == node.topology.cpu_count(cores) && specialized_cores.is_empty() {
        return Binding::default();
    }
    let mut binder = Binder::new(resources, node, cores, gpus);
    let gpus = Vec::from_iter(gpus.iter());
    for task in (0..tasks).filter(|_| each > 0) {
        // A task with no GPUs of its own is likely to use those at its own place in the list.
        let likely = task as usize * gpus.len() / tasks as usize;
        let own = resources.gpus_of_task(task).unwrap_or(likely..likely + 1);
        binder.bind(each as usize, gpus.get(own).unwrap_or_default());
    }
    Binding { threads: binder.finish(), threads_per_task: each, specialized_cores }
}

fn in_whole_cores(cpus: u32, threads: u32) -> u32 {
    if cpus < threads { cpus } else { cpus - cpus % threads }
}

/// Cores of one socket that are near the same GPUs.
struct Zone {
    socket: u32,
    sample: u32,
    cores: VecDeque<OpenCore>,
}

struct OpenCore {
    cpus: VecDeque<Thread>,
    tasks: u32,
}

struct Binder<'a> {
    resources: &'a Resources,
    node: &'a NodeSpec,
    zones: Vec<Zone>,
    /// By the socket on which they begin.
    tasks: Vec<u32>,
    /// Where a cyclic order goes on.
    next_socket: u32,
    bound: Vec<Thread>,
    /// Threads left over on cores that have all the tasks that they may.
    spare: VecDeque<Thread>,
}

impl<'a> Binder<'a> {
    fn new(resources: &'a Resources, node: &'a NodeSpec, cores: &BitSet, gpus: &BitSet) -> Self {
        let mut zones = BTreeMap::new();
        for index in cores.iter() {
            let core = &node.topology.cores[index as usize];
            let nearest = gpus.iter().find(|&slot| node.gpus[slot as usize].near_cores.contains(index));
            let fresh = || Zone { socket: core.socket, sample: index, cores: VecDeque::new() };
            let cpus = (0..resources.layout.threads_of(core)).map(|place| Thread::new(index, place)).collect();
            zones.entry((core.socket, nearest)).or_insert_with(fresh).cores.push_back(OpenCore { cpus, tasks: 0 });
        }
        let (zones, tasks) = (zones.into_values().collect(), vec![0; node.topology.sockets() as usize]);
        Self { resources, node, zones, tasks, next_socket: 0, bound: Vec::new(), spare: VecDeque::new() }
    }

    fn bind(&mut self, cpus: usize, gpus: &[u32]) {
        let (layout, start) = (&self.resources.layout, self.bound.len());
        let mut first_socket = None;
        while self.bound.len() < start + cpus {
            let Some(at) = self.best_zone(gpus, first_socket) else {
                let missing = (start + cpus - self.bound.len()).min(self.spare.len());
                self.bound.extend(self.spare.drain(..missing));
                break;
            };
            let zone = &mut self.zones[at];
            let core = &mut zone.cores[0];
            self.bound.extend(core.cpus.drain(..core.cpus.len().min(start + cpus - self.bound.len())));
            core.tasks += 1;
            if core.cpus.is_empty() || layout.tasks_per_core.is_some_and(|most| core.tasks >= most) {
                self.spare.extend(zone.cores.pop_front().into_iter().flat_map(|core| core.cpus));
            }
            first_socket = first_socket.or(Some(zone.socket));
            if layout.socket_order == Some(SocketOrder::FullCyclic) {
                self.next_socket = zone.socket + 1;
            }
        }
        if let Some(socket) = first_socket {
            self.tasks[socket as usize] += 1;
            if layout.socket_order == Some(SocketOrder::Cyclic) {
                self.next_socket = socket + 1;
            }
        }
    }

    /// `first_socket` is the socket on which the task has begun.
    fn best_zone(&self, gpus: &[u32], first_socket: Option<u32>) -> Option<usize> {
        let (layout, sockets) = (&self.resources.layout, self.tasks.len() as u32);
        let rank = |zone: &Zone| {
            let is_full = layout.tasks_per_socket.is_some_and(|most| self.tasks[zone.socket as usize] >= most);
            let is_far = !gpus.iter().any(|&slot| self.node.gpus[slot as usize].near_cores.contains(zone.sample));
            let turns_away = match layout.socket_order {
                Some(SocketOrder::Cyclic | SocketOrder::FullCyclic) => {
                    (zone.socket + sockets - self.next_socket) % sockets
                }
                _ => 0,
            };
            (is_full, turns_away, is_far, first_socket.is_some_and(|first_socket| first_socket != zone.socket))
        };
        (0..self.zones.len()).filter(|&at| !self.zones[at].cores.is_empty()).min_by_key(|&at| rank(&self.zones[at]))
    }

    /// The tasks' CPUs in order, and then those that no task has.
    fn finish(self) -> Vec<Thread> {
        let open = self.zones.into_iter().flat_map(|zone| zone.cores).flat_map(|core| core.cpus);
        self.bound.into_iter().chain(self.spare).chain(open).collect()
    }
}
