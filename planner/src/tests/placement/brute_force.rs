//! What a request means, written out for tiny nodes by trying every set of cores and GPUs. It shares nothing with the
//! planner.

use std::collections::BTreeSet;

use berth_ledger::{AllocationUnit, BitSet, Devices, Memory, NodeSpec, Resources};

const MAX_TASKS: u32 = 8;

pub struct BruteForce<'a> {
    pub asked: &'a Resources,
    pub unit: AllocationUnit,
}

fn subsets(set: &BitSet) -> Vec<Vec<u32>> {
    set.iter().fold(vec![vec![]], |sets, member| {
        let with = sets.iter().map(|set| [&set[..], &[member]].concat());
        with.chain(sets.iter().cloned()).collect()
    })
}

impl BruteForce<'_> {
    /// Whether some choice of nodes, and of devices on each, holds the request.
    pub fn fits(&self, nodes: &[(&NodeSpec, Devices)]) -> bool {
        let asked = self.asked;
        let mut sums = BTreeSet::from([[0; 3]]);
        for (node, free) in nodes.iter().filter(|(node, _)| !asked.excluded_nodes.contains(&node.name)) {
            let loads = self.loads(node, &self.in_whole_units(node, free));
            let with =
                sums.iter().flat_map(|[n, t, g]| loads.iter().map(move |(tasks, gpus)| [n + 1, t + tasks, g + gpus]));
            let without = sums.iter().copied().filter(|_| !asked.named_nodes.contains(&node.name));
            sums = with.chain(without).collect();
        }
        sums.into_iter().any(|[nodes, tasks, gpus]| {
            asked.nodes.map_or(nodes > 0, |range| (range.min..=range.max).contains(&nodes))
                && asked.tasks.is_none_or(|asked| tasks == asked)
                && asked.gpus.as_ref().and_then(|gpus| gpus.total).is_none_or(|asked| gpus == asked)
        })
    }

    fn is_whole(&self) -> bool {
        self.asked.exclusive || self.unit == AllocationUnit::Node
    }

    fn in_whole_units(&self, node: &NodeSpec, free: &Devices) -> Devices {
        let unit = |core: u32| match self.unit {
            _ if self.is_whole() => 0,
            AllocationUnit::Socket => node.topology.cores[core as usize].socket,
            _ => core,
        };
        let is_partly_used = |core: u32| {
            node.bookable_cores().iter().any(|other| unit(other) == unit(core) && !free.cores.contains(other))
        };
        let gpu_in_use = self.asked.exclusive && free.gpus.len() < node.gpus.len() as u32;
        Devices {
            cores: free.cores.iter().filter(|&core| !is_partly_used(core) && !gpu_in_use).collect(),
            ..free.clone()
        }
    }

    /// Every count of tasks and of GPUs that some of these devices can serve.
    pub fn loads(&self, node: &NodeSpec, free: &Devices) -> BTreeSet<(u32, u32)> {
        let mut loads = BTreeSet::new();
        let all_cores = subsets(&free.cores);
        for gpus in subsets(&free.gpus) {
            for tasks in (1..=MAX_TASKS).filter(|&tasks| self.counts_agree(node, tasks, &gpus)) {
                let serves = |cores: &Vec<u32>| {
                    self.holds_tasks(node, cores, tasks)
                        && self.goes_with_gpus(node, cores, &gpus)
                        && self.memory(node, cores, tasks, gpus.len() as u32) <= free.memory_mib
                };
                if !loads.contains(&(tasks, gpus.len() as u32)) && all_cores.iter().any(serves) {
                    loads.insert((tasks, gpus.len() as u32));
                }
            }
        }
        loads
    }

    fn counts_agree(&self, node: &NodeSpec, tasks: u32, gpus: &[u32]) -> bool {
        let (asked, count) = (self.asked, gpus.len() as u32);
        let of = asked.gpus.clone().unwrap_or_default();
        let tasks_agree = match (asked.layout.tasks_per_gpu, asked.tasks, asked.tasks_per_node) {
            (Some(each), ..) => tasks == each * count,
            (None, Some(_), most) => most.is_none_or(|most| tasks <= most),
            (None, None, each) => tasks == each.unwrap_or(1),
        };
        tasks_agree
            && (count > 0) == asked.gpus.is_some()
            && of.per_node.is_none_or(|each| count == each)
            && of.per_task.is_none_or(|each| count == each * tasks)
            && of.kind.is_none_or(|kind| gpus.iter().all(|&slot| node.gpus[slot as usize].kind == kind))
    }

    fn threads(&self, node: &NodeSpec) -> u32 {
        (node.topology.cores[0].cpus.len() as u32).min(self.asked.layout.threads_per_core.unwrap_or(u32::MAX))
    }

    fn holds_tasks(&self, node: &NodeSpec, cores: &[u32], tasks: u32) -> bool {
        let (layout, cpus, threads) = (&self.asked.layout, self.asked.cpus_per_task.unwrap_or(1), self.threads(node));
        // In whole cores if a task shares none, and otherwise in threads.
        let (each_core, each_task) =
            if layout.tasks_per_core == Some(1) { (1, cpus.div_ceil(threads)) } else { (threads, cpus) };
        let on_socket = |socket: u32| {
            let all = cores.iter().filter(|&&core| node.topology.cores[core as usize].socket == socket).count() as u32;
            (all * each_core).min(layout.tasks_per_socket.unwrap_or(MAX_TASKS) * each_task)
        };
        layout.threads_per_core.is_none_or(|asked| asked == threads)
            && layout.sockets_per_node.is_none_or(|asked| asked <= node.topology.sockets())
            && match layout.overcommit {
                true => cores.len() as u32 * threads >= cpus,
                false => (0..node.topology.sockets()).map(on_socket).sum::<u32>() >= tasks * each_task,
            }
    }

    /// Here a GPU is always near all of one socket's cores.
    fn goes_with_gpus(&self, node: &NodeSpec, cores: &[u32], gpus: &[u32]) -> bool {
        let Some(asked) = &self.asked.gpus else { return true };
        let socket = |core: u32| node.topology.cores[core as usize].socket;
        let of_gpus = Vec::from_iter(
            gpus.iter().flat_map(|&slot| node.gpus[slot as usize].near_cores.iter().take(1)).map(socket),
        );
        let sockets = BTreeSet::from_iter(cores.iter().copied().map(socket));
        let same_sockets = sockets == of_gpus.iter().copied().collect();
        cores.len() as u32 * self.threads(node) >= gpus.len() as u32 * self.asked.cpus_per_gpu.unwrap_or(0)
            && (!asked.bind_cores || self.is_whole() || same_sockets)
            && asked.per_socket.is_none_or(|each| {
                same_sockets
                    && Some(sockets.len() as u32) >= self.asked.layout.sockets_per_node
                    && sockets
                        .iter()
                        .all(|socket| of_gpus.iter().filter(|other| *other == socket).count() as u32 == each)
            })
    }

    fn memory(&self, node: &NodeSpec, cores: &[u32], tasks: u32, gpus: u32) -> u64 {
        let asked = self.asked;
        let for_tasks = if asked.layout.overcommit { 1 } else { tasks } * asked.cpus_per_task.unwrap_or(1);
        let cpus = match self.unit {
            _ if asked.exclusive => node.bookable_cores().len() * self.threads(node),
            AllocationUnit::Cpu => for_tasks.max(gpus * asked.cpus_per_gpu.unwrap_or(0)),
            _ => cores.len() as u32 * self.threads(node),
        };
        match asked.memory {
            Some(Memory::PerNode(mib)) => mib,
            Some(Memory::PerCpu(mib)) => mib * u64::from(cpus),
            Some(Memory::PerGpu(mib)) => mib * u64::from(gpus),
            Some(Memory::WholeNode) => node.memory_mib,
            None => node.memory_mib * cores.len() as u64 / u64::from(node.bookable_cores().len()),
        }
    }
}
