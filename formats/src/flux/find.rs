//! Fluxion's `find`: the vertices that meet some criteria, and all of their ancestors.

use berth_ledger::{AllocationId, Calendar, DeviceHold, Fleet, GraphRole, GraphVertex, Node, Time};

use super::criteria::{Criterion, FindCriteria, Join, When};
use super::error::Result;
use super::full_graph::FullGraph;
use super::selection::{Pick, Selection};

impl<'a> Selection<'a> {
    /// Lists vertices as Fluxion does: each at its full size, and marked exclusive whoever holds it.
    pub fn find(fleet: &'a Fleet, calendar: &Calendar, now: Time, criteria: &FindCriteria) -> Result<Self> {
        let full = FullGraph::build(fleet, &Vec::from_iter(fleet.nodes().map(|node| &node.spec)))?;
        let candidates = full.graph.vertices().iter().enumerate().map(|(position, entry)| Candidate {
            full: &full,
            calendar,
            now,
            position,
            entry,
            node: full.node_of(position),
        });
        let found = candidates.filter(|candidate| !candidate.is_reserved_core() && candidate.meets_all(criteria));
        let picks =
            found.map(|found| (found.position, Pick { count: found.entry.vertex.size, exclusive: true })).collect();
        Ok(Self::with_ancestors(full, picks, Pick { count: 1, exclusive: true }))
    }
}

/// One vertex that is being tested.
struct Candidate<'a> {
    full: &'a FullGraph<'a>,
    calendar: &'a Calendar,
    now: Time,
    position: usize,
    entry: &'a GraphVertex,
    /// The node that it is, or is part of.
    node: Option<&'a Node>,
}

impl Candidate<'_> {
    /// Such a core is never listed. A core that the graph marks down is reserved too, but is listed as down.
    fn is_reserved_core(&self) -> bool {
        let is_reserved = |index| self.node.is_some_and(|node| node.spec.reserved_cores.contains(index));
        matches!(self.entry.role, GraphRole::Core(index) if is_reserved(index)) && !self.entry.out_of_service
    }

    fn meets_all(&self, criteria: &FindCriteria) -> bool {
        criteria.0.iter().fold(true, |so_far, (join, criterion)| match join {
            Join::And => so_far && self.meets(criterion),
            Join::Or => so_far || self.meets(criterion),
        })
    }

    /// What is true of a node is true of everything inside it.
    fn meets(&self, criterion: &Criterion) -> bool {
        match criterion {
            Criterion::Group(criteria) => self.meets_all(criteria),
            Criterion::Down(expected) => self.is_down() == *expected,
            Criterion::Names(names) => {
                self.self_and_ancestors().any(|entry| names.contains(entry.vertex.name.as_str()))
            }
            Criterion::Property(name) => self.node.is_some_and(|Node { spec, .. }| {
                spec.partitions.contains(name.as_str()) || spec.features.contains(name.as_str())
            }),
            &Criterion::Held { when, by, expected } => self.is_held(when, by) == expected,
        }
    }

    fn self_and_ancestors(&self) -> impl Iterator<Item = &GraphVertex> {
        let graph = &self.full.graph;
        [self.entry].into_iter().chain(graph.ancestors(self.position).map(|position| &graph.vertices()[position]))
    }

    fn is_down(&self) -> bool {
        let Some(node) = self.node else { return self.entry.out_of_service };
        if !node.condition.takes_work() {
            return true;
        }
        match self.entry.role {
            GraphRole::Gpu(slot) => {
                let gpu = node.spec.gpus.get(slot as usize);
                gpu.is_none_or(|gpu| self.full.fleet.gpu_fault(node, &gpu.uuid).is_some())
            }
            GraphRole::Core(index) => node.spec.reserved_cores.contains(index),
            // A node that the graph marks down starts out drained, and an operator may have resumed it since.
            GraphRole::Node(_) => false,
            _ => self.entry.out_of_service,
        }
    }

    fn is_held(&self, when: When, by: Option<AllocationId>) -> bool {
        let is_relevant = |hold: &&DeviceHold| {
            let (is_now, is_later) = (hold.window.contains(self.now), hold.window.start > self.now);
            let is_then = match when {
                When::Now => is_now,
                When::Later => is_later,
                When::Either => is_now || is_later,
            };
            is_then && by.is_none_or(|id| id == hold.holder)
        };
        let mut claims =
            self.self_and_ancestors().flat_map(|entry| self.calendar.claims_on(entry.vertex.path.as_str()));
        if claims.any(|claim| is_relevant(&&claim.hold)) {
            return true;
        }
        let Some(node) = self.node else { return false };
        let Some(timeline) = self.calendar.timeline(&node.spec.name) else { return false };
        timeline.holds().iter().filter(is_relevant).any(|hold| self.is_covered_by(hold, node))
    }

    fn is_covered_by(&self, hold: &DeviceHold, node: &Node) -> bool {
        let holds_device = |entry: &GraphVertex| match entry.role {
            GraphRole::Core(index) => Some(hold.devices.cores.contains(index)),
            GraphRole::Gpu(slot) => Some(hold.devices.gpus.contains(slot)),
            _ => None,
        };
        match self.entry.role {
            GraphRole::Core(_) | GraphRole::Gpu(_) => holds_device(self.entry) == Some(true),
            // A pool that the fleet does not declare is the node's own memory.
            GraphRole::Pool => !self.full.is_declared(self.entry) && hold.devices.memory_mib > 0,
            GraphRole::Node(_) | GraphRole::Group => hold.holds_whole_node(&node.spec),
            // A part, such as a socket, is held if it has devices and all of them are held.
            GraphRole::Part => {
                let mut devices = self.full.graph.subtree(self.position).iter().filter_map(holds_device).peekable();
                devices.peek().is_some() && devices.all(|is_held| is_held)
            }
        }
    }
}
