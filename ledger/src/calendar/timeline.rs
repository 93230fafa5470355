//! One node's holds over time.

use std::sync::Arc;

use imbl::OrdMap;
use smallvec::SmallVec;

use super::hold::{DeviceHold, Devices, IsSpared};
use crate::base::{AllocationId, NodeName, Span, Time, Window};
use crate::model::fleet::{ClassId, NodeSpec};
use crate::work::{self, Work};

pub(super) type Timelines = OrdMap<NodeName, Arc<Timeline>>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Timeline {
    pub(super) class: ClassId,
    pub(super) all: Devices,
    /// In order of `blocked_from`, so started holds come first.
    holds: Vec<DeviceHold>,
    /// The longest window of a hold that has not started. It bounds how far back a search must look.
    longest_booking: Span,
}

impl Timeline {
    pub(super) fn new(node: &NodeSpec, class: ClassId) -> Self {
        Self { class, all: Devices::all_of(node), holds: Vec::new(), longest_booking: Span::ZERO }
    }

    pub(super) fn add(&mut self, hold: DeviceHold) {
        let order = |hold: &DeviceHold| (hold.blocked_from(), hold.holder);
        let at = self.holds.partition_point(|other| order(other) < order(&hold));
        self.longest_booking = self.longest_booking.max(booked_length(&hold));
        self.holds.insert(at, hold);
    }

    pub(super) fn remove(&mut self, holder: AllocationId, fence: bool) -> Option<DeviceHold> {
        let at = self.holds.iter().position(|hold| (hold.holder, hold.fence) == (holder, fence))?;
        let removed = self.holds.remove(at);
        let lengths = self.holds.iter().map(booked_length);
        if booked_length(&removed) == self.longest_booking && !lengths.clone().any(|it| it == self.longest_booking) {
            self.longest_booking = lengths.max().unwrap_or(Span::ZERO);
        }
        Some(removed)
    }

    pub fn holds(&self) -> &[DeviceHold] {
        &self.holds
    }

    pub fn started(&self) -> impl Iterator<Item = &DeviceHold> {
        self.holds.iter().take_while(|hold| hold.started)
    }

    /// The started holds, and those bookings that could overlap `window`.
    pub(super) fn holds_near(&self, window: Window) -> impl Iterator<Item = &DeviceHold> {
        let (started, booked) = self.holds.split_at(self.started().count());
        let booked =
            &booked[booked.partition_point(|hold| hold.blocked_from() + self.longest_booking <= window.start)..];
        let near = started.iter().chain(booked.iter().take_while(move |hold| hold.blocked_from() < window.end));
        near.inspect(|_| work::count(Work::Hold, 1))
    }

    pub fn holds_during(&self, window: Window, now: Time) -> impl Iterator<Item = &DeviceHold> {
        self.holds_during_sparing(window, now, &|_| false)
    }

    pub(crate) fn holds_during_sparing<'a>(
        &'a self,
        window: Window,
        now: Time,
        is_spared: IsSpared<'a>,
    ) -> impl Iterator<Item = &'a DeviceHold> {
        self.holds_near(window).filter(move |hold| hold.blocked_window_sparing(now, is_spared).overlaps(window))
    }

    /// The devices that are free for all of `window`, and the memory that is free even at its busiest instant.
    pub fn free_during(&self, window: Window, now: Time) -> Devices {
        self.free_during_sparing(window, now, &|_| false)
    }

    pub fn free_during_sparing(&self, window: Window, now: Time, is_spared: IsSpared) -> Devices {
        let mut free = self.all.clone();
        let memory = self.holds_during_sparing(window, now, is_spared).map(|hold| {
            free.cores.subtract(&hold.devices.cores);
            free.gpus.subtract(&hold.devices.gpus);
            (hold.blocked_window_sparing(now, is_spared), hold.devices.memory_mib)
        });
        let held_mib = peak(memory);
        Devices { memory_mib: free.memory_mib.saturating_sub(held_mib), ..free }
    }

    /// The most memory held at any instant of `window`.
    pub fn peak_memory_mib(&self, window: Window, now: Time) -> u64 {
        peak(self.holds_during(window, now).map(|hold| (hold.blocked_window(now), hold.devices.memory_mib)))
    }

    /// If `window` slides later, the next start at which it leaves one hold behind or meets another.
    pub fn next_change(&self, window: Window, now: Time) -> Option<Time> {
        let frees =
            self.holds_during(window, now).map(|hold| hold.blocked_window(now).end).filter(|&end| end < Time::MAX);
        let next = self.holds.partition_point(|hold| hold.blocked_from() < window.end);
        let meets = self
            .holds
            .get(next)
            .map(|hold| Time::from_millis((hold.blocked_from() - window.length()).millis().saturating_add(1)));
        frees.chain(meets).min()
    }
}

fn booked_length(hold: &DeviceHold) -> Span {
    if hold.started { Span::ZERO } else { hold.window.length() }
}

/// The greatest total that is held at one instant. No window may be empty.
pub(super) fn peak(amounts: impl Iterator<Item = (Window, u64)>) -> u64 {
    let mut steps = SmallVec::<[(Time, i128); 8]>::new();
    for (window, amount) in amounts {
        steps.push((window.start, amount.into()));
        steps.push((window.end, -i128::from(amount)));
    }
    // At one instant, what ends comes before what begins.
    steps.sort_unstable();
    let totals = steps.iter().scan(0, |total, (_, step)| {
        *total += step;
        Some(*total)
    });
    u64::try_from(totals.fold(0, i128::max)).unwrap_or(u64::MAX)
}
