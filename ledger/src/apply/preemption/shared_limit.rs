//! Chooses the preemptible jobs to end when something that is counted runs short: a node's memory, or a cap on GPUs.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use crate::base::{AllocationId, Time, UsageTimeline, Window};
use crate::work::{self, Work};

/// The preemptible jobs that must end early, each with the new end of its window.
pub type Victims = BTreeMap<AllocationId, Time>;

/// A started preemptible job's use of a [`SharedLimit`].
#[derive(Clone, Copy)]
pub(super) struct Candidate {
    pub holder: AllocationId,
    pub window: Window,
    pub amount: u64,
    /// The soonest that it could be made to end.
    pub earliest_end: Time,
}

/// A node's memory or a cap on GPUs, which a new booking would exceed during its window.
pub(super) struct SharedLimit {
    /// What the others use, less what the victims so far give up.
    used: UsageTimeline,
    /// What is left for them once the new booking has taken its part.
    room: u64,
    window: Window,
    /// Each with the end that `used` has for it.
    candidates: BTreeMap<AllocationId, (Candidate, Time)>,
}

impl SharedLimit {
    /// `None` if the limit is kept without any victim. `candidates` is then not looked at.
    pub fn if_exceeded(
        used: UsageTimeline,
        room: u64,
        window: Window,
        candidates: impl Iterator<Item = Candidate>,
    ) -> Option<Self> {
        used.first_excess(window, room)?;
        let candidates = candidates.filter(|candidate| candidate.amount > 0 && candidate.window.overlaps(window));
        let candidates = BTreeMap::from_iter(candidates.map(|it| (it.holder, (it, it.window.end))));
        work::count(Work::Lookup, candidates.len());
        Some(Self { used, room, window, candidates })
    }

    /// Counts a job as ending at `end`, or with its window if that is sooner.
    fn set_end(&mut self, id: AllocationId, end: Time) {
        let Some((candidate, counted_end)) = self.candidates.get_mut(&id) else { return };
        let end = end.clamp(candidate.window.start, candidate.window.end);
        self.used.add(Window { start: *counted_end, end }, candidate.amount);
        self.used.remove(Window { start: end, end: *counted_end }, candidate.amount);
        *counted_end = end;
    }

    fn count_victims(&mut self, victims: &Victims) {
        for (id, end) in Vec::from_iter(self.candidates.keys().filter_map(|id| Some((*id, *victims.get(id)?)))) {
            self.set_end(id, end);
        }
    }

    /// Adds victims at each instant at which more is used than there is room for.
    fn make_room(&mut self, victims: &mut Victims) {
        self.count_victims(victims);
        let mut not_ready = Vec::from_iter(self.candidates.values().copied());
        not_ready.sort_unstable_by_key(|(candidate, _)| Reverse(candidate.earliest_end));
        let mut ready = Ready::new();
        let mut next = self.used.first_excess(self.window, self.room);
        while let Some(time) = next.filter(|_| !ready.is_empty() || !not_ready.is_empty()) {
            while let Some((candidate, end)) = not_ready.pop_if(|(candidate, _)| candidate.earliest_end <= time) {
                ready.insert((candidate.amount, candidate.window.start, candidate.holder, end));
            }
            while let excess @ 1.. = self.used.at(time).saturating_sub(self.room)
                && let Some((victim, end)) = take_smallest_sufficient(&mut ready, excess)
            {
                if time < end {
                    self.set_end(victim, time);
                    victims.insert(victim, time);
                }
            }
            next = self.used.next_excess(time, self.window.end, self.room);
        }
    }

    /// Whether the limit would be exceeded if this victim ran on.
    fn needs(&self, victim: AllocationId) -> bool {
        let (candidate, end) = self.candidates[&victim];
        let given_up = Window { start: end.max(self.window.start), end: candidate.window.end.min(self.window.end) };
        match self.room.checked_sub(candidate.amount) {
            Some(room) => self.used.first_excess(given_up, room).is_some(),
            None => given_up.start < given_up.end,
        }
    }
}

/// The amount, the start, the id and the end of each candidate that has had time to give way.
type Ready = BTreeSet<(u64, Time, AllocationId, Time)>;

/// Takes the smallest candidate that frees enough, or else the largest. Among equals it takes the newest, which loses
/// the least work. Returns it with its end.
fn take_smallest_sufficient(ready: &mut Ready, excess: u64) -> Option<(AllocationId, Time)> {
    let &(amount, ..) = ready.range((excess, Time::MIN, AllocationId(0), Time::MIN)..).next().or(ready.last())?;
    let newest = *ready.range(..=(amount, Time::MAX, AllocationId(u64::MAX), Time::MAX)).next_back()?;
    ready.take(&newest).map(|(.., id, end)| (id, end))
}

/// The jobs `on_devices`, which must end in any case, and as few others as keep every limit.
pub(super) fn fewest_victims(on_devices: Victims, mut limits: Vec<SharedLimit>) -> Victims {
    let mut victims = on_devices.clone();
    limits.iter_mut().for_each(|limit| limit.make_room(&mut victims));

    let mut limits_by_victim: BTreeMap<AllocationId, Vec<usize>> = BTreeMap::new();
    for (position, limit) in limits.iter_mut().enumerate() {
        limit.count_victims(&victims);
        let chosen = limit.candidates.keys().filter(|id| victims.contains_key(id) && !on_devices.contains_key(id));
        chosen.for_each(|&id| limits_by_victim.entry(id).or_default().push(position));
    }
    // A victim may have become needless through one that was chosen after it, so try sparing each in turn.
    for (id, its_limits) in limits_by_victim {
        if !its_limits.iter().any(|&position| limits[position].needs(id)) {
            victims.remove(&id);
            its_limits.into_iter().for_each(|position| limits[position].set_end(id, Time::MAX));
        }
    }
    victims
}
