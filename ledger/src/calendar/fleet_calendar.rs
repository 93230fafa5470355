//! The calendar of a whole fleet: a timeline for each node, the claims on pools and groups, and the index of openings.

use std::collections::BTreeMap;

use super::hold::{ClaimsByPath, DeviceHold, fence};
use super::opening::{Need, Opening};
use super::opening_index::OpeningIndex;
use super::timeline::Timeline;
use crate::base::{AllocationId, NodeName, Span, Time, VertexPath};
use crate::model::fleet::{ClassId, Graph, NodeSpec};

#[derive(Clone, Debug, Default)]
pub struct Calendar {
    timelines: BTreeMap<NodeName, Timeline>,
    index: OpeningIndex,
    pub(super) pools: ClaimsByPath,
    pub(super) groups: ClaimsByPath,
}

impl Calendar {
    pub fn timeline(&self, node: &NodeName) -> Option<&Timeline> {
        self.timelines.get(node)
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
        self.index.search(classes, from, length)
    }

    /// Adds a hold without checking it.
    ///
    /// # Panics
    /// If the node is not in the calendar.
    pub fn add(&mut self, node: &NodeName, hold: DeviceHold) {
        self.edit(node, |timeline| timeline.add(hold));
    }

    pub fn remove(&mut self, node: &NodeName, holder: AllocationId) {
        self.edit(node, |timeline| timeline.remove(holder, false));
    }

    pub(super) fn edit(&mut self, node: &NodeName, edit: impl FnOnce(&mut Timeline)) {
        let timeline = self.timelines.get_mut(node).expect("holds are on known nodes");
        edit(timeline);
        self.index.refresh(node, Some(timeline));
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
        self.index.refresh(&new.name, Some(&timeline));
        self.timelines.insert(new.name.clone(), timeline);
    }

    pub(crate) fn remove_node(&mut self, node: &NodeName) {
        self.timelines.remove(node);
        self.index.refresh(node, None);
    }

    /// The fences that a node gets when it joins, or moves to, `group`.
    fn fences_around(&self, node: &NodeSpec, group: &VertexPath) -> impl Iterator<Item = DeviceHold> {
        let claimed = self.groups.iter().filter(|(claimed, _)| claimed.contains(group)).flat_map(|(_, claims)| claims);
        claimed.map(|claimed| fence(&claimed.hold, node))
    }
}
