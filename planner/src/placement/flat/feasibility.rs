//! Checks a request against the idle fleet, class by class, and works out the ways it could be laid out.

use std::collections::BTreeMap;

use berth_ledger::{ClassId, Devices, Fleet, Need, NodeClass, NodeRange, NodeSet, NodeSpec, Resources};

use super::demand::{Demand, Load};
use super::node_offer::{Capacity, NodeOffer};
use super::request_fields::summary;
use super::select_nodes::{self, Goal};
use super::shortage::{Shortage, obstacle, shortfall};
use crate::placement::context::PlanContext;
use crate::placement::error::NeverFitsError;
use crate::placement::known_names::{check_names, gpu_kinds};
use crate::placement::obstacle::Obstacle;

/// One way to look for a request's nodes.
pub(crate) struct SearchPlan<'a> {
    pub(super) demand: Demand<'a>,
    pub(super) goal: Goal,
    /// How many named nodes must be used: all of them, or none.
    pub(super) required: usize,
    /// The smallest load worth taking. A node that takes less leaves more than the other nodes could hold.
    pub(super) floor: Load,
    /// The classes of nodes that are large enough, each with what must be free on one of its nodes.
    pub(super) classes: Vec<(ClassId, Need)>,
}

/// The plans to try, best first.
pub(crate) fn search_plans<'a>(
    context: PlanContext<'a>,
    resources: &'a Resources,
) -> Result<Vec<SearchPlan<'a>>, NeverFitsError> {
    check_names(context.fleet, resources)?;
    let bounds = resources.node_range()?;
    let as_asked = Demand::new(resources, context.policy);
    let mut idle_capacities = Vec::new();
    let accepts_any_type = resources.gpus.as_ref().is_some_and(|gpus| gpus.kind.is_none() && gpus.mix.is_empty());
    if accepts_any_type && as_asked.gets_gpu_share() {
        let kinds = gpu_kinds(context.fleet).into_iter().map(|kind| as_asked.with_gpu_kind(kind));
        idle_capacities.extend(kinds.filter_map(|demand| IdleCapacity::new(context.fleet, demand, bounds).ok()));
    }
    // GPU types are mixed only if no single type could ever hold the request.
    if idle_capacities.is_empty() {
        idle_capacities.push(IdleCapacity::new(context.fleet, as_asked.clone(), bounds)?);
    }
    idle_capacities.sort_by_key(|idle| idle.fewest_nodes);

    if let Some(NodeRange { min, max }) = resources.nodes {
        let widest = min < max && as_asked.total().gpus == 0;
        return Ok(idle_capacities.iter().map(|idle| idle.search_plan(bounds, widest)).collect());
    }
    // With no node count given, the request takes as few nodes as it would on the idle fleet.
    let compact = NodeRange { min: bounds.min, max: idle_capacities[0].fewest_nodes };
    let fitting = idle_capacities.iter().filter(|idle| idle.fewest_nodes == compact.max);
    let mut plans: Vec<_> = fitting.map(|idle| idle.search_plan(compact, false)).collect();
    // A request that does not get the GPUs' share of cores may also spread wider, if that starts it sooner.
    if !as_asked.gets_gpu_share() && compact.max < bounds.max && as_asked.total() != Load::default() {
        plans.push(idle_capacities[0].search_plan(bounds, false));
    }
    Ok(plans)
}

/// What each class could take of a request when idle.
struct IdleCapacity<'a> {
    demand: Demand<'a>,
    required: usize,
    suitable: Vec<(&'a NodeClass, Load)>,
    /// The most of each count that any node takes.
    largest: Load,
    fewest_nodes: u32,
}

impl<'a> IdleCapacity<'a> {
    fn new(fleet: &'a Fleet, demand: Demand<'a>, bounds: NodeRange) -> Result<Self, NeverFitsError> {
        let resources = demand.resources;
        let idle_capacity = |node: &NodeSpec| {
            let offer = resources.admits(node).then(|| NodeOffer::new(&demand, node, Devices::all_of(node))).flatten();
            offer.map(|offer| offer.capacity).ok_or_else(|| Shortage::of(&demand, node))
        };
        let choosing = resources.chooses_among_named();
        let mut required: Vec<Capacity> = Vec::new();
        for name in resources.named_nodes.iter().take_while(|_| !choosing) {
            let node = &fleet.node(name.as_str()).ok_or_else(|| NeverFitsError::UnknownNode(name.clone()))?.spec;
            let unsuitable = |shortage| NeverFitsError::NamedNodeUnsuitable {
                node: name.clone(),
                cause: obstacle(shortage, &[node], 1, &demand),
            };
            required.push(idle_capacity(node).map_err(unsuitable)?);
        }
        let named = count_by_class(fleet, &resources.named_nodes);
        let excluded = count_by_class(fleet, &resources.excluded_nodes);
        let total = demand.total();
        // Every node takes a task or a GPU, so no more nodes than this of one class can be of use.
        let could_use = bounds.max.min(bounds.min.max(total.tasks).max(total.gpus));
        let mut suitable = Vec::new();
        let mut ruled_out: BTreeMap<Shortage, (Vec<&NodeSpec>, u32)> = BTreeMap::new();
        for class in fleet.classes() {
            let count = |counts: &BTreeMap<ClassId, u32>| counts.get(&class.id).copied().unwrap_or(0);
            let available = if choosing { count(&named) } else { class.size - count(&named) - count(&excluded) };
            match idle_capacity(&class.sample) {
                Ok(capacity) => suitable.push((class, capacity, available.min(could_use) as usize)),
                Err(shortage) if available > 0 => {
                    let (samples, count) = ruled_out.entry(shortage).or_default();
                    samples.push(&class.sample);
                    *count += available;
                }
                Err(_) => {}
            }
        }
        let others = suitable.iter().flat_map(|(_, capacity, count)| std::iter::repeat_n(capacity, *count));
        let capacities: Vec<&Capacity> = required.iter().chain(others).collect();
        let goal = Goal { total, nodes: bounds, widest: false };
        let Some(chosen) = select_nodes::choose(goal, &capacities, required.len()) else {
            let causes = ruled_out.iter().map(|(&shortage, (nodes, count))| obstacle(shortage, nodes, *count, &demand));
            let excluded =
                (!excluded.is_empty()).then_some(Obstacle::Excluded { nodes: resources.excluded_nodes.len() as u64 });
            let most = capacities.iter().map(|capacity| capacity.most).collect();
            let obstacles = shortfall(most, total, bounds).into_iter().chain(causes).chain(excluded).collect();
            return Err(NeverFitsError::TooLarge { asked: summary(&demand, bounds), obstacles });
        };
        let largest =
            |count: fn(Load) -> u32| capacities.iter().map(|capacity| count(capacity.most)).max().unwrap_or(0);
        let largest = Load { tasks: largest(|load| load.tasks), gpus: largest(|load| load.gpus) };
        let suitable = suitable.iter().map(|(class, capacity, _)| (*class, capacity.most)).collect();
        Ok(Self { demand, required: required.len(), suitable, largest, fewest_nodes: chosen.len() as u32 })
    }

    fn search_plan(&self, nodes: NodeRange, widest: bool) -> SearchPlan<'a> {
        let (demand, total, least) = (self.demand.clone(), self.demand.total(), self.demand.least());
        let floor = |count: fn(Load) -> u32| {
            let on_other_nodes = count(self.largest).saturating_mul(nodes.max - 1);
            count(total).saturating_sub(on_other_nodes).max(count(least))
        };
        let floor = Load { tasks: floor(|load| load.tasks), gpus: floor(|load| load.gpus) };
        let need = |node: &NodeSpec| match demand.counts(node, floor) {
            _ if demand.takes_whole_nodes() => Need::WholeNode,
            counts if counts.gpus > 0 => Need::Gpus(counts.gpus),
            counts => {
                let threads = node.topology.cores.iter().map(|core| demand.resources.layout.threads_of(core)).max();
                Need::Cores(demand.cpus_for(counts).div_ceil(threads.unwrap_or(1)))
            }
        };
        let large_enough = self.suitable.iter().filter(|(_, capacity)| capacity.covers(floor));
        let classes = large_enough.map(|(class, _)| (class.id, need(&class.sample))).collect();
        SearchPlan { goal: Goal { total, nodes, widest }, required: self.required, floor, classes, demand }
    }
}

fn count_by_class(fleet: &Fleet, names: &NodeSet) -> BTreeMap<ClassId, u32> {
    let mut counts = BTreeMap::new();
    for class in names.iter().filter_map(|name| fleet.class_of(&name)) {
        *counts.entry(class).or_default() += 1;
    }
    counts
}
