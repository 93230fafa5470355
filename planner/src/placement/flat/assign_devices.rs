//! Assigns the devices of one node's share: its GPUs, its cores, and the CPUs of each task.

use berth_ledger::work::{self, Work};
use berth_ledger::{AllocationUnit, BitSet, Share};

use super::demand::{Counts, Load};
use super::device_set::DeviceSet;
use super::node_offer::NodeOffer;
use super::{cpu_binding, select_cores};
use crate::placement::topology::{best_connected, held_gpu};

/// `load` must be within the offer's capacity.
pub(super) fn share(offer: &NodeOffer, load: Load) -> Share {
    work::count(Work::Change, 1);
    let NodeOffer { demand, node, .. } = *offer;
    let least = demand.counts(node, load);
    let devices = offer.gpu_counts(least).find_map(|gpus| best_device_set(offer, Counts { gpus, ..least }));
    let devices = devices.expect("a load within the capacity has room");
    let counts = Counts { gpus: devices.gpus.len(), ..least };

    let usable = match demand.policy.unit {
        _ if demand.takes_whole_nodes() => offer.free.cores.clone(),
        AllocationUnit::Socket => whole_sockets(offer, &select_cores::choose(offer, &devices, counts)),
        _ => select_cores::choose(offer, &devices, counts),
    };
    let cpus = if demand.counts_exact_cpus() { demand.cpus_for(counts) } else { offer.task_capacity(&usable).cpus() };
    let cores = if demand.takes_whole_nodes() { node.bookable_cores() } else { usable.clone() };
    let gpus = if demand.resources.exclusive { &offer.free_gpus_of_any_type } else { &devices.gpus };
    let suitable_gpus = gpus.intersection(&offer.free.gpus);

    Share {
        node: node.name.clone(),
        tasks: counts.tasks,
        cpus,
        // Cores that only come with a whole socket or node bring their memory as far as it is free.
        memory_mib: demand.memory_for(node, cores.len(), cpus, counts.gpus).min(offer.free.memory_mib),
        binding: cpu_binding::bind_tasks(demand.resources, node, &usable, &suitable_gpus, counts.tasks),
        cores,
        gpus: gpus.iter().map(|slot| held_gpu(&node.gpus[slot as usize])).collect(),
        task_groups: Vec::new(),
    }
}

fn best_device_set(offer: &NodeOffer, counts: Counts) -> Option<DeviceSet> {
    let suffices = |devices: &DeviceSet| devices.tasks >= counts.tasks;
    let devices = |gpus: &BitSet| offer.device_set(gpus).filter(suffices);
    let threads = offer.demand.resources.layout.threads_of(&offer.node.topology.cores[0]);
    let cores = offer.gpu_share(counts.gpus).max(offer.demand.cpus_for(counts).div_ceil(threads));
    let best = best_connected(offer.node, &offer.free, counts.gpus, cores, |gpus| devices(gpus).is_some());
    // On a very large node that search is cut short, and may miss every set that is enough.
    best.as_ref().and_then(devices).or_else(|| offer.largest_device_set(counts.gpus).filter(suffices))
}

fn whole_sockets(offer: &NodeOffer, cores: &BitSet) -> BitSet {
    let socket = |core| offer.node.topology.socket_of(core);
    let sockets: BitSet = cores.iter().map(socket).collect();
    offer.free.cores.iter().filter(|&core| sockets.contains(socket(core))).collect()
}
