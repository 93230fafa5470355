//! The fleet-wide index of free time.
//!
//! For a size of need, it lists the stretches in which each node has at least that much free, sorted by start. A search
//! reads the list for its size from the front, so full nodes cost it nothing.
//!
//! The first search for a size builds its list, so a ledger that nobody searches, such as a follower's, has no index.
//! From then on, an edit to a node recomputes only those of its openings that touch the edited window.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::{Arc, OnceLock};

use imbl::OrdMap;
use smallvec::SmallVec;

use super::free_profile::FreeProfile;
use super::opening::{Need, Opening, Stretch};
use super::opening_list::OpeningList;
use super::timeline::{Timeline, Timelines};
use crate::base::{NodeName, Span, Time, Window};
use crate::model::fleet::ClassId;

/// In the order of [`Need::INDEXED`].
#[derive(Clone, Debug, Default)]
pub(super) struct OpeningIndex([OnceLock<Box<OpeningsForNeed>>; Need::INDEXED.len()]);

#[derive(Clone, Debug)]
struct OpeningsForNeed {
    need: Need,
    by_class: OrdMap<ClassId, OpeningList>,
    /// The same openings again, in order of time.
    by_node: OrdMap<NodeName, Vec<Stretch>>,
}

impl OpeningIndex {
    fn built(&mut self) -> impl Iterator<Item = &mut Box<OpeningsForNeed>> {
        self.0.iter_mut().filter_map(OnceLock::get_mut)
    }

    /// Call it after an edit that changed what is free on the node only within `edited`.
    pub fn refresh(&mut self, node: &NodeName, timeline: &Timeline, edited: Window) {
        let mut profile = None;
        for openings in self.built() {
            openings.refresh(node, timeline.class, profile.get_or_insert_with(|| FreeProfile::of(timeline, edited)));
        }
    }

    pub fn remove_node(&mut self, node: &NodeName, class: ClassId) {
        self.built().for_each(|openings| openings.remove_node(node, class));
    }

    pub fn search<'a>(
        &'a self,
        timelines: &Timelines,
        classes: &[(ClassId, Need)],
        from: Time,
        length: Span,
    ) -> impl Iterator<Item = &'a Opening> + use<'a> {
        let list = |&(class, need): &(ClassId, Need)| {
            let at = need.indexed_position();
            self.0[at].get_or_init(|| Box::new(OpeningsForNeed::new(Need::INDEXED[at], timelines))).by_class.get(&class)
        };
        let mut lists: Vec<_> = classes.iter().filter_map(list).map(|list| list.lasting(from, length)).collect();
        let heads = lists.iter_mut().enumerate().filter_map(|(at, list)| Some(Reverse((list.next()?, at))));
        let mut heads: BinaryHeap<_> = heads.collect();
        std::iter::from_fn(move || {
            let Reverse((opening, at)) = heads.pop()?;
            heads.extend(lists[at].next().map(|next| Reverse((next, at))));
            Some(opening)
        })
    }
}

impl OpeningsForNeed {
    fn new(need: Need, timelines: &Timelines) -> Self {
        let mut all = Vec::new();
        let of_node = |(node, timeline): (&NodeName, &Arc<Timeline>)| {
            let stretches = FreeProfile::of(timeline, Window::ALWAYS).stretches(need, &[]).into_vec();
            all.extend(stretches.iter().map(|stretch| (timeline.class, stretch.on_node(node))));
            (node.clone(), stretches)
        };
        let by_node = timelines.iter().map(of_node).collect();
        all.sort_unstable();
        let list = |of_class: &[(ClassId, Opening)]| {
            (of_class[0].0, OpeningList::from_sorted(of_class.iter().map(|(_, opening)| opening.clone())))
        };
        Self { need, by_class: all.chunk_by(|one, other| one.0 == other.0).map(list).collect(), by_node }
    }

    fn refresh(&mut self, node: &NodeName, class: ClassId, profile: &FreeProfile) {
        let (edited, known) = (profile.window, self.by_node.get(node).map_or(&[][..], Vec::as_slice));
        let touching = known.partition_point(|stretch| stretch.until < edited.start)
            ..known.partition_point(|stretch| stretch.from <= edited.end);
        let old = SmallVec::<[_; 4]>::from_slice(&known[touching.clone()]);
        let new = profile.stretches(self.need, &old);
        if old == new {
            return;
        }
        let list = self.by_class.entry(class).or_default();
        let missing_from = |others: &[Stretch], stretch: &Stretch| others.binary_search(stretch).is_err();
        old.iter().filter(|it| missing_from(&new, it)).for_each(|removed| list.remove(&removed.on_node(node)));
        new.iter().filter(|it| missing_from(&old, it)).for_each(|added| list.insert(added.on_node(node)));
        self.by_node.entry(node.clone()).or_default().splice(touching, new);
    }

    fn remove_node(&mut self, node: &NodeName, class: ClassId) {
        let stretches = self.by_node.remove(node).unwrap_or_default();
        let Some(list) = self.by_class.get_mut(&class) else { return };
        stretches.iter().for_each(|stretch| list.remove(&stretch.on_node(node)));
        if list.is_empty() {
            self.by_class.remove(&class);
        }
    }
}
