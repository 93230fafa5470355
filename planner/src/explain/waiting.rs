//! Why an allocation has not started. It repeats the scheduler's own checks, and names the first that fails.

use std::collections::BTreeSet;

use berth_ledger::{
    AllocationId, AllocationRecord, ArrayProgress, Dependency, Explanation, Kind, Obstacle, Payer, Placement,
    Readiness, Span, Start, Time, WaitFacts, Window,
};

use super::running::with_nodes;
use crate::placement::{Placer, PlanContext, blocking_allocations, blocking_cap};
use crate::share::{
    Access, Denied, GpuCaps, LimitViolation, booking_count_violation, booking_violation, denied_access,
};
use crate::wording::{MAX_NAMED, UnmeetableDependency, counted, describe_target, display_id, joined, name_allocations};

const IN_LINE: &str = "waits its turn to be booked, or for room to start at once: ";
const UNDER_A_CAP: &str = "waits for room under a cap: ";
const NO_RESERVATION: &str = "waits for its reservation";

pub(super) fn explain_array(
    context: PlanContext,
    array: &AllocationRecord,
    progress: &ArrayProgress,
    explain_next: impl FnOnce() -> Option<Explanation>,
) -> Option<Explanation> {
    let (waiting, live) = (progress.waiting.len(), context.ledger.live_task_count(array.id));
    let blocked_by = context.ledger.tasks_of(array.id).take(MAX_NAMED).map(|(_, task)| task).collect();
    if waiting == 0 {
        let reason = format!("waits for its last {} to end", counted(live, "task"));
        return Some(Explanation { blocked_by, ..Obstacle::Tasks.because(reason) });
    }
    if let Some(max) = array.request().options.throttle().filter(|&max| live >= max) {
        let reason = format!("{waiting} more to come: its throttle allows {max} at once");
        return Some(Explanation { blocked_by, ..Obstacle::Throttle.because(reason) });
    }
    let next = explain_next()?;
    let verb = if next.obstacle == Some(Obstacle::Access) { "is " } else { "" };
    Some(Explanation { reason: format!("{waiting} more to come: the next {verb}{}", next.reason), ..next })
}

/// `None` if nothing keeps it from being placed. [`explain_unplaced`] then searches.
pub(super) fn explain_queued(context: PlanContext, allocation: &AllocationRecord) -> Option<Explanation> {
    let (ledger, submission) = (context.ledger, &*allocation.submission);
    let options = &submission.request.options;
    match ledger.readiness(allocation, ledger.next_task(allocation)) {
        Readiness::Met(_) => {}
        Readiness::Never(dependency) => {
            return Some(Obstacle::Dependency.because(UnmeetableDependency(dependency).to_string()));
        }
        Readiness::Waiting(waits) => return Some(explain_dependencies(&waits, options.dependencies.any)),
    }
    if let Some(task) = options.task.filter(|_| ledger.is_throttled(allocation)) {
        return Some(Obstacle::Throttle.because(format!("waits for room under the throttle of array {}", task.array)));
    }
    let could_be_booked = Access::of(ledger, submission).denied.is_none() && !options.preemptible;
    booking_count_violation(ledger, submission).filter(|_| could_be_booked).map(|bound| limited_by(IN_LINE, &bound))
}

fn explain_dependencies(waits: &[(Dependency, AllocationId)], any_will_do: bool) -> Explanation {
    let named = || waits.iter().take(MAX_NAMED);
    let phrases = named().map(|&(dependency, id)| describe_wait(dependency, id));
    let reason = format!("waits for {}", joined(phrases, if any_will_do { ", or " } else { ", and " }));
    let blocked_by = BTreeSet::from_iter(named().map(|&(_, id)| id));
    Explanation { blocked_by: blocked_by.into_iter().collect(), ..Obstacle::Dependency.because(reason) }
}

fn describe_wait(dependency: Dependency, id: AllocationId) -> String {
    match dependency {
        Dependency::After(target, _) => format!("{} to start", describe_target(target)),
        Dependency::AfterOk(target) => format!("{} to succeed", describe_target(target)),
        Dependency::AfterNotOk(target) => format!("{} to fail", describe_target(target)),
        Dependency::AfterAny(target) => format!("{} to end", describe_target(target)),
        Dependency::AfterCorr(_) => format!("its counterpart in allocation {id} to succeed"),
        Dependency::Singleton => format!("allocation {id}, which has its name, to end"),
    }
}

/// For a queued request whose dependencies are met.
pub(super) fn explain_unplaced(context: PlanContext, allocation: &AllocationRecord) -> Explanation {
    let access = Access::of(context.ledger, &allocation.submission);
    let Ok(placer) = Placer::new(context, allocation) else { return Obstacle::Reservation.because(NO_RESERVATION) };
    let search = match placer.search() {
        Ok(search) => search,
        Err(error) => {
            return Obstacle::Hardware.because(format!("waits for hardware that the fleet no longer has: {error}"));
        }
    };
    if let Some(placement) = placer.earliest(&search, Time::MAX, &|_| true) {
        return match booking_violation(context.ledger, allocation, &placement, placer.first_start(), context.now) {
            Some(violation) => limited_by(IN_LINE, &violation),
            None => Obstacle::Queue.because("waits its turn in the queue"),
        };
    }
    if search.earliest(Time::MAX, &|node| access.allows(&node.spec)).is_none() {
        return match access.denied.filter(|_| search.earliest(Time::MAX, &|_| true).is_some()) {
            Some(denied) => without_access(allocation, denied),
            None => Obstacle::Hardware.because("waits for nodes or GPUs that are out of service, or not yet released"),
        };
    }
    let options = &allocation.request().options;
    if let Some(cap) = blocking_cap(context, allocation, Time::MAX) {
        let exceeds_it_alone = placer.smallest_placement_over_caps(&search).is_some();
        limited_by(if exceeds_it_alone { "waits for a higher cap: " } else { UNDER_A_CAP }, &cap)
    } else if options.preemptible && placer.first_start() > context.now {
        explain_first_start(allocation, &placer)
    } else if options.preemptible {
        Obstacle::Gap.because("waits for a gap: it is preemptible, so it is promised nothing")
    } else if options.deadline.is_some() {
        Obstacle::Deadline.because("waits for room before its deadline")
    } else if options.within.is_some() {
        Obstacle::Reservation.because("waits for room before its reservation's end")
    } else {
        Obstacle::Resources.because("waits for room")
    }
}

/// For a request that allows no start yet.
fn explain_first_start(allocation: &AllocationRecord, placer: &Placer) -> Explanation {
    match (allocation.request().start, allocation.request().options.within) {
        (Start::At(time) | Start::NotBefore(time), _) if time == placer.first_start() => {
            Obstacle::BeginTime.because("waits for the start time that it asked for")
        }
        (_, Some(reservation)) if !placer.waits_out_a_delay() => waits_for_start_of(reservation),
        _ => Obstacle::Dependency.because("waits out the delay that its dependency asks for"),
    }
}

fn waits_for_start_of(reservation: AllocationId) -> Explanation {
    Obstacle::Reservation.because(format!("waits for reservation {reservation} to start"))
}

pub(super) fn explain_booked(context: PlanContext, booked: &AllocationRecord, placement: &Placement) -> Explanation {
    let Ok(placer) = Placer::new(context, booked) else { return Obstacle::Reservation.because(NO_RESERVATION) };
    let (ledger, start, request) = (context.ledger, placement.window.start, booked.request());
    let is_future = start > context.now;
    let just_before = Window { start: start - Span::from_millis(1), end: start };
    let blocked_by = blocking_allocations(placer.context(), placement, just_before, booked.id);
    let blockers = name_allocations(&Vec::from_iter(blocked_by.iter().map(|&id| display_id(ledger, id))));
    let mut shares = placement.shares.iter().filter(|_| booked.submission.kind != Kind::Maintenance);
    let unfit = shares
        .find_map(|share| Some((placer.context().fleet.check_fit(share, &request.resources).err()?, &share.node)));
    let has_not_started =
        |&id: &AllocationId| ledger.allocation(id).is_some_and(|reservation| reservation.run().is_none());

    let explanation = if let Some(denied) = denied_access(ledger, booked, placement) {
        without_access(booked, denied)
    } else if let Some((unfit, node)) = unfit {
        with_nodes(Obstacle::Hardware.because(format!("waits for its hardware: {unfit}")), vec![node.clone()])
    } else if is_future && start == placer.first_start() {
        explain_first_start(booked, &placer)
    } else if is_future && let Some(cap) = GpuCaps::of(ledger, booked, context.now).violation(just_before, placement) {
        let lead = if blocked_by.is_empty() { UNDER_A_CAP.to_owned() } else { format!("waits for {blockers}; ") };
        limited_by(&lead, &cap)
    } else if !blocked_by.is_empty() {
        Obstacle::Resources.because(format!("waits for {blockers}"))
    } else if let Some(reservation) = request.options.within.filter(has_not_started) {
        waits_for_start_of(reservation)
    } else if is_future {
        Obstacle::Resources.because("waits for its window")
    } else {
        Obstacle::Nodes.because("waits to hear from its nodes")
    };
    Explanation { blocked_by, ..explanation }
}

/// `lead` is the text that comes before the violation's own words.
fn limited_by(lead: &str, violation: &LimitViolation) -> Explanation {
    let (payer, key, max) = violation.rule();
    let obstacle = match payer.filter(|_| key.starts_with("caps.")) {
        Some(Payer::User(_)) => Obstacle::UserCap,
        Some(Payer::Account(_)) => Obstacle::AccountCap,
        None => Obstacle::Bound,
    };
    let facts = WaitFacts { payer: payer.cloned(), rule: Some((key, max)), ..WaitFacts::default() };
    Explanation { facts, ..obstacle.because(format!("{lead}{violation}")) }
}

fn without_access(allocation: &AllocationRecord, denied: Denied) -> Explanation {
    let reason = format!("held back: {} may no longer use {denied}", allocation.submission.user);
    let facts = match denied {
        Denied::Account(name) => WaitFacts { payer: Some(Payer::Account(name)), ..WaitFacts::default() },
        Denied::Partitions(names) => WaitFacts { partitions: Vec::from_iter(names), ..WaitFacts::default() },
        Denied::Reservation(_) => WaitFacts::default(),
    };
    Explanation { facts, ..Obstacle::Access.because(reason) }
}
