//! Improves a selection of nodes. It prefers nodes whose free GPUs are well linked, and then the fewest racks.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use berth_ledger::{BitSet, Devices, Label, NodeRange};

use super::demand::Load;
use super::feasibility::SearchPlan;
use super::node_offer::NodeOffer;
use super::select_nodes::{self, Goal, Selection};
use super::shortage::suitable_gpus;
use crate::placement::topology::best_connected;

/// Bounds the selections tried in the search for racks.
const MAX_TRIES: usize = 64;

/// Lower is better. The fields are compared in order.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Penalty {
    poorly_linked_nodes: usize,
    racks: usize,
}

/// How many more nodes are worth a look in the hope of a better selection. It does not grow with the fleet.
pub(super) fn lookahead(plan: &SearchPlan, offers: &[&NodeOffer], selection: &Selection) -> usize {
    match penalty(plan, offers, selection) {
        _ if selection.len() == plan.required => 0,
        Penalty { poorly_linked_nodes: 0, racks: 1 } => 0,
        Penalty { racks: 1, .. } => 16 + selection.len(),
        _ => 256 + 2 * selection.len(),
    }
}

/// Returns a better selection with no more nodes than `first`, or `first` if it finds none.
pub(super) fn improve(plan: &SearchPlan, offers: &[&NodeOffer], first: Selection) -> Selection {
    let count = first.len() as u32;
    let nodes = NodeRange { min: if plan.goal.widest { count } else { plan.goal.nodes.min }, max: count };
    let search = RackSearch { goal: Goal { nodes, ..plan.goal }, offers, required: plan.required };
    let all = Vec::from_iter(plan.required..offers.len());
    let linked = Vec::from_iter(all.iter().copied().filter(|&at| is_well_linked(plan, offers[at])));
    let better = search.in_few_racks(&linked).or_else(|| search.in_few_racks(&all));
    better.filter(|better| penalty(plan, offers, better) < penalty(plan, offers, &first)).unwrap_or(first)
}

fn penalty(plan: &SearchPlan, offers: &[&NodeOffer], selection: &Selection) -> Penalty {
    let chosen = || selection.iter().map(|&(at, _)| offers[at]);
    let racks: BTreeSet<_> = chosen().map(|offer| &offer.node.rack).collect();
    Penalty { poorly_linked_nodes: chosen().filter(|offer| !is_well_linked(plan, offer)).count(), racks: racks.len() }
}

/// Whether as many pairs of its GPUs would be linked directly as on the idle node.
fn is_well_linked(plan: &SearchPlan, offer: &NodeOffer) -> bool {
    let (node, count) = (offer.node, plan.demand.counts(offer.node, plan.floor).gpus);
    if count < 2
        || offer.free.gpus.len() == node.gpus.len() as u32
        || !node.links.iter().any(|(.., link)| link.is_direct())
    {
        return true;
    }
    let direct_pairs = |gpus: BitSet| {
        let set = best_connected(node, &Devices { gpus, ..Devices::default() }, count, 0, |_| true).unwrap_or_default();
        node.links
            .iter()
            .filter(|&(low, high, link)| link.is_direct() && set.contains(low) && set.contains(high))
            .count()
    };
    let all_pairs = (count * (count - 1) / 2) as usize;
    let linked_now = direct_pairs(offer.free.gpus.clone());
    linked_now == all_pairs || linked_now == direct_pairs(suitable_gpus(offer.demand, node))
}

struct RackSearch<'a> {
    goal: Goal,
    offers: &'a [&'a NodeOffer<'a>],
    required: usize,
}

/// Some offers by their positions, and what they can take together.
#[derive(Clone, Default)]
struct Pool {
    members: Vec<usize>,
    sum: Load,
}

impl Pool {
    fn add(&mut self, members: &[usize], more: Load) {
        self.members.extend(members);
        self.sum =
            Load { tasks: self.sum.tasks.saturating_add(more.tasks), gpus: self.sum.gpus.saturating_add(more.gpus) };
    }

    fn size(&self) -> (u32, u32, usize) {
        (self.sum.gpus, self.sum.tasks, self.members.len())
    }
}

impl RackSearch<'_> {
    /// Starts with the racks of the required nodes. If one more rack is enough, it adds the smallest such rack.
    /// Otherwise it adds the largest, and tries again.
    fn in_few_racks(&self, candidates: &[usize]) -> Option<Selection> {
        let rack = |at: usize| self.offers[at].node.rack.as_ref();
        let given: BTreeSet<Option<&Label>> = (0..self.required).map(rack).collect();
        let (mut taken, mut racks) = (Pool::default(), BTreeMap::<_, Pool>::new());
        for at in (0..self.required).chain(candidates.iter().copied()) {
            let pool = if given.contains(&rack(at)) { &mut taken } else { racks.entry(rack(at)).or_default() };
            pool.add(&[at], self.offers[at].capacity.most);
        }
        let mut racks = Vec::from_iter(racks.into_values());
        racks.sort_by_key(|rack| (rack.size(), rack.members[0]));
        let mut tries = 0;
        loop {
            // The empty pool comes first, because the racks taken so far may be enough.
            for rack in [&Pool::default()].into_iter().chain(&racks).filter(|rack| self.may_suffice(&taken, rack)) {
                tries += 1;
                match self.choose([&taken.members[..], &rack.members].concat()) {
                    None if tries < MAX_TRIES => {}
                    found => return found,
                }
            }
            let largest_at = (0..racks.len()).min_by_key(|&at| Reverse(racks[at].size()))?;
            let largest = racks.remove(largest_at);
            taken.add(&largest.members, largest.sum);
        }
    }

    fn may_suffice(&self, one: &Pool, other: &Pool) -> bool {
        let Goal { total, nodes, .. } = self.goal;
        one.members.len() + other.members.len() >= nodes.min as usize
            && one.sum.tasks.saturating_add(other.sum.tasks) >= total.tasks
            && one.sum.gpus.saturating_add(other.sum.gpus) >= total.gpus
    }

    fn choose(&self, mut members: Vec<usize>) -> Option<Selection> {
        members.sort_unstable();
        let capacities: Vec<_> = members.iter().map(|&at| &self.offers[at].capacity).collect();
        let selection = select_nodes::choose(self.goal, &capacities, self.required)?;
        Some(selection.into_iter().map(|(at, load)| (members[at], load)).collect())
    }
}
