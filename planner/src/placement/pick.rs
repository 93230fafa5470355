//! Names the GPUs and cores of one node's share.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use berth_ledger::{BitSet, CoreOrder, Devices, HeldGpu, NodeSpec, Share, Unit};

use super::demand::{Demand, Load, Offer};
use super::gpus::{best_connected, cores_near};

/// `load` must be within the offer's capacity.
pub(super) fn share(demand: &Demand, node: &NodeSpec, offer: &Offer, load: Load) -> Share {
    let (asked_gpus, asked_cpus) = (demand.gpus_for(load), demand.cpus_for(load));
    let gpu_share = demand.gpu_share(node, asked_gpus);
    let gpus = match demand.resources.exclusive {
        true => offer.devices.gpus.clone(),
        false => {
            let free = Devices { gpus: offer.suitable_gpus.clone(), ..offer.devices.clone() };
            best_connected(node, &free, asked_gpus, gpu_share.max(1), |_| true).expect("the offer has the GPUs")
        }
    };
    let cores = match demand.takes_whole_nodes() {
        true => offer.devices.cores.clone(),
        false => cores(demand, node, &offer.devices.cores, &gpus, asked_cpus, gpu_share),
    };
    let exact = demand.policy.unit == Unit::Cpu && !demand.takes_whole_nodes() && gpu_share == 0;
    let cpus = if exact { asked_cpus } else { node.topology.cpu_count(&cores) };
    let held = |slot: u32| {
        let gpu = &node.gpus[slot as usize];
        HeldGpu { uuid: gpu.uuid.clone(), kind: gpu.kind.clone(), index: gpu.index }
    };
    Share {
        node: node.name.clone(),
        tasks: load.tasks,
        cpus,
        memory_mib: demand.memory_for(node, cores.len(), cpus, asked_gpus).min(offer.devices.memory_mib),
        cores,
        gpus: gpus.iter().map(held).collect(),
        task_groups: Vec::new(),
    }
}

fn cores(demand: &Demand, node: &NodeSpec, free: &BitSet, gpus: &BitSet, cpus: u32, at_least: u32) -> BitSet {
    let core = |index: u32| &node.topology.cores[index as usize];
    let is_near = |&index: &u32| gpus.iter().any(|slot| node.gpus[slot as usize].near_cores.contains(index));
    let (mut near, mut far): (Vec<u32>, Vec<u32>) = free.iter().partition(is_near);
    if at_least > 0 && !near.is_empty() {
        near = cores_near(node, gpus, free);
        far = near.split_off(at_least as usize);
    }
    let by_socket = demand.policy.unit == Unit::Socket;
    let order = if by_socket { CoreOrder::Block } else { demand.policy.core_order };

    let mut picked = BitSet::default();
    let mut missing_cpus = cpus;
    for group in [near, far] {
        let mut sockets: BTreeMap<u32, Vec<u32>> = BTreeMap::new();
        group.into_iter().for_each(|index| sockets.entry(core(index).socket).or_default().push(index));
        let missing_cores = at_least.saturating_sub(picked.len());
        let wanted_cpus = missing_cpus;
        let suffices = |cores: &[u32]| {
            let threads: usize = cores.iter().map(|&index| core(index).cpus.len()).sum();
            threads >= wanted_cpus as usize && cores.len() >= missing_cores as usize
        };
        for index in arrange(sockets.into_values().collect(), order, suffices) {
            if missing_cpus == 0 && picked.len() >= at_least {
                break;
            }
            picked.insert(index);
            missing_cpus = missing_cpus.saturating_sub(core(index).cpus.len() as u32);
        }
    }
    if by_socket {
        let sockets: BitSet = picked.iter().map(|index| core(index).socket).collect();
        return free.iter().filter(|&index| sockets.contains(core(index).socket)).collect();
    }
    picked
}

/// The order in which to take the sockets' free cores.
fn arrange(mut sockets: Vec<Vec<u32>>, order: CoreOrder, suffices: impl Fn(&[u32]) -> bool) -> Vec<u32> {
    match order {
        CoreOrder::Cyclic => {
            let deepest = sockets.iter().map(Vec::len).max().unwrap_or(0);
            (0..deepest).flat_map(|depth| sockets.iter().filter_map(move |cores| cores.get(depth).copied())).collect()
        }
        // The smallest socket that suffices alone, or else the largest first.
        CoreOrder::Block => {
            sockets.sort_by_key(|cores| if suffices(cores) { Ok(cores.len()) } else { Err(Reverse(cores.len())) });
            sockets.concat()
        }
    }
}
