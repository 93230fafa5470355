//! Checks a request against the idle fleet, class by class, and works out the ways it could be laid out.

use std::collections::{BTreeMap, BTreeSet};

use berth_ledger::{Class, ClassId, Devices, Fleet, GpuType, Label, Need, NodeName, NodeRange, NodeSpec, Resources};

use super::Site;
use super::demand::{Demand, Lack, Load};
use super::never_fits::{NeverFits, counted, obstacle, shortfall, summary};
use super::select::{self, Goal};

/// One way to look for a request's nodes.
pub(super) struct Layout<'a> {
    pub demand: Demand<'a>,
    pub goal: Goal,
    /// How many named nodes must be used: all of them, or none.
    pub required: usize,
    /// A node that takes less leaves more than the other nodes could hold.
    pub floor: Load,
    pub classes: Vec<(ClassId, Need)>,
}

pub(super) fn layouts<'a>(site: Site<'a>, resources: &'a Resources) -> Result<Vec<Layout<'a>>, NeverFits> {
    check_names(site.fleet, resources)?;
    let bounds = resources.node_bounds().map_err(NeverFits::Contradiction)?;
    let asked_kind = resources.gpus.as_ref().and_then(|gpus| gpus.kind.clone());
    let as_asked = Demand { resources, policy: site.policy, gpu_kind: asked_kind };
    let one_kind_each = |kind| Demand { gpu_kind: Some(kind), ..as_asked.clone() };
    let mut surveys = Vec::new();
    if as_asked.gets_gpu_share() && as_asked.gpu_kind.is_none() {
        let kinds = gpu_kinds(site.fleet).into_iter().map(one_kind_each);
        surveys.extend(kinds.filter_map(|demand| Survey::new(site.fleet, demand, bounds).ok()));
    }
    // Types are mixed only where no one type could ever do.
    if surveys.is_empty() {
        surveys.push(Survey::new(site.fleet, as_asked.clone(), bounds)?);
    }
    surveys.sort_by_key(|survey| survey.fewest_nodes);

    if let Some(NodeRange { min, max }) = resources.nodes {
        let widest = min < max && as_asked.total().gpus == 0;
        return Ok(surveys.iter().map(|survey| survey.layout(bounds, widest)).collect());
    }
    let compact = NodeRange { min: bounds.min, max: surveys[0].fewest_nodes };
    let fitting = surveys.iter().filter(|survey| survey.fewest_nodes == compact.max);
    let mut layouts: Vec<_> = fitting.map(|survey| survey.layout(compact, false)).collect();
    if !as_asked.gets_gpu_share() && compact.max < bounds.max && as_asked.total() != Load::default() {
        layouts.push(surveys[0].layout(bounds, false));
    }
    Ok(layouts)
}

fn gpu_kinds(fleet: &Fleet) -> BTreeSet<GpuType> {
    fleet.classes().flat_map(|class| &class.sample.gpus).map(|gpu| gpu.kind.clone()).collect()
}

pub(crate) fn check_names(fleet: &Fleet, resources: &Resources) -> Result<(), NeverFits> {
    let samples = || fleet.classes().map(|class| &class.sample);
    if fleet.nodes().len() == 0 {
        return Err(NeverFits::NoNodes);
    }
    let unknown = |asked: &[Label], labels: fn(&NodeSpec) -> &BTreeSet<Label>| {
        let asked = asked.iter().find(|asked| !samples().any(|node| labels(node).contains(*asked)))?;
        Some((asked.clone(), samples().flat_map(labels).cloned().collect()))
    };
    if let Some((asked, known)) = unknown(&resources.partitions, |node| &node.partitions) {
        return Err(NeverFits::UnknownPartition { asked, known });
    }
    if let Some((asked, known)) = unknown(&resources.features, |node| &node.features) {
        return Err(NeverFits::UnknownFeature { asked, known });
    }
    if let Some(asked) = resources.gpus.as_ref().and_then(|gpus| gpus.kind.clone())
        && let known = gpu_kinds(fleet)
        && !known.contains(&asked)
    {
        return Err(NeverFits::UnknownGpuType { asked, known });
    }
    let mut mentioned = resources.named_nodes.iter().chain(&resources.excluded_nodes);
    match mentioned.find(|name| fleet.node(name.as_str()).is_none()) {
        Some(name) => Err(NeverFits::UnknownNode(name.clone())),
        None => Ok(()),
    }
}

/// What each class could take of a request when idle.
struct Survey<'a> {
    demand: Demand<'a>,
    required: usize,
    suitable: Vec<(&'a Class, Load)>,
    fewest_nodes: u32,
}

impl<'a> Survey<'a> {
    fn new(fleet: &'a Fleet, demand: Demand<'a>, bounds: NodeRange) -> Result<Self, NeverFits> {
        let resources = demand.resources;
        let idle_capacity = |node: &NodeSpec| match resources.admits(node) {
            true => demand.offer(node, Devices::all_of(node)).map(|offer| offer.capacity).map_err(Some),
            false => Err(None),
        };
        let choosing = resources.chooses_among_named();
        let mut capacities = Vec::new();
        for name in resources.named_nodes.iter().filter(|_| !choosing) {
            let node = &fleet.node(name.as_str()).ok_or_else(|| NeverFits::UnknownNode(name.clone()))?.spec;
            let unsuitable = |lack| NeverFits::NamedNodeUnsuitable {
                node: name.clone(),
                cause: obstacle(lack, &[node], 1, &demand),
            };
            capacities.push(idle_capacity(node).map_err(unsuitable)?);
        }
        let required = capacities.len();
        let (named, excluded) =
            (count_by_class(fleet, &resources.named_nodes), count_by_class(fleet, &resources.excluded_nodes));
        let total = demand.total();
        let could_use = bounds.max.min(bounds.min.max(total.tasks).max(total.gpus));
        let mut suitable = Vec::new();
        let mut ruled_out: BTreeMap<Option<Lack>, (Vec<&NodeSpec>, u32)> = BTreeMap::new();
        for class in fleet.classes() {
            let count = |counts: &BTreeMap<ClassId, u32>| counts.get(&class.id).copied().unwrap_or(0);
            let available = if choosing { count(&named) } else { class.size - count(&named) - count(&excluded) };
            match idle_capacity(&class.sample) {
                Ok(capacity) => {
                    capacities.extend(std::iter::repeat_n(capacity, available.min(could_use) as usize));
                    suitable.push((class, capacity));
                }
                Err(lack) if available > 0 => {
                    let (samples, count) = ruled_out.entry(lack).or_default();
                    samples.push(&class.sample);
                    *count += available;
                }
                Err(_) => {}
            }
        }
        match select::choose(Goal { total, nodes: bounds, widest: false }, &capacities, required) {
            Some(chosen) => Ok(Self { demand, required, suitable, fewest_nodes: chosen.len() as u32 }),
            None => {
                let causes = ruled_out.iter().map(|(&lack, (nodes, count))| obstacle(lack, nodes, *count, &demand));
                let excluded = (!excluded.is_empty())
                    .then(|| format!("{} excluded", counted(resources.excluded_nodes.len() as u64, "node")));
                let obstacles =
                    shortfall(capacities, total, bounds).into_iter().chain(causes).chain(excluded).collect();
                Err(NeverFits::TooLarge { asked: summary(&demand, bounds), obstacles })
            }
        }
    }

    fn layout(&self, nodes: NodeRange, widest: bool) -> Layout<'a> {
        let (demand, total, least) = (self.demand.clone(), self.demand.total(), self.demand.least());
        let floor = |count: fn(&Load) -> u32| {
            let largest = self.suitable.iter().map(|(_, capacity)| count(capacity)).max().unwrap_or(0);
            count(&total).saturating_sub(largest.saturating_mul(nodes.max - 1)).max(count(&least))
        };
        let floor = Load { tasks: floor(|load| load.tasks), gpus: floor(|load| load.gpus) };
        let need = |node: &NodeSpec| match demand.gpus_for(floor) {
            _ if demand.takes_whole_nodes() => Need::WholeNode,
            0 => {
                let threads = node.topology.cores.iter().map(|core| core.cpus.len() as u32).max().unwrap_or(1);
                Need::Cores(demand.cpus_for(floor).div_ceil(threads))
            }
            gpus => Need::Gpus(gpus),
        };
        let large_enough = self.suitable.iter().filter(|(_, capacity)| capacity.covers(floor));
        let classes = large_enough.map(|(class, _)| (class.id, need(&class.sample))).collect();
        Layout { goal: Goal { total, nodes, widest }, required: self.required, floor, classes, demand }
    }
}

fn count_by_class(fleet: &Fleet, names: &BTreeSet<NodeName>) -> BTreeMap<ClassId, u32> {
    let mut counts = BTreeMap::new();
    names.iter().filter_map(|name| fleet.class_of(name)).for_each(|class| *counts.entry(class).or_default() += 1);
    counts
}
