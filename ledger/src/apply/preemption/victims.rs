//! Works out which preemptible jobs must end early for a booking, and when.
//!
//! A job on the booking's devices ends at the booking's start. One that only competes for memory or for a cap on GPUs
//! ends no sooner than that runs short.

use super::shared_limit::{Consumer, SharedLimit, Victims, fewest_victims};
use crate::base::{AllocationId, Time, Window};
use crate::calendar::{DeviceHold, Timeline};
use crate::model::placement::{Placement, max_milli_gpus_under_cap};
use crate::model::request::Submission;
use crate::state::Ledger;

impl Ledger {
    /// Whether a placement needs the devices or the memory of a preemptible job.
    pub fn preempts(&self, placement: &Placement) -> bool {
        let (on_devices, memory) = self.preemptible_conflicts(placement, placement.window);
        !on_devices.is_empty() || memory.iter().any(|limit| limit.needs_another_victim(&on_devices))
    }

    /// The jobs that must end early if `taker` holds `placement` during `window`. None of them can be spared.
    pub fn victims(&self, taker: &Submission, placement: &Placement, window: Window) -> Victims {
        let (on_devices, mut limits) = self.preemptible_conflicts(placement, window);
        limits.extend(self.gpu_caps(taker, placement, window));
        fewest_victims(&on_devices, &limits)
    }

    /// The jobs that the caps alone would end early, on whichever nodes a placement of this size were put.
    pub fn victims_of_caps(&self, taker: &Submission, placement: &Placement) -> Victims {
        fewest_victims(&Victims::new(), &Vec::from_iter(self.gpu_caps(taker, placement, placement.window)))
    }

    /// The victims of a booking whose entry names none, as in log format 1. The rule of that format is newest first.
    pub(crate) fn implied_victims(&self, taker: &Submission, placement: &Placement, window: Window) -> Victims {
        let (mut victims, memory) = self.preemptible_conflicts(placement, window);
        for limit in memory.into_iter().chain(self.gpu_caps(taker, placement, window)) {
            limit.make_room(|oldest_first, _| oldest_first.len().checked_sub(1), &mut victims);
        }
        victims
    }

    /// The preemptible jobs on the placement's devices, and the memory limit of each of its nodes that runs such a job.
    fn preemptible_conflicts(&self, placement: &Placement, window: Window) -> (Victims, Vec<SharedLimit>) {
        let is_preemptible = |hold: &&DeviceHold| hold.preemption_delay.is_some() && hold.window.overlaps(window);
        // Passing the window's start as the present keeps the calendar from counting on any preemption before then.
        let on_claims = self.calendar().conflicting_holds(self.fleet(), &placement.claims, window, window.start);
        let mut conflicts = Vec::from_iter(on_claims.into_iter().map(|(_, hold)| hold).filter(is_preemptible));
        let mut memory_limits = Vec::new();
        for (node, devices, timeline) in placement.shares.iter().filter_map(|share| self.locate(share).ok()) {
            let mut preemptible = timeline.started().filter(is_preemptible).peekable();
            if preemptible.peek().is_none() {
                continue;
            }
            conflicts.extend(preemptible.filter(|hold| hold.devices.overlaps(&devices)));
            let room = node.spec.bookable_memory_mib().saturating_sub(devices.memory_mib);
            memory_limits.push(SharedLimit::new(self.memory_consumers(timeline), room, window));
        }
        (conflicts.into_iter().map(|hold| (hold.holder, window.start)).collect(), memory_limits)
    }

    fn memory_consumers(&self, timeline: &Timeline) -> impl Iterator<Item = Consumer> {
        timeline.holds().iter().map(|hold| Consumer {
            holder: hold.holder,
            window: hold.window,
            amount: hold.devices.memory_mib,
            earliest_end: hold.preemption_delay.map(|delay| self.header.time + delay),
        })
    }

    /// The GPU caps of the taker's user and account. If the taker is already booked, that booking must end by the start
    /// of `window`.
    fn gpu_caps(&self, taker: &Submission, placement: &Placement, window: Window) -> impl Iterator<Item = SharedLimit> {
        let kept = placement.kept_milli_gpus();
        taker.payers().filter(move |_| kept > 0).filter_map(move |payer| {
            let cap = self.policy().sharing.entitlement(&payer).caps.gpus?;
            let consumer = |&holder: &AllocationId| {
                let other = self.allocation(holder)?;
                let earliest_end = other.preemption_delay().map(|delay| self.header.time + delay);
                Some(Consumer {
                    holder,
                    window: other.placement()?.window,
                    amount: other.charged_milli_gpus(),
                    earliest_end,
                })
            };
            let room = max_milli_gpus_under_cap(cap).saturating_sub(kept);
            Some(SharedLimit::new(self.quota_usage(&payer).with_gpus.iter().filter_map(consumer), room, window))
        })
    }

    /// Whether a job's user and account stay within their caps if it runs until `end` and nobody is preempted.
    pub fn caps_allow_until(&self, job: &Submission, placement: &Placement, end: Time) -> bool {
        let fits_alone = |payer| {
            let cap = self.policy().sharing.entitlement(&payer).caps.gpus;
            cap.is_none_or(|cap| placement.kept_gpus() <= cap)
        };
        let added = Window { start: placement.window.end, end };
        job.payers().all(fits_alone) && !self.gpu_caps(job, placement, added).any(|cap| cap.is_exceeded())
    }
}
