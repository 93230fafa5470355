//! Puts a nested request's tasks on the slots that were matched.

use std::collections::{BTreeMap, BTreeSet};

use berth_ledger::work::{self, Work};
use berth_ledger::{
    BitSet, Devices, NestedRequest, NodeSpec, Resources, TaskCount, TaskGroup, TaskSpec, UseMode, kinds,
};

use super::matcher::BranchMatch;
use super::tree::{Tree, VertexRole};
use crate::placement::match_error::MatchError;

const MAX_TASKS_PER_NODE: u64 = (NodeSpec::MAX_CORES * NodeSpec::MAX_THREADS_PER_CORE) as u64;
/// Each kind of task is laid out over all the devices of its slots. Together they may go over a job's devices twice,
/// and over this many more.
const MAX_EXTRA_DEVICES: usize = 250_000;

/// The cores and GPUs that one slot has on one node. Tasks are placed on these.
#[derive(Clone, Default)]
struct SlotPart {
    node: usize,
    cores: BitSet,
    gpus: BitSet,
}

/// The task groups of each node. They name GPUs by their slots on the node.
pub(super) fn task_groups(
    nested: &NestedRequest,
    tree: &Tree,
    found: &[BranchMatch],
    held: &BTreeMap<usize, Devices>,
) -> Result<BTreeMap<usize, Vec<TaskGroup>>, MatchError> {
    let one_each = [TaskSpec { slot: String::new(), count: TaskCount::PerSlot(1) }];
    let specs = if nested.tasks.is_empty() { &one_each[..] } else { &nested.tasks };
    let mut groups: BTreeMap<usize, Vec<TaskGroup>> = BTreeMap::new();
    let mut spare = held.clone();
    let max_devices =
        MAX_EXTRA_DEVICES + 2 * held.values().map(|it| (it.cores.len() + it.gpus.len()) as usize).sum::<usize>();
    let mut devices_seen = 0;
    for (command, spec) in (0..).zip(specs) {
        if devices_seen > max_devices {
            return Err(MatchError::TooManyKindsOfTask { max: MAX_EXTRA_DEVICES });
        }
        let slots: Vec<_> = slots(found, &spec.slot).into_iter().map(|slot| vertices_in(tree, slot)).collect();
        let vertices = slots.iter().map(Vec::len).sum();
        work::count(Work::Lookup, vertices);
        devices_seen += vertices;
        let slots: Vec<_> = slots.iter().map(|vertices| (vertices, parts_of_slot(tree, vertices, held))).collect();
        for part in slots.iter().flat_map(|(_, parts)| parts) {
            let spare = spare.entry(part.node).or_default();
            spare.cores.subtract(&part.cores);
            spare.gpus.subtract(&part.gpus);
        }
        let placed: Vec<(SlotPart, u32)> = match &spec.count {
            &TaskCount::PerSlot(each) => slots.into_iter().flat_map(|(_, parts)| spread_tasks(each, parts)).collect(),
            &TaskCount::Total(total) => spread_tasks(total, slots.into_iter().flat_map(|(_, parts)| parts).collect()),
            TaskCount::PerResource(kind, each) if kinds::is_node(kind.as_str()) => {
                let nodes = merge_by_node(slots.into_iter().flat_map(|(_, parts)| parts));
                nodes.into_iter().map(|part| (part, *each)).collect()
            }
            TaskCount::PerResource(kind, each) => {
                let parts =
                    slots.iter().flat_map(|(vertices, parts)| per_resource(tree, vertices, parts, kind.as_str()));
                parts.map(|part| (part, *each)).collect()
            }
        };
        for (SlotPart { node, cores, gpus }, tasks) in placed.into_iter().filter(|(_, tasks)| *tasks > 0) {
            groups.entry(node).or_default().push(TaskGroup { command, tasks, cores, gpus });
        }
    }
    for (node, groups) in &mut groups {
        groups.iter_mut().for_each(|group| share_what_is_spare(group, &spare[node], &held[node]));
    }
    let on_each_node = groups.values().map(|groups| groups.iter().map(|group| u64::from(group.tasks)).sum::<u64>());
    if on_each_node.clone().any(|tasks| tasks > MAX_TASKS_PER_NODE)
        || on_each_node.sum::<u64>() > Resources::MAX_TASKS.into()
    {
        return Err(MatchError::TooManyTasks { max_per_node: MAX_TASKS_PER_NODE });
    }
    Ok(groups)
}

/// A node that is held whole may have devices that are in no task's slot. All tasks may use such cores, and tasks with
/// no GPUs of their own may use such GPUs.
fn share_what_is_spare(group: &mut TaskGroup, spare: &Devices, held: &Devices) {
    group.cores.union_with(&spare.cores);
    if group.cores.is_empty() {
        group.cores = held.cores.clone();
    }
    if group.gpus.is_empty() {
        group.gpus = spare.gpus.clone();
    }
}

/// The contents of each slot with this label. If there is none, the innermost slots are used, or else the whole match.
fn slots<'f, 'a>(found: &'f [BranchMatch<'a>], label: &str) -> Vec<&'f [BranchMatch<'a>]> {
    fn collect<'f, 'a>(found: &'f [BranchMatch<'a>], label: Option<&str>, slots: &mut Vec<&'f [BranchMatch<'a>]>) {
        for BranchMatch { branch, inside, .. } in found {
            let before = slots.len();
            collect(inside, label, slots);
            let is_innermost = slots.len() == before;
            if branch.is_slot() && label.map_or(is_innermost, |label| branch.label == label) {
                slots.push(inside);
            }
        }
    }
    let labels = [Some(label).filter(|label| !label.is_empty()), None];
    let mut choices = labels.into_iter().map(|label| {
        let mut slots = Vec::new();
        collect(found, label, &mut slots);
        slots
    });
    choices.find(|slots| !slots.is_empty()).unwrap_or_else(|| vec![found])
}

/// The vertices that were asked for, and all that is inside those that were asked for whole.
fn vertices_in(tree: &Tree, members: &[BranchMatch]) -> Vec<usize> {
    let of_member = |found: &BranchMatch| match found.use_mode {
        _ if found.branch.is_slot() => vertices_in(tree, &found.inside),
        UseMode::Exclusive if found.inside.is_empty() || found.branch.exclusive == Some(true) => {
            tree.within(found.vertex)
        }
        UseMode::PassThrough => vertices_in(tree, &found.inside),
        _ => [found.vertex].into_iter().chain(vertices_in(tree, &found.inside)).collect(),
    };
    members.iter().flat_map(of_member).collect()
}

/// `None` if the vertex lies on no node.
fn part_of_vertex(tree: &Tree, at: usize) -> Option<SlotPart> {
    let mut part = SlotPart { node: tree.vertices[at].node?, ..SlotPart::default() };
    match tree.vertices[at].role {
        VertexRole::Core(index) => part.cores.insert(index),
        VertexRole::Gpu(slot) => part.gpus.insert(slot),
        _ => {}
    }
    Some(part)
}

/// A slot that lies on no node, such as one made of a rack's drives, runs its tasks on the job's first node.
fn parts_of_slot(tree: &Tree, vertices: &[usize], held: &BTreeMap<usize, Devices>) -> Vec<SlotPart> {
    let on_nodes = vertices.iter().filter_map(|&at| part_of_vertex(tree, at));
    let parts = merge_by_node(on_nodes.filter(|part| held.contains_key(&part.node)));
    match held.keys().next() {
        Some(&node) if parts.is_empty() => vec![SlotPart { node, ..SlotPart::default() }],
        _ => parts,
    }
}

fn merge_by_node(parts: impl Iterator<Item = SlotPart>) -> Vec<SlotPart> {
    let mut nodes = BTreeMap::new();
    for SlotPart { node, cores, gpus } in parts {
        let merged = nodes.entry(node).or_insert_with(|| SlotPart { node, ..SlotPart::default() });
        merged.cores.union_with(&cores);
        merged.gpus.union_with(&gpus);
    }
    nodes.into_values().collect()
}

/// Divides one slot into a part for each resource of a type. A resource with no cores or GPUs of its own gets the slot's.
fn per_resource(tree: &Tree, vertices: &[usize], of_slot: &[SlotPart], kind: &str) -> Vec<SlotPart> {
    let in_slot = BTreeSet::from_iter(vertices);
    let part_of_resource = |&resource: &usize| {
        let inside = tree.within(resource).into_iter().filter(|at| in_slot.contains(at));
        let own = merge_by_node(inside.filter_map(|at| part_of_vertex(tree, at))).into_iter().next();
        // The parts of a slot are in order of node.
        let position = own.as_ref().map_or(Some(0), |own| of_slot.binary_search_by_key(&own.node, |it| it.node).ok());
        let slot = of_slot.get(position?)?;
        let own = own.unwrap_or_default();
        let or_slots = |own: BitSet, slots: &BitSet| if own.is_empty() { slots.clone() } else { own };
        Some(SlotPart {
            node: slot.node,
            cores: or_slots(own.cores, &slot.cores),
            gpus: or_slots(own.gpus, &slot.gpus),
        })
    };
    let resources = vertices.iter().filter(|&&at| tree.vertices[at].kind == kind);
    let parts: Vec<_> = resources.filter_map(part_of_resource).collect();
    if parts.is_empty() { of_slot.to_vec() } else { parts }
}

/// Spreads tasks evenly. Those left over go to each node's first part before any node's second.
fn spread_tasks(tasks: u32, parts: Vec<SlotPart>) -> Vec<(SlotPart, u32)> {
    let mut last_on_node: BTreeMap<usize, u32> = BTreeMap::new();
    let mut next_on_node = |node| *last_on_node.entry(node).and_modify(|last| *last += 1).or_default();
    let mut turns: Vec<_> = (0..parts.len()).collect();
    turns.sort_by_cached_key(|&at| next_on_node(parts[at].node));
    let count = parts.len().max(1) as u32;
    let mut spread: Vec<_> = parts.into_iter().map(|part| (part, tasks / count)).collect();
    for at in turns.into_iter().take((tasks % count) as usize) {
        spread[at].1 += 1;
    }
    spread
}
