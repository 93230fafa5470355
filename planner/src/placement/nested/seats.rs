//! Puts a nested request's tasks on the slots that were matched.

use std::collections::BTreeMap;

use berth_ledger::{
    BitSet, Devices, NestedRequest, NodeSpec, Resources, TaskCount, TaskGroup, TaskSpec, UseMode, kinds,
};

use super::error::MatchError;
use super::matcher::BranchMatch;
use super::tree::{Tree, VertexRole};

const MAX_TASKS_PER_NODE: u64 = (NodeSpec::MAX_CORES * NodeSpec::MAX_THREADS_PER_CORE) as u64;

/// A slot's part of one node.
#[derive(Clone, Default)]
struct Seat {
    node: usize,
    cores: BitSet,
    gpus: BitSet,
}

/// By node. The groups' GPUs go by their slot in the node's description.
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
    for (command, spec) in (0..).zip(specs) {
        let slots: Vec<_> = slots(found, &spec.slot).into_iter().map(|slot| vertices_in(tree, slot)).collect();
        let slots: Vec<_> = slots.iter().map(|vertices| (vertices, seats(tree, vertices, held))).collect();
        for seat in slots.iter().flat_map(|(_, seats)| seats) {
            let spare = spare.entry(seat.node).or_default();
            spare.cores.subtract(&seat.cores);
            spare.gpus.subtract(&seat.gpus);
        }
        let seated: Vec<(Seat, u32)> = match &spec.count {
            &TaskCount::PerSlot(each) => slots.into_iter().flat_map(|(_, seats)| deal(each, seats)).collect(),
            &TaskCount::Total(total) => deal(total, slots.into_iter().flat_map(|(_, seats)| seats).collect()),
            TaskCount::PerResource(kind, each) if kinds::is_node(kind.as_str()) => {
                by_node(slots.into_iter().flat_map(|(_, seats)| seats)).into_iter().map(|seat| (seat, *each)).collect()
            }
            TaskCount::PerResource(kind, each) => {
                let seats =
                    slots.iter().flat_map(|(vertices, seats)| per_resource(tree, vertices, seats, kind.as_str()));
                seats.map(|seat| (seat, *each)).collect()
            }
        };
        for (Seat { node, cores, gpus }, tasks) in seated.into_iter().filter(|(_, tasks)| *tasks > 0) {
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

/// Cores that are in no task's slot, as on a node held whole, are everybody's. Such GPUs go to tasks that have none.
fn share_what_is_spare(group: &mut TaskGroup, spare: &Devices, held: &Devices) {
    spare.cores.iter().for_each(|core| group.cores.insert(core));
    if group.cores.is_empty() {
        group.cores = held.cores.clone();
    }
    if group.gpus.is_empty() {
        group.gpus = spare.gpus.clone();
    }
}

/// The contents of each slot with this label; failing that, of each innermost slot; failing that, of the whole match.
fn slots<'f, 'a>(found: &'f [BranchMatch<'a>], label: &str) -> Vec<&'f [BranchMatch<'a>]> {
    fn collect<'f, 'a>(found: &'f [BranchMatch<'a>], label: Option<&str>, slots: &mut Vec<&'f [BranchMatch<'a>]>) {
        for BranchMatch { branch, inside, .. } in found {
            let before = slots.len();
            collect(inside, label, slots);
            if branch.is_slot() && label.map_or(slots.len() == before, |label| branch.label == label) {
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

/// What was asked for, and all that is inside whatever was asked for whole.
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

fn seat_of(tree: &Tree, tree_vertex: usize) -> Option<Seat> {
    let mut seat = Seat { node: tree.vertices[tree_vertex].node?, ..Seat::default() };
    match tree.vertices[tree_vertex].role {
        VertexRole::Core(index) => seat.cores.insert(index),
        VertexRole::Gpu(slot) => seat.gpus.insert(slot),
        _ => {}
    }
    Some(seat)
}

/// A slot that lies on no node, such as one of a rack's drives, seats its tasks on the job's first.
fn seats(tree: &Tree, vertices: &[usize], held: &BTreeMap<usize, Devices>) -> Vec<Seat> {
    let seats = by_node(
        vertices
            .iter()
            .filter_map(|&tree_vertex| seat_of(tree, tree_vertex))
            .filter(|seat| held.contains_key(&seat.node)),
    );
    match held.keys().next().filter(|_| seats.is_empty()) {
        Some(&node) => vec![Seat { node, ..Seat::default() }],
        None => seats,
    }
}

fn by_node(seats: impl Iterator<Item = Seat>) -> Vec<Seat> {
    let mut nodes = BTreeMap::new();
    for Seat { node, cores, gpus } in seats {
        let merged = nodes.entry(node).or_insert_with(|| Seat { node, ..Seat::default() });
        cores.iter().for_each(|core| merged.cores.insert(core));
        gpus.iter().for_each(|gpu| merged.gpus.insert(gpu));
    }
    nodes.into_values().collect()
}

/// A seat for each resource of a type in one slot. It has the slot's cores, or GPUs, if it has none of its own.
fn per_resource(tree: &Tree, vertices: &[usize], of_slot: &[Seat], kind: &str) -> Vec<Seat> {
    let seat = |&resource: &usize| {
        let is_inside = |tree_vertex: &usize| vertices.contains(tree_vertex);
        let own = by_node(
            tree.within(resource).into_iter().filter(is_inside).filter_map(|tree_vertex| seat_of(tree, tree_vertex)),
        );
        let own = own.into_iter().next();
        let slot = of_slot.iter().find(|seat| own.as_ref().is_none_or(|own| own.node == seat.node))?;
        let own = own.unwrap_or_default();
        let or_slots = |own: BitSet, slots: &BitSet| if own.is_empty() { slots.clone() } else { own };
        Some(Seat { node: slot.node, cores: or_slots(own.cores, &slot.cores), gpus: or_slots(own.gpus, &slot.gpus) })
    };
    let seats: Vec<_> =
        vertices.iter().filter(|&&tree_vertex| tree.vertices[tree_vertex].kind == kind).filter_map(seat).collect();
    if seats.is_empty() { of_slot.to_vec() } else { seats }
}

/// Evenly, and what is left over to each node's first seat before any node's second.
fn deal(tasks: u32, seats: Vec<Seat>) -> Vec<(Seat, u32)> {
    let mut seen: BTreeMap<usize, u32> = BTreeMap::new();
    let mut turns: Vec<_> = (0..seats.len()).collect();
    turns.sort_by_cached_key(|&at| *seen.entry(seats[at].node).and_modify(|depth| *depth += 1).or_default());
    let count = seats.len().max(1) as u32;
    let mut dealt: Vec<_> = seats.into_iter().map(|seat| (seat, tasks / count)).collect();
    turns.into_iter().take((tasks % count) as usize).for_each(|at| dealt[at].1 += 1);
    dealt
}
