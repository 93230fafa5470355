//! Which preemptible jobs give way to a booking, and when: at its start for a device, and for memory or a cap on GPUs no
//! sooner than that runs short. A job whose window was cut gets it back if nothing is in the way.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use super::claims::check_claims_free;
use super::completeness::checked_allocation;
use super::exclusivity::{check_memory, check_no_overlap};
use crate::base::{AllocationId, Time, Window};
use crate::calendar::{DeviceHold, Timeline};
use crate::error::ApplyError;
use crate::model::allocation::{Allocation, AllocationRecord, Phase};
use crate::model::placement::{Placement, max_milli_gpus_under_cap};
use crate::model::request::Submission;
use crate::state::{Ledger, Scope};

/// The new end of each job's window.
pub type Victims = BTreeMap<AllocationId, Time>;

/// One holder's part of something that is counted.
#[derive(Clone, Copy)]
struct Consumer {
    holder: AllocationId,
    window: Window,
    amount: u64,
    /// The soonest that it could end, if it is preemptible.
    earliest_end: Option<Time>,
}

/// A node's memory, or a cap on GPUs, during a new window.
struct SharedLimit {
    /// Those in the window. If any is preemptible, the oldest come first.
    parts: Vec<Consumer>,
    /// What the newcomer leaves for them.
    room: u64,
    window: Window,
}

/// Chooses among parts, which come oldest first, the next to end while they hold so much too much.
type VictimChooser = fn(&[Consumer], u64) -> Option<usize>;

impl Ledger {
    /// Whether a placement on the cluster needs a preemptible job's devices or memory.
    pub fn preempts(&self, placement: &Placement) -> bool {
        let (on_devices, memory) = self.preemptible_conflicts(placement, placement.window);
        !on_devices.is_empty() || memory.iter().any(|limit| limit.needs_another_victim(&on_devices))
    }

    /// The jobs that must give way if `taker` has a placement on the cluster during `window`. None of them can be spared.
    pub fn victims(&self, taker: &Submission, placement: &Placement, window: Window) -> Victims {
        let (on_devices, mut limits) = self.preemptible_conflicts(placement, window);
        limits.extend(self.gpu_caps(taker, placement, window));
        fewest_victims(&on_devices, &limits)
    }

    /// Those that the caps alone would take, wherever a placement of this size lay.
    pub fn victims_of_caps(&self, taker: &Submission, placement: &Placement) -> Victims {
        fewest_victims(&Victims::new(), &Vec::from_iter(self.gpu_caps(taker, placement, placement.window)))
    }

    /// Those that give way to a booking whose entry names no victims, as format 1's do not.
    pub(super) fn implied_victims(&self, taker: &Submission, placement: &Placement, window: Window) -> Victims {
        let (mut victims, memory) = self.preemptible_conflicts(placement, window);
        for limit in memory.into_iter().chain(self.gpu_caps(taker, placement, window)) {
            limit.make_room(|parts, _| parts.len().checked_sub(1), &mut victims);
        }
        victims
    }

    /// The preemptible jobs on the placement's devices, and the memory of each node that has such a job at all.
    fn preemptible_conflicts(&self, placement: &Placement, window: Window) -> (Victims, Vec<SharedLimit>) {
        let yields = |hold: &&DeviceHold| hold.preemption_delay.is_some() && hold.window.overlaps(window);
        // Asked as of the window's start, nobody has yet given way.
        let in_groups = self.calendar().conflicting_holds(self.fleet(), &placement.claims, window, window.start);
        let (mut rivals, mut memory) = (Vec::from_iter(in_groups.into_iter().map(|(_, it)| it).filter(yields)), vec![]);
        let nodes = placement.shares.iter().filter_map(|share| self.locate(share).ok());
        for (node, devices, timeline) in nodes.filter(|(.., timeline)| timeline.started().any(|hold| yields(&hold))) {
            rivals.extend(timeline.started().filter(yields).filter(|hold| hold.devices.overlaps(&devices)));
            let room = node.spec.bookable_memory_mib().saturating_sub(devices.memory_mib);
            memory.push(SharedLimit::new(self.memory_consumers(timeline), room, window));
        }
        (rivals.into_iter().map(|hold| (hold.holder, window.start)).collect(), memory)
    }

    fn memory_consumers(&self, timeline: &Timeline) -> impl Iterator<Item = Consumer> {
        timeline.holds().iter().map(|hold| Consumer {
            holder: hold.holder,
            window: hold.window,
            amount: hold.devices.memory_mib,
            earliest_end: hold.preemption_delay.map(|notice| self.header.time + notice),
        })
    }

    /// The caps of the taker's user and account. A booking that it has already must end by `window`'s start.
    fn gpu_caps(&self, taker: &Submission, placement: &Placement, window: Window) -> impl Iterator<Item = SharedLimit> {
        let kept = placement.kept_milli_gpus();
        taker.payers().filter(move |_| kept > 0).filter_map(move |payer| {
            let most = self.policy().sharing.entitlement(&payer).caps.gpus?;
            let part = |&holder: &AllocationId| {
                let other = self.allocation(holder)?;
                let yields_by = other.preemption_delay().map(|notice| self.header.time + notice);
                Some(Consumer {
                    holder,
                    window: other.placement()?.window,
                    amount: other.charged_milli_gpus(),
                    earliest_end: yields_by,
                })
            };
            let room = max_milli_gpus_under_cap(most).saturating_sub(kept);
            Some(SharedLimit::new(self.quota_usage(&payer).with_gpus.iter().filter_map(part), room, window))
        })
    }

    /// Checks that a job could keep its devices until `end`, and nobody would have to give way for that.
    pub fn check_free_until(&self, placement: &Placement, end: Time) -> Result<(), ApplyError> {
        let (extra, now) = (Window { start: placement.window.end, end }, self.header.time);
        for share in &placement.shares {
            let (node, devices, timeline) = self.locate(share)?;
            timeline
                .holds_during_sparing(extra, now, &|_| true)
                .try_for_each(|it| check_no_overlap(node, &devices, it))?;
            check_memory(node, &devices, timeline.free_during_sparing(extra, now, &|_| true).memory_mib)?;
        }
        check_claims_free(&Scope::Cluster(self), &placement.claims, extra, now)
    }

    /// Whether the job's user and account stay within their caps if it runs until `end`, and nobody gives way.
    pub fn caps_allow_until(&self, job: &Submission, placement: &Placement, end: Time) -> bool {
        let is_passed =
            |cap: SharedLimit| cap.start_times().any(|time| total(&cap.consumers_at(time, &Victims::new())) > cap.room);
        let allows_it = |payer| {
            self.policy().sharing.entitlement(&payer).caps.gpus.is_none_or(|most| placement.kept_gpus() <= most)
        };
        job.payers().all(allows_it)
            && !self.gpu_caps(job, placement, Window { start: placement.window.end, end }).any(is_passed)
    }
}

/// A preemptible job's window ends sooner only with its notice, and later only on devices that are free.
pub(super) fn move_end(ledger: &Ledger, mut job: AllocationRecord, end: Time) -> Result<Allocation, ApplyError> {
    let (now, gone_by, is_running) =
        (ledger.header.time, job.earliest_preempted_end(ledger.header.time), job.outcome().is_none());
    let illegal = ApplyError::IllegalTransition { id: job.id, state: job.state(), action: "end at that time" };
    let (Phase::Running(run) | Phase::Releasing(run, _)) = &mut job.phase else { return Err(illegal) };
    let (is_later, deadline) = (end > run.placement.window.end, run.placement.work_end());
    if gone_by.is_none_or(|gone_by| end < gone_by) || is_later && (!is_running || deadline <= now) {
        return Err(illegal);
    }
    if is_later {
        ledger.check_free_until(&run.placement, end)?;
        let pending = run.earlier_deadline.filter(|&earlier| now < earlier + run.placement.margin);
        run.earlier_deadline = Some(pending.map_or(deadline, |earlier| earlier.min(deadline)));
    }
    Arc::make_mut(&mut run.placement).window.end = end;
    checked_allocation(job)
}

fn fewest_victims(on_devices: &Victims, limits: &[SharedLimit]) -> Victims {
    let mut victims = on_devices.clone();
    limits.iter().for_each(|limit| limit.make_room(choose_smallest_sufficient, &mut victims));
    // One that was chosen later, or for another limit, may have made room enough.
    for (id, end) in victims.clone().into_iter().filter(|(id, _)| !on_devices.contains_key(id)) {
        victims.remove(&id);
        let mut own = limits.iter().filter(|limit| limit.parts.iter().any(|part| part.holder == id));
        if own.any(|limit| limit.needs_another_victim(&victims)) {
            victims.insert(id, end);
        }
    }
    victims
}

/// The smallest that is enough, or else the largest. Among equals it is the newest, which loses the least work.
fn choose_smallest_sufficient(parts: &[Consumer], excess: u64) -> Option<usize> {
    (0..parts.len()).max_by_key(|&at| (parts[at].amount.min(excess), Reverse(parts[at].amount)))
}

fn total(parts: &[Consumer]) -> u64 {
    parts.iter().fold(0, |sum, part| sum.saturating_add(part.amount))
}

impl SharedLimit {
    fn new(parts: impl Iterator<Item = Consumer>, room: u64, window: Window) -> Self {
        let mut parts = Vec::from_iter(parts.filter(|part| part.amount > 0 && part.window.overlaps(window)));
        if parts.iter().any(|part| part.earliest_end.is_some()) {
            parts.sort_by_key(|part| (part.window.start, part.holder));
        }
        Self { parts, room, window }
    }

    /// The instants at which the parts come to more than before.
    fn start_times(&self) -> impl Iterator<Item = Time> + use<> {
        let mut rises = Vec::from_iter(self.parts.iter().map(|part| part.window.start.max(self.window.start)));
        rises.dedup();
        rises.into_iter()
    }

    fn consumers_at(&self, time: Time, victims: &Victims) -> Vec<Consumer> {
        let is_present =
            |part: &Consumer| part.window.contains(time) && victims.get(&part.holder).is_none_or(|&end| time < end);
        self.parts.iter().copied().filter(is_present).collect()
    }

    /// Whether it takes another victim.
    fn needs_another_victim(&self, victims: &Victims) -> bool {
        self.start_times().any(|time| {
            let present = self.consumers_at(time, victims);
            total(&present) > self.room && present.iter().any(|part| part.earliest_end.is_some_and(|by| by <= time))
        })
    }

    /// Ends preemptible parts at each instant at which together they are more than the room.
    fn make_room(&self, choose: VictimChooser, victims: &mut Victims) {
        if self.parts.iter().all(|part| part.earliest_end.is_none()) {
            return;
        }
        for time in self.start_times() {
            let mut present = self.consumers_at(time, victims);
            let mut excess = total(&present).saturating_sub(self.room);
            present.retain(|part| part.earliest_end.is_some_and(|by| by <= time));
            while let Some(at) = choose(&present, excess).filter(|_| excess > 0) {
                let part = present.remove(at);
                excess = excess.saturating_sub(part.amount);
                victims.insert(part.holder, time);
            }
        }
    }
}
