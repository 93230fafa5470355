//! Selects the cores of one node's share: puts the free ones in order, and takes from the front until there are enough.

use std::cmp::Reverse;

use berth_ledger::{AllocationUnit, BitSet, CoreOrder, Distribution, NodeSpec, SocketOrder};

use super::demand::Counts;
use super::device_set::DeviceSet;
use super::node_offer::NodeOffer;
use crate::placement::topology::{Sockets, alternate_sockets, by_socket, cores_evenly_near, cores_near, near_any};

/// A node with more boards than this counts as having one.
const MAX_BOARDS: u32 = 8;

/// `counts` must fit in `devices`.
pub(super) fn choose(offer: &NodeOffer, devices: &DeviceSet, counts: Counts) -> BitSet {
    let picker = Picker { offer, devices, counts };
    // The best cores may bring more memory than is free. The affordable ones never do.
    let best = picker.pick(&devices.reachable_cores);
    if offer.affords(&best) { best } else { picker.pick(&devices.affordable_cores) }
}

struct Picker<'a> {
    offer: &'a NodeOffer<'a>,
    devices: &'a DeviceSet,
    counts: Counts,
}

impl Picker<'_> {
    fn pick(&self, free: &BitSet) -> BitSet {
        let (node, gpus) = (self.offer.node, &self.devices.gpus);
        let near = near_any(node, gpus);
        let mut order = match self.offer.demand.policy.unit {
            _ if near.is_empty() => self.over_sockets(free),
            _ if self.devices.gpu_share > 0 => cores_near(node, gpus, free),
            // A whole socket is too much to take only to be near one more GPU.
            AllocationUnit::Socket => self.over_sockets(&near.intersection(free)),
            _ => cores_evenly_near(node, gpus, free),
        };
        order.extend(free.iter());
        self.take(&order)
    }

    /// Takes cores for the tasks, skipping sockets that have reached `--ntasks-per-socket`. Then takes as many more as
    /// the GPUs need.
    fn take(&self, order: &[u32]) -> BitSet {
        let mut taken = self.devices.required_cores.clone();
        let mut task_capacity = self.offer.task_capacity(&taken);
        for &core in order {
            let tasks_need_more = task_capacity.tasks() < self.counts.tasks;
            if tasks_need_more && task_capacity.socket_has_room(core) && !taken.contains(core) {
                taken.insert(core);
                task_capacity.add(core);
            }
        }
        let cpus = self.offer.demand.cpus_for(self.counts);
        for &core in order {
            let gpus_need_more = task_capacity.cpus() < cpus || task_capacity.cores() < self.devices.gpu_share;
            if gpus_need_more && !taken.contains(core) {
                taken.insert(core);
                task_capacity.add(core);
            }
        }
        taken
    }

    /// Orders cores by the distribution over sockets, block or cyclic.
    fn over_sockets(&self, free: &BitSet) -> Vec<u32> {
        let lowest_first = Vec::from_iter(free.iter());
        if self.offer.demand.resources.tasks_per_node.is_some() {
            return lowest_first;
        }
        let wanted = self.take(&lowest_first).len() as usize;
        let sockets = by_socket(self.offer.node, self.in_whole_tasks(&lowest_first));
        match self.core_order() {
            CoreOrder::Cyclic => self.cyclic(&sockets, wanted),
            CoreOrder::Block => best_fit(fewest_boards(self.offer.node, sockets, wanted), wanted),
        }
    }

    fn core_order(&self) -> CoreOrder {
        let (layout, policy) = (&self.offer.demand.resources.layout, self.offer.demand.policy);
        let always_block = match policy.unit {
            AllocationUnit::Cpu => true,
            AllocationUnit::Socket => self.devices.gpu_share > 0,
            _ => false,
        };
        match (layout.socket_order, &layout.distribution) {
            _ if always_block => CoreOrder::Block,
            (Some(SocketOrder::Block), _) | (None, Distribution::Plane(_)) => CoreOrder::Block,
            (Some(SocketOrder::Cyclic | SocketOrder::FullCyclic), _) => CoreOrder::Cyclic,
            (None, _) => policy.core_order,
        }
    }

    /// Drops the cores that are past a socket's limit on tasks, and those that come after the last whole task.
    fn in_whole_tasks(&self, cores: &[u32]) -> Vec<u32> {
        let mut task_capacity = self.offer.task_capacity(&BitSet::default());
        let (mut useful, mut end_of_last_task) = (Vec::new(), 0);
        for &core in cores {
            if task_capacity.socket_has_room(core) {
                let tasks_before = task_capacity.tasks();
                task_capacity.add(core);
                useful.push(core);
                if task_capacity.tasks() > tasks_before {
                    end_of_last_task = useful.len();
                }
            }
        }
        useful.truncate(end_of_last_task);
        useful
    }

    /// Takes a core from each socket in turn. Tasks of several CPUs first fill the sockets that can hold them whole.
    fn cyclic(&self, mut sockets: &[Vec<u32>], wanted: usize) -> Vec<u32> {
        let resources = self.offer.demand.resources;
        // With a limit on tasks per socket, only as many of the last sockets as are needed take part.
        while resources.layout.tasks_per_socket.is_some()
            && let [_, later @ ..] = sockets
            && core_count(later) >= wanted
        {
            sockets = later;
        }
        if resources.cpus_per_task.unwrap_or(1) == 1 {
            return alternate_sockets(sockets);
        }
        let filled: Sockets = sockets.iter().map(|cores| self.in_whole_tasks(cores)).collect();
        let rest: Sockets = sockets.iter().zip(&filled).map(|(cores, filled)| cores[filled.len()..].to_vec()).collect();
        [filled.concat(), alternate_sockets(&rest)].concat()
    }
}

fn core_count(sockets: &[Vec<u32>]) -> usize {
    sockets.iter().map(Vec::len).sum()
}

/// Keeps the sockets of the fewest boards that have `wanted` cores. Ties go to the boards that need the fewest sockets,
/// then to those with the fewest free cores, and then to the last.
fn fewest_boards(node: &NodeSpec, sockets: Sockets, wanted: usize) -> Sockets {
    let topology = &node.topology;
    if !(2..=MAX_BOARDS).contains(&topology.boards) {
        return sockets;
    }
    // A set of boards is a bit mask.
    let is_on = |boards: u32, cores: &[u32]| {
        let board = topology.socket_of(cores[0]) * topology.boards / topology.sockets();
        boards & (1 << board) != 0
    };
    let cost = |boards: u32| {
        let mut sizes: Vec<_> = sockets.iter().filter(|cores| is_on(boards, cores)).map(Vec::len).collect();
        sizes.sort_by_key(|&size| Reverse(size));
        let sockets_needed = (1..=sizes.len()).find(|&count| sizes[..count].iter().sum::<usize>() >= wanted)?;
        let free_cores: usize = sizes.iter().sum();
        // With its bits reversed, the set whose boards come last is the least.
        Some(((boards.count_ones(), sockets_needed, free_cores, boards.reverse_bits()), boards))
    };
    let boards = (1..1 << topology.boards).filter_map(cost).min().map_or(u32::MAX, |(_, boards)| boards);
    sockets.into_iter().filter(|cores| is_on(boards, cores)).collect()
}

/// Puts first the smallest socket that is enough alone. The sockets that are too small follow, largest first.
fn best_fit(mut sockets: Sockets, wanted: usize) -> Vec<u32> {
    // `Ok` sorts before `Err`.
    sockets.sort_by_key(|cores| if cores.len() >= wanted { Ok(cores.len()) } else { Err(Reverse(cores.len())) });
    sockets.concat()
}
