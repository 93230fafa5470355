//! The rules of `apply`: legal transitions, no overlap (G1), whole bookings (G2) and kept promises (G4).
//!
//! Every replica must reach the same verdict, so these read nothing but the ledger and the change.

use std::sync::Arc;

use crate::planted::{Fault, is_planted};
use crate::{
    Action, Allocation, AllocationRecord, Devices, Exception, Exit, Hold, Ledger, Node, NodeName, NodeSpec, Outcome,
    Phase, Placement, Promise, Refusal, Run, START_TOLERANCE, Span, Start, Step, Time, Verdict, Window, claim_rules,
};

const MAX_STEPS_AT_ONCE: usize = 256;
const STEPS_SKIPPED_AT_RESTORE: u32 = 1_000_000;
const EXCEPTIONS_KEPT: usize = 16;

pub(crate) fn whole(record: AllocationRecord) -> Result<Allocation, Refusal> {
    let id = record.id;
    Allocation::new(record).map_err(|cause| Refusal::NotWhole { id, cause })
}

pub(crate) fn transition(ledger: &Ledger, current: &Allocation, action: &Action) -> Result<Allocation, Refusal> {
    let now = ledger.header.time;
    let illegal = || Refusal::IllegalTransition { id: current.id, state: current.state(), action: action.verb() };
    let mut next = AllocationRecord { version: current.version + 1, ..AllocationRecord::clone(current) };
    match (action, &mut next.phase) {
        (Action::Book(placement), Phase::Queued) => return book(ledger, next, placement),
        (Action::Unbook, Phase::Booked(_)) => next.phase = Phase::Queued,
        (Action::Excuse(cause), Phase::Queued | Phase::Booked(_)) => {
            let promise = current.promise.ok_or_else(illegal)?;
            if matches!(promise, Promise::StartBy(_)) {
                (next.promise, next.phase) = (None, Phase::Queued);
            }
            next.exceptions.push(Exception { at: now, cause: *cause, promised: promise.start_by() });
            next.exceptions.drain(..next.exceptions.len().saturating_sub(EXCEPTIONS_KEPT));
        }
        (Action::Hold { reason }, Phase::Queued | Phase::Booked(_)) => next.held = Some(reason.clone()),
        (Action::LetGo, Phase::Queued | Phase::Booked(_)) if current.held.is_some() => next.held = None,
        (Action::Start, Phase::Booked(placement)) if current.held.is_none() => {
            check_start(ledger, current, placement)?;
            next.phase = Phase::Running(Run::starting(ledger.header.epoch, placement.clone(), now));
            next.attempt += 1;
        }
        (Action::Stop(outcome), Phase::Queued | Phase::Booked(_)) => {
            next.phase = Phase::Ended { at: now, outcome: outcome.clone(), run: None };
            (next.promise, next.held) = (None, None);
        }
        (Action::Stop(outcome), Phase::Running(run)) => next.phase = Phase::Releasing(run.clone(), outcome.clone()),
        // The one thing that can still change is whether it runs again.
        (Action::Stop(new), Phase::Releasing(run, old))
            if new.requeue != old.requeue || current.may_run_again(run, old) =>
        {
            *old = new.clone();
        }
        (Action::Release { node, ran, exit, usage }, Phase::Releasing(run, _)) => {
            let at = run.placement.share_index(node).filter(|&at| run.released[at].is_none()).ok_or_else(illegal)?;
            run.released[at] = Some(now);
            run.ran |= ran;
            run.usage = run.usage.with(*usage);
            run.exit = Exit::worst(run.exit.into_iter().chain(*exit));
            end_if_released(&mut next.phase, now);
        }
        (Action::Abandon, Phase::Releasing(run, _)) => {
            let is_silent =
                |node: &NodeName| ledger.fleet().node(node.as_str()).is_some_and(|node| node.condition.silent);
            for (share, released) in run.placement.shares.iter().zip(&mut run.released) {
                if released.is_none() && is_silent(&share.node) {
                    (*released, run.ran) = (Some(now), true);
                }
            }
            end_if_released(&mut next.phase, now);
        }
        (Action::Retry, Phase::Ended { outcome, run: Some(run), .. }) if current.may_run_again(run, outcome) => {
            // A failed launch leaves the promise standing, to be kept or excused.
            next.promise.take_if(|_| outcome.requeue);
            next.phase = Phase::Queued;
        }
        (Action::ForgetSteps, Phase::Running(run)) => {
            run.steps.clear();
            run.last_step = run.last_step.saturating_add(STEPS_SKIPPED_AT_RESTORE);
        }
        (Action::AddStep { tasks }, Phase::Running(run)) => {
            if run.steps.len() >= MAX_STEPS_AT_ONCE {
                return Err(Refusal::TooManySteps { id: current.id, most: MAX_STEPS_AT_ONCE });
            }
            run.last_step = run.last_step.checked_add(1).ok_or_else(illegal)?;
            run.steps.push(Step { number: run.last_step, tasks: tasks.clone(), cancelled: false });
        }
        (Action::CancelStep { number }, Phase::Running(run)) => {
            run.steps.iter_mut().find(|step| step.number == *number).ok_or_else(illegal)?.cancelled = true;
        }
        (Action::EndStep { number }, Phase::Running(run)) => {
            let at = run.steps.iter().position(|step| step.number == *number).ok_or_else(illegal)?;
            run.steps.remove(at);
        }
        _ => return Err(illegal()),
    }
    whole(next)
}

impl Allocation {
    /// Whether a run that ends so can be followed by another: by its user's wish, or since nothing is known to have run.
    pub fn may_run_again(&self, run: &Run, outcome: &Outcome) -> bool {
        !self.submission.is_fixed() && (outcome.requeue || outcome.verdict == Verdict::NodeFail && !run.ran)
    }
}

fn end_if_released(phase: &mut Phase, at: Time) {
    if let Phase::Releasing(run, outcome) = phase
        && run.unreleased().next().is_none()
    {
        *phase = Phase::Ended { at, outcome: outcome.clone(), run: Some(run.clone()) };
    }
}

pub(crate) fn revive(ledger: &Ledger, ended: &Allocation) -> Result<Allocation, Refusal> {
    let id = ended.id;
    if id >= ledger.header.next_id {
        return Err(Refusal::UnknownAllocation(id));
    }
    let present = ledger.allocation(id).map_or(ended, |live| live);
    if present.is_live() || ledger.allocation(id).is_some() || ended.submission.is_fixed() {
        return Err(Refusal::IllegalTransition { id, state: present.state(), action: "be queued again" });
    }
    whole(AllocationRecord {
        version: ended.version + 1,
        phase: Phase::Queued,
        promise: None,
        ..AllocationRecord::clone(ended)
    })
}

fn book(ledger: &Ledger, mut record: AllocationRecord, placement: &Arc<Placement>) -> Result<Allocation, Refusal> {
    let (id, window, now) = (record.id, placement.window, ledger.header.time);
    let as_asked = match record.request().start {
        Start::Earliest => window.start >= now,
        Start::NotBefore(time) => window.start >= time.max(now),
        Start::At(time) => window.start == time && now <= time + START_TOLERANCE,
    };
    match record.promise {
        Some(Promise::Fixed(fixed)) if fixed != window => return Err(Refusal::FixedWindowMoved { id, fixed }),
        Some(Promise::Fixed(_)) => {}
        _ if !as_asked => return Err(Refusal::WrongStart { id, start: window.start }),
        Some(Promise::StartBy(promised)) if window.start > promised => {
            return Err(Refusal::BrokenPromise { id, promised });
        }
        Some(Promise::StartBy(_)) => {}
        None => record.promise = Some(Promise::first(&record.submission, window)),
    }
    record.phase = Phase::Booked(placement.clone());
    let booked = whole(record)?;
    for share in &placement.shares {
        ledger.fleet().check_fit(share, &booked.request().resources)?;
        let (node, devices, timeline) = ledger.locate(share)?;
        timeline.holds_during(window, now).try_for_each(|hold| check_apart(node, &devices, hold))?;
        check_memory(node, &devices, timeline.free_during(window, now).memory_mib)?;
    }
    if let Some(nested) = &booked.request().resources.nested {
        crate::whole::check_on_fleet(placement, nested, ledger.fleet())
            .map_err(|cause| Refusal::NotWhole { id, cause })?;
    }
    claim_rules::check_free(ledger, &placement.claims, window, now)?;
    Ok(booked)
}

fn check_start(ledger: &Ledger, allocation: &Allocation, placement: &Placement) -> Result<(), Refusal> {
    let (id, window, now) = (allocation.id, placement.window, ledger.header.time);
    let late = now > window.start + START_TOLERANCE;
    // A late flexible job would lose part of its limit, so it must be booked afresh.
    if !window.contains(now) || late && !allocation.submission.is_fixed() {
        return Err(Refusal::OutsideWindow { id, window });
    }
    if late && allocation.exceptions.is_empty() {
        return Err(Refusal::BrokenPromise { id, promised: window.start });
    }
    ledger.check_handed_over(allocation)
}

impl Ledger {
    /// Checks that a booking's devices are in service, and that their nodes have confirmed every earlier release.
    pub fn check_handed_over(&self, allocation: &Allocation) -> Result<(), Refusal> {
        for share in allocation.placement().into_iter().flat_map(|placement| &placement.shares) {
            self.fleet().check_fit(share, &allocation.request().resources)?;
            let (node, devices, timeline) = self.locate(share)?;
            timeline.started().try_for_each(|hold| check_apart(node, &devices, hold))?;
            let in_use = timeline.started().map(|hold| hold.devices.memory_mib).sum();
            check_memory(node, &devices, node.spec.bookable_memory_mib().saturating_sub(in_use))?;
        }
        // Only what is in use reaches back to the first instant.
        let in_use = Window::starting(Time::MIN, Span::from_millis(1));
        allocation
            .placement()
            .map_or(Ok(()), |placement| claim_rules::check_free(self, &placement.claims, in_use, Time::MIN))
    }
}

pub(crate) fn check_apart(node: &Node, devices: &Devices, hold: &Hold) -> Result<(), Refusal> {
    let (name, holder) = (&node.spec.name, hold.holder);
    if let Some(slot) = devices.gpus.first_shared(&hold.devices.gpus).filter(|_| !is_planted(Fault::NoOverlapCheck)) {
        let gpu = node.spec.gpus[slot as usize].uuid.clone();
        return Err(Refusal::GpuAlreadyBooked { node: name.clone(), gpu, holder });
    }
    match devices.cores.first_shared(&hold.devices.cores) {
        Some(core) => Err(Refusal::CoreAlreadyBooked { node: name.clone(), core, holder }),
        None => Ok(()),
    }
}

fn check_memory(node: &Node, devices: &Devices, free_mib: u64) -> Result<(), Refusal> {
    if devices.memory_mib > free_mib {
        let (node, asked_mib) = (node.spec.name.clone(), devices.memory_mib);
        return Err(Refusal::MemoryOverbooked { node, asked_mib, free_mib });
    }
    Ok(())
}

/// A held GPU stays listed. Were it dropped, another node could claim it and book it again.
pub(crate) fn check_node(ledger: &Ledger, spec: &NodeSpec) -> Result<(), Refusal> {
    spec.validate().map_err(|cause| Refusal::BadNode { node: spec.name.clone(), cause })?;
    let (Some(known), Some(timeline)) =
        (ledger.fleet().node(spec.name.as_str()), ledger.calendar().timeline(&spec.name))
    else {
        return Ok(());
    };
    for hold in timeline.holds().iter().filter(|hold| !hold.fence) {
        let mut held = hold.devices.gpus.iter().map(|slot| &known.spec.gpus[slot as usize].uuid);
        if let Some(gpu) = held.find(|gpu| spec.gpu_slot(gpu).is_none()) {
            return Err(Refusal::GpuStillHeld { node: spec.name.clone(), gpu: gpu.clone(), holder: hold.holder });
        }
    }
    Ok(())
}

pub(crate) fn check_removal(ledger: &Ledger, node: &NodeName) -> Result<(), Refusal> {
    ledger.fleet().node(node.as_str()).ok_or_else(|| crate::Unfit::UnknownNode(node.clone()))?;
    match ledger.holders(node).next() {
        Some(holder) => Err(Refusal::NodeStillHeld { node: node.clone(), holder: holder.id }),
        None => Ok(()),
    }
}
