//! The fleet-wide index of free time.
//!
//! For a few sizes of need, it lists the stretches in which each node has at least that much free, sorted by
//! start. A search reads the list for its size from the front, so full nodes cost it nothing. An edit to a
//! node recomputes that node's stretches only.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use super::opening::{FreeCount, Need, Opening};
use super::opening_list::OpeningList;
use super::timeline::Timeline;
use crate::base::{NodeName, Span, Time};
use crate::model::fleet::ClassId;

type ListKey = (ClassId, Need);

/// An opening without its node's name, and the list that it belongs in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct ListedOpening {
    list: ListKey,
    from: Time,
    until: Time,
    spare: FreeCount,
}

impl ListedOpening {
    fn on_node(self, node: &NodeName) -> Opening {
        Opening { from: self.from, until: self.until, spare: self.spare, node: node.clone() }
    }
}

/// The items of `these` that are not in `others`. Both must be sorted.
fn sorted_difference<'a>(
    these: &'a [ListedOpening],
    others: &'a [ListedOpening],
) -> impl Iterator<Item = &'a ListedOpening> {
    let mut others = others.iter().peekable();
    these.iter().filter(move |this| {
        while others.next_if(|other| other < this).is_some() {}
        others.peek() != Some(this)
    })
}

#[derive(Clone, Debug, Default)]
pub(super) struct OpeningIndex {
    lists: BTreeMap<ListKey, OpeningList>,
    /// What each node has in the lists, sorted.
    listed: BTreeMap<NodeName, Vec<ListedOpening>>,
}

impl OpeningIndex {
    pub fn refresh(&mut self, node: &NodeName, timeline: Option<&Timeline>) {
        let new = timeline.map(openings_of).unwrap_or_default();
        let old = self.listed.entry(node.clone()).or_default();
        for removed in sorted_difference(old, &new) {
            let list = self.lists.get_mut(&removed.list).expect("a listed opening is in its list");
            list.remove(&removed.on_node(node));
            if list.is_empty() {
                self.lists.remove(&removed.list);
            }
        }
        for added in sorted_difference(&new, old) {
            self.lists.entry(added.list).or_default().insert(added.on_node(node));
        }
        match timeline {
            Some(_) => *old = new,
            None => drop(self.listed.remove(node)),
        }
    }

    pub fn search<'a>(
        &'a self,
        classes: &[ListKey],
        from: Time,
        length: Span,
    ) -> impl Iterator<Item = &'a Opening> + use<'a> {
        let lists = classes.iter().filter_map(|&(class, need)| self.lists.get(&(class, need.rounded_down())));
        let mut lists: Vec<_> = lists.map(|list| list.lasting(from, length)).collect();
        let heads = lists.iter_mut().enumerate().filter_map(|(at, list)| Some(Reverse((list.next()?, at))));
        let mut heads: BinaryHeap<_> = heads.collect();
        std::iter::from_fn(move || {
            let Reverse((opening, at)) = heads.pop()?;
            heads.extend(lists[at].next().map(|next| Reverse((next, at))));
            Some(opening)
        })
    }
}

fn openings_of(timeline: &Timeline) -> Vec<ListedOpening> {
    let all = FreeCount { gpus: timeline.all.gpus.len() as i32, cores: timeline.all.cores.len() as i32 };
    let profile = free_over_time(timeline, all);
    let mut openings = Vec::with_capacity(16);
    for need in Need::indexed_up_to(all) {
        let mut open: Option<(Time, FreeCount)> = None;
        let mut close = |(from, spare), until| {
            openings.push(ListedOpening { list: (timeline.class, need), from, until, spare });
        };
        for &(time, free) in &profile {
            if need.is_met(free, all) {
                open.get_or_insert((time, free));
            } else if let Some(open) = open.take() {
                close(open, time);
            }
        }
        // A hold that lasts until `Time::MAX` leaves no opening after it.
        if let Some(open) = open.filter(|&(from, _)| from < Time::MAX) {
            close(open, Time::MAX);
        }
    }
    openings
}

/// What is free from each instant at which that changes.
fn free_over_time(timeline: &Timeline, all: FreeCount) -> Vec<(Time, FreeCount)> {
    // Preemptible jobs count as free here. When their devices can be had depends on the present time, which only the
    // timeline is given.
    let counts = timeline.holds().iter().filter(|hold| hold.preemption_delay.is_none()).map(|hold| {
        // A node that has shrunk may have holds on cores it no longer offers.
        let mut kept = timeline.all.cores.clone();
        kept.subtract(&hold.devices.cores);
        (hold, hold.devices.gpus.len() as i32, all.cores - kept.len() as i32)
    });
    let mut edges: Vec<_> = counts.clone().map(|(hold, gpus, cores)| (hold.blocked_from(), -gpus, -cores)).collect();
    edges.extend(counts.map(|(hold, gpus, cores)| (hold.window.end, gpus, cores)));
    edges.sort_unstable_by_key(|&(time, ..)| time);
    let mut profile = Vec::with_capacity(edges.len() + 1);
    profile.push((Time::MIN, all));
    let mut free = all;
    for (time, gpus, cores) in edges {
        free = FreeCount { gpus: free.gpus + gpus, cores: free.cores + cores };
        profile.pop_if(|(last, _)| *last == time);
        profile.push((time, free));
    }
    profile
}
