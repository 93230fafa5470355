//! What a request needs at the least, whatever the fleet and the policy are.

use berth_ledger::{
    Allocation, AllocationId, GpuType, Memory, NestedRequest, NodeName, NodeSet, Payer, Policy, Resources, Span, Start,
    TaskLayout, Time, UseMode, kinds,
};

/// No placement of the request has less of any of these. For several requests, it has the least of each.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Needs {
    pub length: Span,
    pub first_start: Time,
    /// The latest of them, so that here too the easiest value is kept.
    pub last_start: Time,
    /// A booking needs room only until its own window begins.
    pub booked_start: Time,
    pub nodes: u32,
    pub gpus: u32,
    pub cpus: u32,
    pub gpus_per_node: u32,
    pub cpus_per_node: u32,
    pub memory_mib_per_node: u64,
    /// For several requests: some of the nodes that they all exclude.
    pub excluded: NodeSet,
}

/// Requests that can use the same nodes, and are within a small factor of each other in size.
///
/// Without the sizes, a wide short request and a narrow long one together would seem to need almost nothing.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Class {
    sizes: [u8; 6],
    excludes_nodes: bool,
    pub within: Option<AllocationId>,
    pub is_job: bool,
    pub is_preemptible: bool,
    pub is_nested: bool,
    pub is_exclusive: bool,
    /// It may not be able to start for some time, so the horizon does not count from now.
    pub names_a_time: bool,
    /// Each GPU brings its share of the node's cores, if the policy says so.
    pub takes_gpu_share: bool,
    pub spread: Option<Spread>,
    pub gpu_kind: Option<GpuType>,
    /// One of the nodes that it must have.
    pub named_node: Option<NodeName>,
    /// Just the partitions and the features.
    pub nodes: Resources,
    /// For bookings, which are not kept by owner: those whose caps on GPUs it counts against.
    pub capped_payers: Vec<Payer>,
}

/// A total of GPUs that cannot be scattered over any number of nodes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Spread {
    pub gpus: u32,
    pub max_nodes: u32,
    /// With the GPUs' share of cores, it takes no more nodes than its GPUs fill.
    pub is_compact: bool,
}

impl Needs {
    pub fn of(allocation: &Allocation) -> Self {
        Self::with_any_limit(allocation).with_limit(allocation.request().limit)
    }

    /// Completes [`with_any_limit`](Self::with_any_limit).
    pub fn with_limit(self, limit: Span) -> Self {
        let last_start = if self.last_start == Time::MAX { Time::MAX } else { self.last_start - limit };
        Self { length: self.length.min(limit), last_start, ..self }
    }

    /// What requests that differ only in their time limits have in common.
    pub fn with_any_limit(allocation: &Allocation) -> Self {
        let request = allocation.request();
        let options = &request.options;
        let least_time =
            if options.preemptible { options.least_time.unwrap_or_default() } else { Span::from_millis(u64::MAX) };
        let (length, first_start) = match request.start {
            // Its window may have begun a moment ago.
            Start::At(time) => (Span::ZERO, time),
            Start::NotBefore(time) => (least_time, time),
            Start::Earliest => (least_time, Time::MIN),
        };
        let times = Self {
            length,
            first_start,
            last_start: options.deadline.unwrap_or(Time::MAX),
            booked_start: allocation.placement().map_or(Time::MAX, |placement| placement.window.start),
            nodes: 0,
            gpus: 0,
            cpus: 0,
            gpus_per_node: 0,
            cpus_per_node: 0,
            memory_mib_per_node: 0,
            excluded: request.resources.excluded_nodes.clone(),
        };
        match &request.resources.nested {
            Some(tree) => times.with_nested(tree),
            None => times.with_flat(&request.resources),
        }
    }

    fn with_flat(self, resources: &Resources) -> Self {
        let Ok(range) = resources.node_range() else { return self };
        // What each node must have of a total, if there can be only one node.
        let of_each = |total: Option<u32>| total.filter(|_| range.max == 1).unwrap_or(1);
        let tasks = resources.task_count();
        let tasks_per_node = of_each(tasks).max(resources.tasks_per_node.filter(|_| tasks.is_none()).unwrap_or(1));
        let (gpus_per_node, gpus) = resources.gpus.as_ref().map_or((0, 0), |gpus| {
            let for_tasks = |tasks: u32| gpus.per_task.map(|each| each.saturating_mul(tasks));
            let per_node = gpus.per_node.or(gpus.per_socket).or(for_tasks(tasks_per_node));
            (per_node.unwrap_or(of_each(gpus.total)), gpus.total.or(tasks.and_then(for_tasks)).unwrap_or(0))
        });
        let cpus_per_node = resources.cpus_for(tasks_per_node, gpus_per_node);
        let gpus = gpus.max(gpus_per_node.saturating_mul(range.min));
        let cpus = resources.cpus_for(tasks.unwrap_or(1), gpus).max(cpus_per_node.saturating_mul(range.min));
        let memory_mib_per_node = match resources.memory {
            Some(Memory::PerNode(mib)) => mib,
            Some(Memory::PerCpu(mib)) => mib.saturating_mul(cpus_per_node.into()),
            Some(Memory::PerGpu(mib)) => mib.saturating_mul(gpus_per_node.into()),
            Some(Memory::WholeNode) | None => 0,
        };
        Self { nodes: range.min, gpus, cpus, gpus_per_node, cpus_per_node, memory_mib_per_node, ..self }
    }

    /// One that holds only pools or groups needs no node.
    fn with_nested(self, tree: &NestedRequest) -> Self {
        let count = |amount: u64| u32::try_from(amount).unwrap_or(u32::MAX);
        let branches = tree.flattened();
        let whole =
            branches.iter().filter(|(it, mode, _)| kinds::is_node(it.kind.as_str()) && *mode == UseMode::Exclusive);
        let nodes = whole.map(|&(.., min)| count(min)).max().unwrap_or(0);
        let (cpus, gpus) = (count(tree.min_held(kinds::CORE)), count(tree.min_held(kinds::GPU)));
        Self { nodes: nodes.max(cpus.min(1)).max(gpus.min(1)), gpus, cpus, ..self }
    }

    pub fn least(&self, other: &Self) -> Self {
        Self {
            length: self.length.min(other.length),
            first_start: self.first_start.min(other.first_start),
            last_start: self.last_start.max(other.last_start),
            booked_start: self.booked_start.min(other.booked_start),
            nodes: self.nodes.min(other.nodes),
            gpus: self.gpus.min(other.gpus),
            cpus: self.cpus.min(other.cpus),
            gpus_per_node: self.gpus_per_node.min(other.gpus_per_node),
            cpus_per_node: self.cpus_per_node.min(other.cpus_per_node),
            memory_mib_per_node: self.memory_mib_per_node.min(other.memory_mib_per_node),
            excluded: some_in_both(&self.excluded, &other.excluded),
        }
    }
}

/// Two long lists that differ are taken to have nothing in common, since comparing them would cost more than it saves.
fn some_in_both(one: &NodeSet, other: &NodeSet) -> NodeSet {
    const MAX_COMPARED: usize = 32;
    let (shorter, longer) = if one.len() <= other.len() { (one, other) } else { (other, one) };
    match shorter.len() {
        _ if shorter.is_empty() || shorter == longer => shorter.clone(),
        ..=MAX_COMPARED => shorter.iter().filter(|name| longer.contains(name)).collect(),
        _ => NodeSet::default(),
    }
}

impl Class {
    pub fn of(allocation: &Allocation, needs: &Needs) -> Self {
        let request = allocation.request();
        let (resources, options) = (&request.resources, &request.options);
        let flat_gpus = resources.gpus.as_ref().filter(|_| resources.nested.is_none());
        let names_cpus = resources.names_cpu_count() || matches!(resources.memory, Some(Memory::PerCpu(_)));
        let takes_gpu_share = flat_gpus.is_some_and(|gpus| !gpus.bare && !gpus.bind_cores) && !names_cpus;
        let only_counts_gpus = (resources.nodes, resources.tasks, resources.tasks_per_node) == (None, None, None)
            && !matches!(resources.memory, Some(Memory::PerGpu(_)))
            && resources.layout == TaskLayout::default()
            && resources.named_nodes.is_empty();
        let spread = flat_gpus.filter(|gpus| (gpus.per_node, gpus.per_task) == (None, None)).and_then(|gpus| {
            let (gpus, max_nodes) = (gpus.total?, resources.node_range().ok()?.max);
            let is_compact = takes_gpu_share && only_counts_gpus;
            (max_nodes > 1 && (is_compact || max_nodes < gpus)).then_some(Spread { gpus, max_nodes, is_compact })
        });
        let doublings = |count: u64| count.checked_ilog2().map_or(0, |log| log as u8 + 1);
        let [nodes, gpus, gpus_per_node, cpus, cpus_per_node] =
            [needs.nodes, needs.gpus, needs.gpus_per_node, needs.cpus, needs.cpus_per_node]
                .map(|n| doublings(n.into()));
        Self {
            sizes: [
                nodes,
                gpus,
                gpus_per_node,
                cpus / 2,
                cpus_per_node / 2,
                doublings(needs.memory_mib_per_node >> 10) / 2,
            ],
            excludes_nodes: !resources.excluded_nodes.is_empty(),
            within: options.within,
            is_job: allocation.submission.kind.is_job(),
            is_preemptible: options.preemptible,
            is_nested: resources.nested.is_some(),
            is_exclusive: resources.exclusive,
            names_a_time: request.start != Start::Earliest
                || options.within.is_some()
                || options.dependencies.delays().next().is_some(),
            takes_gpu_share,
            spread,
            gpu_kind: flat_gpus.and_then(|gpus| gpus.kind.clone()),
            named_node: resources.named_nodes.iter().next().filter(|_| !resources.chooses_among_named()),
            nodes: Resources {
                partitions: resources.partitions.clone(),
                features: resources.features.clone(),
                feature_choices: resources.feature_choices.clone(),
                ..Resources::default()
            },
            capped_payers: Vec::new(),
        }
    }

    pub fn with_caps_of(self, allocation: &Allocation, policy: &Policy) -> Self {
        let is_capped = |payer: &Payer| policy.sharing.entitlement(payer).caps.gpus.is_some();
        Self { capped_payers: allocation.submission.payers().filter(is_capped).collect(), ..self }
    }
}
