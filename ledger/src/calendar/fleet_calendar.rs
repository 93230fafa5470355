//! The calendar of a whole fleet: a timeline for each node, the claims on pools and groups, and the index of openings.

use std::sync::Arc;

use imbl::ordmap::DiffItem;

use super::hold::{ClaimsByPath, DeviceHold, fence};
use super::opening::{Need, Opening};
use super::opening_index::OpeningIndex;
use super::timeline::{Timeline, Timelines};
use crate::base::{AllocationId, NodeName, Span, Time, VertexPath, Window};
use crate::model::fleet::{ClassId, Graph, NodeSpec};
use crate::work::{self, Work};

#[derive(Clone, Debug, Default)]
pub struct Calendar {
    timelines: Timelines,
    index: OpeningIndex,
    pub(super) pools: ClaimsByPath,
    pub(super) groups: ClaimsByPath,
}

impl Calendar {
    pub fn timeline(&self, node: &NodeName) -> Option<&Timeline> {
        work::count(Work::Node, 1);
        self.timelines.get(node).map(Arc::as_ref)
    }

    /// The stretches in which a node of these classes may meet `need` for `length`, from `from` on.
    ///
    /// They come earliest first, and among equals the one with the least to spare comes first. Every window that fits
    /// lies within one of them. A window within one may still not fit, because openings count devices without naming
    /// them, so check it on the [`Timeline`].
    pub fn openings<'a>(
        &'a self,
        classes: &[(ClassId, Need)],
        from: Time,
        length: Span,
    ) -> impl Iterator<Item = &'a Opening> + use<'a> {
        self.index.search(&self.timelines, classes, from, length).inspect(|_| work::count(Work::Lookup, 1))
    }

    /// Takes the openings of an earlier or later copy, and redoes those of the nodes that differ.
    pub(crate) fn take_openings_from(&mut self, other: &Self) {
        self.index = other.index.clone();
        for difference in other.timelines.diff(&self.timelines) {
            if let DiffItem::Remove(node, old) | DiffItem::Update { old: (node, old), .. } = difference {
                self.index.remove_node(node, old.class);
            }
            if let DiffItem::Add(node, new) | DiffItem::Update { new: (node, new), .. } = difference {
                self.index.refresh(node, new, Window::ALWAYS);
            }
        }
    }

    /// Adds a hold without checking it.
    ///
    /// # Panics
    /// If the node is not in the calendar.
    pub fn add(&mut self, node: &NodeName, hold: DeviceHold) {
        self.edit(node, None, Some(hold));
    }

    pub fn remove(&mut self, node: &NodeName, holder: AllocationId) {
        self.edit(node, Some((holder, false)), None);
    }

    /// Puts `hold` in the place of its holder's earlier one.
    pub(crate) fn replace(&mut self, node: &NodeName, hold: DeviceHold) {
        self.edit(node, Some((hold.holder, false)), Some(hold));
    }

    /// `remove` names a holder, and says whether to remove its fence or its ordinary hold.
    pub(super) fn edit(&mut self, node: &NodeName, remove: Option<(AllocationId, bool)>, add: Option<DeviceHold>) {
        let timeline = Arc::make_mut(self.timelines.get_mut(node).expect("holds are on known nodes"));
        // A timeline is one list, in which holds are found and moved many at a time.
        work::count(Work::Node, 2 + timeline.holds().len() / 256);
        let removed = remove.and_then(|(holder, fence)| timeline.remove(holder, fence));
        let windows = removed.iter().chain(&add).map(|hold| Window { start: hold.blocked_from(), ..hold.window });
        let edited =
            windows.reduce(|one, other| Window { start: one.start.min(other.start), end: one.end.max(other.end) });
        add.into_iter().for_each(|hold| timeline.add(hold));
        edited.into_iter().for_each(|edited| self.index.refresh(node, timeline, edited));
    }

    /// Adds a node, or replaces its `old` description and keeps its holds. Every held GPU must be in the new
    /// description.
    pub(crate) fn put_node(&mut self, old: Option<&NodeSpec>, new: &NodeSpec, class: ClassId, graph: &Graph) {
        let mut timeline = Timeline::new(new, class);
        self.fences_around(new, &graph.group_of(new)).for_each(|fence| timeline.add(fence));
        if let (Some(old), Some(earlier)) = (old, self.timelines.get(&new.name)) {
            for mut hold in earlier.holds().iter().filter(|hold| !hold.fence).cloned() {
                let slot = |slot: u32| new.gpu_slot(&old.gpus[slot as usize].uuid).expect("held GPUs stay listed");
                hold.devices.gpus = hold.devices.gpus.iter().map(slot).collect();
                timeline.add(hold);
            }
        }
        work::count(Work::Node, 8 + timeline.holds().len());
        self.remove_node(&new.name);
        self.index.refresh(&new.name, &timeline, Window::ALWAYS);
        self.timelines.insert(new.name.clone(), Arc::new(timeline));
    }

    pub(crate) fn remove_node(&mut self, node: &NodeName) {
        if let Some(timeline) = self.timelines.remove(node) {
            self.index.remove_node(node, timeline.class);
        }
    }

    /// The fences that a node gets when it joins, or moves to, `group`.
    fn fences_around(&self, node: &NodeSpec, group: &VertexPath) -> impl Iterator<Item = DeviceHold> {
        let claimed = self.groups.iter().filter(|(claimed, _)| claimed.contains(group)).flat_map(|(_, claims)| claims);
        claimed.map(|claimed| fence(&claimed.hold, node))
    }
}
