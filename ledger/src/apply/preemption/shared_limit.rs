//! Chooses the preemptible jobs to end when something that is counted runs short: a node's memory, or a cap on GPUs.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use crate::base::{AllocationId, Time, Window};

/// The preemptible jobs that must end early, each with the new end of its window.
pub type Victims = BTreeMap<AllocationId, Time>;

/// One allocation's use of a [`SharedLimit`].
#[derive(Clone, Copy)]
pub(super) struct Consumer {
    pub holder: AllocationId,
    pub window: Window,
    pub amount: u64,
    /// The soonest that it could be made to end. `None` if it is not preemptible.
    pub earliest_end: Option<Time>,
}

impl Consumer {
    fn can_end_by(&self, time: Time) -> bool {
        self.earliest_end.is_some_and(|earliest| earliest <= time)
    }
}

/// A node's memory or a cap on GPUs, and those who use it during the window of a new booking.
pub(super) struct SharedLimit {
    /// If any of them is preemptible, they are sorted oldest first.
    consumers: Vec<Consumer>,
    /// What is left for the consumers once the new booking has taken its part.
    room: u64,
    window: Window,
}

/// Picks the position of the next victim, given the candidates (oldest first) and the amount still to be freed.
type VictimChooser = fn(&[Consumer], u64) -> Option<usize>;

impl SharedLimit {
    pub fn new(consumers: impl Iterator<Item = Consumer>, room: u64, window: Window) -> Self {
        let counts = |consumer: &Consumer| consumer.amount > 0 && consumer.window.overlaps(window);
        let mut consumers = Vec::from_iter(consumers.filter(counts));
        if consumers.iter().any(|consumer| consumer.earliest_end.is_some()) {
            consumers.sort_by_key(|consumer| (consumer.window.start, consumer.holder));
        }
        Self { consumers, room, window }
    }

    /// The instants at which a consumer begins. The total can rise only at these.
    fn start_times(&self) -> impl Iterator<Item = Time> + use<> {
        let mut times = Vec::from_iter(self.consumers.iter().map(|it| it.window.start.max(self.window.start)));
        times.dedup();
        times.into_iter()
    }

    fn consumers_at(&self, time: Time, victims: &Victims) -> Vec<Consumer> {
        let has_ended = |consumer: &Consumer| victims.get(&consumer.holder).is_some_and(|&end| end <= time);
        self.consumers.iter().copied().filter(|it| it.window.contains(time) && !has_ended(it)).collect()
    }

    /// Whether the limit is exceeded at any instant if nobody is preempted.
    pub fn is_exceeded(&self) -> bool {
        self.start_times().any(|time| total_amount(&self.consumers_at(time, &Victims::new())) > self.room)
    }

    /// Whether the limit is still exceeded without `victims`, at an instant by which another job could be ended.
    pub fn needs_another_victim(&self, victims: &Victims) -> bool {
        self.start_times().any(|time| {
            let present = self.consumers_at(time, victims);
            total_amount(&present) > self.room && present.iter().any(|consumer| consumer.can_end_by(time))
        })
    }

    /// Adds victims at each instant at which the consumers together exceed the room.
    pub fn make_room(&self, choose: VictimChooser, victims: &mut Victims) {
        if self.consumers.iter().all(|consumer| consumer.earliest_end.is_none()) {
            return;
        }
        for time in self.start_times() {
            let mut candidates = self.consumers_at(time, victims);
            let mut excess = total_amount(&candidates).saturating_sub(self.room);
            candidates.retain(|consumer| consumer.can_end_by(time));
            while excess > 0
                && let Some(position) = choose(&candidates, excess)
            {
                let victim = candidates.remove(position);
                excess = excess.saturating_sub(victim.amount);
                victims.insert(victim.holder, time);
            }
        }
    }
}

/// The jobs `on_devices`, which must end in any case, and as few others as keep every limit.
pub(super) fn fewest_victims(on_devices: &Victims, limits: &[SharedLimit]) -> Victims {
    let mut victims = on_devices.clone();
    for limit in limits {
        limit.make_room(choose_smallest_sufficient, &mut victims);
    }
    // A victim may have become needless through one that was chosen after it, so try sparing each in turn.
    for (id, end) in victims.clone().into_iter().filter(|(id, _)| !on_devices.contains_key(id)) {
        victims.remove(&id);
        let mut its_limits = limits.iter().filter(|limit| limit.consumers.iter().any(|consumer| consumer.holder == id));
        if its_limits.any(|limit| limit.needs_another_victim(&victims)) {
            victims.insert(id, end);
        }
    }
    victims
}

/// Picks the smallest candidate that frees enough, or else the largest. Among equals it picks the newest, which loses
/// the least work.
fn choose_smallest_sufficient(candidates: &[Consumer], excess: u64) -> Option<usize> {
    (0..candidates.len()).max_by_key(|&position| {
        let amount = candidates[position].amount;
        (amount.min(excess), Reverse(amount))
    })
}

fn total_amount(consumers: &[Consumer]) -> u64 {
    consumers.iter().fold(0, |sum, consumer| sum.saturating_add(consumer.amount))
}
