//! How many of a node's devices are free at each instant of a window, and the openings that follow from that.

use smallvec::SmallVec;

use super::opening::{FreeCount, Need, Stretch};
use super::timeline::Timeline;
use crate::base::{Span, Time, Window};

pub(super) struct FreeProfile {
    /// The instant at its end is covered too.
    pub window: Window,
    all: FreeCount,
    /// What is free from the window's start, and from each later instant at which a hold begins or ends.
    steps: SmallVec<[(Time, FreeCount); 8]>,
}

impl FreeProfile {
    pub fn of(timeline: &Timeline, window: Window) -> Self {
        let all = FreeCount { gpus: timeline.all.gpus.len() as i32, cores: timeline.all.cores.len() as i32 };
        let mut edges = SmallVec::<[_; 32]>::new();
        // Preemptible jobs count as free here. When their devices can be had depends on the present time, which only
        // the timeline is given.
        for hold in timeline.holds_near(Window { end: window.end + Span::from_millis(1), ..window }) {
            if hold.preemption_delay.is_some() || hold.window.end <= window.start {
                continue;
            }
            // A node that has shrunk may have holds on cores that it no longer offers.
            let cores = timeline.all.cores.intersection(&hold.devices.cores).len() as i32;
            let gpus = hold.devices.gpus.len() as i32;
            edges.push((hold.blocked_from().max(window.start), -gpus, -cores));
            if hold.window.end <= window.end {
                edges.push((hold.window.end, gpus, cores));
            }
        }
        edges.sort_unstable_by_key(|&(time, ..)| time);
        let (mut steps, mut free) = (SmallVec::<[_; 8]>::from_elem((window.start, all), 1), all);
        for (time, gpus, cores) in edges {
            free = FreeCount { gpus: free.gpus + gpus, cores: free.cores + cores };
            match steps.last_mut() {
                Some(last) if last.0 == time => last.1 = free,
                _ => steps.push((time, free)),
            }
        }
        Self { window, all, steps }
    }

    /// The stretches that meet `need` and touch the window. `earlier` are those that touched it before an edit within
    /// it. They tell how far a stretch reaches beyond the window.
    pub fn stretches(&self, need: Need, earlier: &[Stretch]) -> SmallVec<[Stretch; 4]> {
        let mut stretches = SmallVec::new();
        let from_before = earlier.first().filter(|first| first.from < self.window.start);
        let mut open = from_before.map(|first| (first.from, first.spare));
        for &(time, free) in &self.steps {
            if need.is_met(free, self.all) {
                open.get_or_insert((time, free));
            } else if let Some((from, spare)) = open.take() {
                stretches.push(Stretch { from, until: time, spare });
            }
        }
        // A hold that lasts until `Time::MAX` leaves no opening after it.
        if let Some((from, spare)) = open.filter(|&(from, _)| from < Time::MAX) {
            let goes_on = earlier.last().filter(|last| self.window.end < last.until);
            stretches.push(Stretch { from, until: goes_on.map_or(Time::MAX, |last| last.until), spare });
        }
        stretches
    }
}
