//! Works out which preemptible jobs must end early for a booking, and when.
//!
//! A job on the booking's devices ends at the booking's start. One that only competes for memory or for a cap on GPUs
//! ends no sooner than that runs short.

use super::shared_limit::{Candidate, SharedLimit, Victims, fewest_victims};
use crate::base::{AllocationId, GpuAmount, Time, UsageTimeline, Window};
use crate::calendar::{DeviceHold, Timeline};
use crate::error::ApplyError;
use crate::index::{GpuUse, KeptGpus};
use crate::model::placement::Placement;
use crate::model::request::Submission;
use crate::state::Ledger;

/// A node on which a preemptible job runs during a booking's window.
pub(super) struct ContestedNode<'a> {
    pub timeline: &'a Timeline,
    pub asked_mib: u64,
    /// The memory that the booking leaves to others.
    pub room_mib: u64,
}

impl Ledger {
    /// Whether a placement needs the devices or the memory of a preemptible job.
    pub fn preempts(&self, placement: &Placement) -> bool {
        self.job_in_the_way(placement, placement.window).is_some()
    }

    /// The jobs that must end early if `taker` holds `placement` during `window`. None of them can be spared.
    pub fn victims(&self, taker: &Submission, placement: &Placement, window: Window) -> Victims {
        let (on_devices, nodes) = self.preemptible_conflicts(placement, window);
        let memory = nodes.iter().filter_map(|node| self.exceeded_memory(node, window));
        fewest_victims(on_devices, memory.chain(self.exceeded_caps(taker, placement, window)).collect())
    }

    /// The jobs that the caps alone would end early, on whichever nodes a placement of this size were put.
    pub fn victims_of_caps(&self, taker: &Submission, placement: &Placement) -> Victims {
        fewest_victims(Victims::new(), self.exceeded_caps(taker, placement, placement.window).collect())
    }

    /// Whether a job's user and account stay within their caps if it runs until `end` and nobody is preempted.
    pub fn caps_allow_until(&self, job: &Submission, placement: &Placement, end: Time) -> bool {
        let (added, own) = (Window { start: placement.window.end, end }, placement.kept_gpus());
        self.gpu_caps(job).all(|(kept, max)| {
            own == GpuAmount::ZERO || own <= max && kept.as_booked().end_of_excess(added, max - own).is_none()
        })
    }

    /// G1 for a booking whose victims the entry has shortened: no preemptible job still has its devices or its memory.
    ///
    /// Caps are not checked. They are the policy's, and so the planner's to keep.
    pub(crate) fn check_victims_are_named(
        &self,
        id: AllocationId,
        placement: &Placement,
        window: Window,
    ) -> Result<(), ApplyError> {
        self.job_in_the_way(placement, window).map_or(Ok(()), |victim| Err(ApplyError::UnnamedVictim { id, victim }))
    }

    fn job_in_the_way(&self, placement: &Placement, window: Window) -> Option<AllocationId> {
        let (on_devices, nodes) = self.preemptible_conflicts(placement, window);
        let mut memory = nodes.iter().filter_map(|node| self.exceeded_memory(node, window));
        let for_memory = |limit| fewest_victims(Victims::new(), vec![limit]).into_keys().next();
        on_devices.into_keys().next().or_else(|| memory.find_map(for_memory))
    }

    /// The preemptible jobs on the placement's devices, and each of its nodes that runs any such job.
    pub(super) fn preemptible_conflicts(
        &self,
        placement: &Placement,
        window: Window,
    ) -> (Victims, Vec<ContestedNode<'_>>) {
        let is_preemptible = |hold: &&DeviceHold| hold.preemption_delay.is_some() && hold.window.overlaps(window);
        // Passing the window's start as the present keeps the calendar from counting on any preemption before then.
        let on_claims = self.calendar().conflicting_holds(self.fleet(), &placement.claims, window, window.start);
        let mut conflicts = Vec::from_iter(on_claims.into_iter().map(|(_, hold)| hold).filter(is_preemptible));
        let mut nodes = Vec::new();
        let runs_preemptible = |timeline: &Timeline| timeline.started().any(|hold| is_preemptible(&hold));
        let shares =
            placement.shares.iter().filter(|it| self.calendar().timeline(&it.node).is_some_and(runs_preemptible));
        for (node, devices, timeline) in shares.filter_map(|share| self.locate(share).ok()) {
            conflicts.extend(timeline.started().filter(is_preemptible).filter(|hold| hold.devices.overlaps(&devices)));
            let room_mib = node.spec.bookable_memory_mib().saturating_sub(devices.memory_mib);
            nodes.push(ContestedNode { timeline, asked_mib: devices.memory_mib, room_mib });
        }
        (conflicts.into_iter().map(|hold| (hold.holder, window.start)).collect(), nodes)
    }

    fn exceeded_memory(&self, node: &ContestedNode, window: Window) -> Option<SharedLimit> {
        let now = self.header.time;
        let holds = || node.timeline.holds_during_sparing(window, now, &|_| true);
        if node.asked_mib == 0 || holds().map(|hold| hold.devices.memory_mib).sum::<u64>() <= node.room_mib {
            return None;
        }
        let mut used = UsageTimeline::default();
        holds().for_each(|hold| used.add(hold.window, hold.devices.memory_mib));
        let candidate = |hold: &DeviceHold| {
            let earliest_end = now + hold.preemption_delay?;
            Some(Candidate { holder: hold.holder, window: hold.window, amount: hold.devices.memory_mib, earliest_end })
        };
        SharedLimit::if_exceeded(used, node.room_mib, window, holds().filter_map(candidate))
    }

    /// If the taker is already booked, that booking must end by the start of `window`.
    fn exceeded_caps(
        &self,
        taker: &Submission,
        placement: &Placement,
        window: Window,
    ) -> impl Iterator<Item = SharedLimit> {
        let (own, now) = (placement.kept_gpus(), self.header.time);
        let candidate = move |&GpuUse { holder, window, gpus, preemption_delay }: &GpuUse| {
            Some(Candidate { holder, window, amount: gpus.thousandths(), earliest_end: now + preemption_delay? })
        };
        self.gpu_caps(taker).filter(move |_| own > GpuAmount::ZERO).filter_map(move |(kept, max)| {
            let candidates = kept.preemptible_jobs().filter_map(candidate);
            SharedLimit::if_exceeded(kept.as_booked().0, (max - own).thousandths(), window, candidates)
        })
    }

    /// For each of its payers that has a cap on GPUs: what that payer keeps, and the most that it may.
    fn gpu_caps(&self, submission: &Submission) -> impl Iterator<Item = (&KeptGpus, GpuAmount)> {
        submission.payers().filter_map(|payer| {
            let cap = self.policy().sharing.entitlement(&payer).caps.gpus?;
            Some((&self.quota_usage(&payer).gpus, GpuAmount::most_under_cap(cap)))
        })
    }
}
