//! What an allocation waits for, or why it ended.

pub mod preview;

use std::collections::BTreeSet;

use berth_ledger::{
    AllocationId, AllocationRecord, ArrayProgress, Dependency, DependencyTarget, DeviceHold, Devices, Explanation,
    Ledger, NodeName, Obstacle, Payer, Phase, Placement, Readiness, Span, Start, Time, WaitFacts, Window,
};

use crate::placement::counted;
use crate::placement::placer::Placer;
use crate::share::access::{Access, Denied, denied_access};
use crate::share::gpu_caps::GpuCaps;
use crate::share::limits::{booking_count_violation, booking_violation};
use crate::{LimitViolation, PlanContext};

const MAX_NAMED: usize = 16;

pub fn explain(site: PlanContext, allocation: &AllocationRecord) -> Explanation {
    match (&allocation.held, &allocation.phase, &allocation.progress) {
        (Some(held), ..) if held.by_operator => {
            Obstacle::Held.because(format!("held: {}; only an operator can let it go", held.reason))
        }
        (Some(held), ..) => {
            let id = display_id(site.ledger, allocation.id);
            Obstacle::Held.because(format!("held: {}; `berth release {id}` lets it go", held.reason))
        }
        (_, Phase::Booked(placement), _) => explain_booked(site, allocation, placement),
        (_, Phase::Queued, Some(progress)) => explain_array(site, allocation, progress),
        (_, Phase::Queued, None) => explain_queued(site, allocation),
        (_, Phase::Running(_), _) if let Some(lost) = crate::scheduler::lost_hardware(site.fleet, allocation) => {
            lost.into()
        }
        (_, Phase::Running(_), _) if let Some(silent) = explain_silent_nodes(site.ledger, allocation) => silent,
        (_, Phase::Running(_), _) if allocation.work_lost => {
            "the restored backup is older than it, so it is known from its nodes alone".to_owned().into()
        }
        (_, Phase::Running(_), _) if allocation.request().options.preemptible && allocation.is_cut_short() => {
            "it gives way at its end, and is then queued again".to_owned().into()
        }
        (_, Phase::Running(_), _) => Explanation::default(),
        (_, Phase::Releasing(run, _), _) => {
            let nodes = Vec::from_iter(run.unreleased_shares().take(MAX_NAMED).map(|share| share.node.clone()));
            on_nodes(Obstacle::Nodes.because(format!("waits for {} to confirm the release", nodes.join(", "))), nodes)
        }
        (_, Phase::Ended { outcome, .. }, _) => outcome.reason.clone().into(),
    }
}

fn on_nodes(explanation: Explanation, nodes: Vec<NodeName>) -> Explanation {
    Explanation { facts: WaitFacts { nodes, ..WaitFacts::default() }, ..explanation }
}

/// `lead` is what comes before the restraint's own words.
fn limited_by(lead: &str, restraint: &LimitViolation) -> Explanation {
    let (payer, key, most) = restraint.rule();
    let obstacle = match payer.filter(|_| key.starts_with("caps.")) {
        Some(Payer::User(_)) => Obstacle::UserCap,
        Some(Payer::Account(_)) => Obstacle::AccountCap,
        None => Obstacle::Bound,
    };
    let facts = WaitFacts { payer: payer.cloned(), rule: Some((key, most)), ..WaitFacts::default() };
    Explanation { facts, ..obstacle.because(format!("{lead}{restraint}")) }
}

fn without_access(allocation: &AllocationRecord, closed: Denied) -> Explanation {
    let reason = format!("held back: {} may no longer use {closed}", allocation.submission.user);
    let facts = match closed {
        Denied::Account(name) => WaitFacts { payer: Some(Payer::Account(name)), ..WaitFacts::default() },
        Denied::Partitions(names) => WaitFacts { partitions: Vec::from_iter(names), ..WaitFacts::default() },
        Denied::Reservation(_) => WaitFacts::default(),
    };
    Explanation { facts, ..Obstacle::Access.because(reason) }
}

/// The cap that forbids the earliest placement, by `latest`, that it would have without caps.
pub(crate) fn blocking_cap(site: PlanContext, allocation: &AllocationRecord, latest: Time) -> Option<LimitViolation> {
    let caps = Some(GpuCaps::of(site.ledger, allocation, site.now)).filter(|caps| caps.most().is_some())?;
    let placer = Placer::new(site, allocation).ok()?.ignoring_caps();
    let free = placer.earliest(&placer.search().ok()?, latest, &|_| true)?;
    caps.violation(free.window, &free)
}

fn explain_silent_nodes(ledger: &Ledger, running: &AllocationRecord) -> Option<Explanation> {
    let shares = running.held_shares().filter(|_| running.submission.kind != berth_ledger::Kind::Maintenance);
    let nodes = shares.filter_map(|share| ledger.fleet().node(share.node.as_str()));
    let silent = nodes.filter(|node| node.condition.silent).take(MAX_NAMED);
    let silent = Vec::from_iter(silent.map(|node| node.spec.name.clone()));
    let (first, id) = (silent.first()?, display_id(ledger, running.id));
    let (nodes, are) = if silent.len() == 1 { ("node", "is") } else { ("nodes", "are") };
    let owners = if running.submission.is_fixed() || running.work_lost { "cancel" } else { "requeue" };
    let reason = format!(
        "waits for its {nodes} {}, which {are} silent; `berth {owners} {id}` or `berth node dead {first}` gives it up",
        silent.join(", ")
    );
    Some(on_nodes(Obstacle::Hardware.because(reason), silent))
}

fn explain_array(site: PlanContext, array: &AllocationRecord, progress: &ArrayProgress) -> Explanation {
    let (ledger, waiting) = (site.ledger, progress.waiting.len());
    let (live, tasks) = (ledger.live_task_count(array.id), ledger.tasks_of(array.id));
    let blocked_by = tasks.take(MAX_NAMED).map(|(_, task)| task).collect();
    match array.request().options.throttle() {
        _ if waiting == 0 => Explanation {
            blocked_by,
            ..Obstacle::Tasks.because(format!("waits for its last {} to end", counted(live, "task")))
        },
        Some(most) if live >= most => {
            let reason = format!("{waiting} more to come: its throttle allows {most} at once");
            Explanation { blocked_by, ..Obstacle::Throttle.because(reason) }
        }
        _ => {
            let next = explain_queued(site, array);
            let is = if next.obstacle == Some(Obstacle::Access) { "is " } else { "" };
            Explanation { reason: format!("{waiting} more to come: the next {is}{}", next.reason), ..next }
        }
    }
}

fn explain_queued(site: PlanContext, allocation: &AllocationRecord) -> Explanation {
    let (ledger, submission) = (site.ledger, &*allocation.submission);
    match ledger.readiness(allocation, ledger.next_task(allocation)) {
        Readiness::Met(_) => {}
        Readiness::Never(dependency) => return Obstacle::Dependency.because(describe_unmeetable(dependency)),
        Readiness::Waiting(waits) => {
            let named = waits.iter().take(MAX_NAMED).map(|&(dependency, id)| describe_wait(dependency, id));
            let joint = if submission.request.options.dependencies.any { ", or " } else { ", and " };
            let blocked_by: BTreeSet<_> = waits.iter().take(MAX_NAMED).map(|&(_, id)| id).collect();
            let reason = format!("waits for {}", Vec::from_iter(named).join(joint));
            return Explanation {
                blocked_by: blocked_by.into_iter().collect(),
                ..Obstacle::Dependency.because(reason)
            };
        }
    }
    if let Some(task) = submission.request.options.task.filter(|_| ledger.is_throttled(allocation)) {
        return Obstacle::Throttle.because(format!("waits for room under the throttle of array {}", task.array));
    }
    let access = Access::of(ledger, submission);
    let is_in_line = access.denied.is_none() && !submission.request.options.preemptible;
    match booking_count_violation(ledger, submission).filter(|_| is_in_line) {
        Some(bound) => limited_by(IN_LINE, &bound),
        None => explain_unplaced(site, allocation, access),
    }
}

const IN_LINE: &str = "waits its turn to be booked, or for room to start at once: ";

/// Makes the scheduler's own search, and names the first check that it fails.
fn explain_unplaced(site: PlanContext, allocation: &AllocationRecord, access: Access) -> Explanation {
    let terms = &allocation.request().options;
    let Ok(placer) = Placer::new(site, allocation) else { return Obstacle::Reservation.because(NO_RESERVATION) };
    let search = match placer.search() {
        Ok(search) => search,
        Err(never) => {
            return Obstacle::Hardware.because(format!("waits for hardware that the fleet no longer has: {never}"));
        }
    };
    if let Some(allowed) = placer.earliest(&search, Time::MAX, &|_| true) {
        return match booking_violation(site.ledger, allocation, &allowed, *placer.starts().start(), site.now) {
            Some(restraint) => limited_by(IN_LINE, &restraint),
            None => Obstacle::Queue.because("waits its turn in the queue"),
        };
    }
    if search.earliest(Time::MAX, &|node| access.allows(&node.spec)).is_none() {
        return match access.denied.filter(|_| search.earliest(Time::MAX, &|_| true).is_some()) {
            Some(closed) => without_access(allocation, closed),
            None => Obstacle::Hardware.because("waits for nodes or GPUs that are out of service, or not yet released"),
        };
    }
    match (blocking_cap(site, allocation, Time::MAX), terms.within) {
        (Some(cap), _) if placer.smallest_placement_over_caps(&search).is_some() => {
            limited_by("waits for a higher cap: ", &cap)
        }
        (Some(cap), _) => limited_by(UNDER_A_CAP, &cap),
        _ if terms.preemptible && *placer.starts().start() > site.now => explain_first_start(allocation, &placer),
        _ if terms.preemptible => {
            Obstacle::Gap.because("waits for a gap: it is preemptible, so it is promised nothing")
        }
        (_, Some(_)) if terms.deadline.is_none() => {
            Obstacle::Reservation.because("waits for room before its reservation's end")
        }
        _ if terms.deadline.is_some() => Obstacle::Deadline.because("waits for room before its deadline"),
        _ => Obstacle::Resources.because("waits for room"),
    }
}

const NO_RESERVATION: &str = "waits for its reservation";
const UNDER_A_CAP: &str = "waits for room under a cap: ";

/// For one whose terms allow no start yet.
fn explain_first_start(allocation: &AllocationRecord, placer: &Placer) -> Explanation {
    let (request, first) = (allocation.request(), *placer.starts().start());
    match (request.start, request.options.within) {
        (Start::At(time) | Start::NotBefore(time), _) if time == first => {
            Obstacle::BeginTime.because("waits for the start time that it asked for")
        }
        (_, Some(reservation)) if !placer.waits_out_a_delay() => {
            Obstacle::Reservation.because(format!("waits for reservation {reservation} to start"))
        }
        _ => Obstacle::Dependency.because("waits out the delay that its dependency asks for"),
    }
}

fn describe_target(DependencyTarget { id, index }: DependencyTarget) -> String {
    index.map_or(format!("allocation {id}"), |index| format!("task {id}_{index}"))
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

pub(crate) fn describe_unmeetable(dependency: Dependency) -> String {
    let what = match (dependency, dependency.target()) {
        (Dependency::AfterNotOk(target), _) => format!("{} succeeded", describe_target(target)),
        (Dependency::AfterCorr(target), _) => format!("its counterpart in allocation {} did not succeed", target.id),
        (_, target) => format!("{} did not succeed", target.map_or("another".to_owned(), describe_target)),
    };
    format!("its dependency can never be met: {what}")
}

fn explain_booked(site: PlanContext, allocation: &AllocationRecord, placement: &Placement) -> Explanation {
    let Ok(placer) = Placer::new(site, allocation) else { return Obstacle::Reservation.because(NO_RESERVATION) };
    let (inner, start, request) = (placer.context(), placement.window.start, allocation.request());
    let just_before = Window { start: start - Span::from_millis(1), end: start };
    let blocked_by = blocking_allocations(inner, placement, just_before, allocation.id);
    let is_work = allocation.submission.kind != berth_ledger::Kind::Maintenance;
    let mut shares = placement.shares.iter().filter(|_| is_work);
    let unfit = shares.find_map(|share| Some((inner.fleet.check_fit(share, &request.resources).err()?, &share.node)));
    let cap = GpuCaps::of(site.ledger, allocation, site.now).violation(just_before, placement);
    let named = name_allocations(&Vec::from_iter(blocked_by.iter().map(|&id| display_id(site.ledger, id))));
    let unstarted =
        request.options.within.filter(|&id| site.ledger.allocation(id).is_some_and(|it| it.run().is_none()));
    let explanation = match (denied_access(site.ledger, allocation, placement), unfit, cap) {
        (Some(closed), ..) => without_access(allocation, closed),
        (_, Some((unfit, node)), _) => {
            on_nodes(Obstacle::Hardware.because(format!("waits for its hardware: {unfit}")), vec![node.clone()])
        }
        _ if start > site.now && start == *placer.starts().start() => explain_first_start(allocation, &placer),
        (.., Some(cap)) if start > site.now && blocked_by.is_empty() => limited_by(UNDER_A_CAP, &cap),
        (.., Some(cap)) if start > site.now => limited_by(&format!("waits for {named}; "), &cap),
        _ if !blocked_by.is_empty() => Obstacle::Resources.because(format!("waits for {named}")),
        _ if let Some(id) = unstarted => Obstacle::Reservation.because(format!("waits for reservation {id} to start")),
        _ if start > site.now => Obstacle::Resources.because("waits for its window"),
        _ => Obstacle::Nodes.because("waits to hear from its nodes"),
    };
    Explanation { blocked_by, ..explanation }
}

/// The holds that have the placement's devices or claims during `window`, or the memory that it needs.
pub(crate) fn conflicting_holds<'a>(
    site: PlanContext<'a>,
    placement: &'a Placement,
    window: Window,
) -> Vec<&'a DeviceHold> {
    let on_claims = site.calendar.conflicting_holds(site.fleet, &placement.claims, window, site.now);
    let mut holds: Vec<_> = on_claims.into_iter().map(|(_, hold)| hold).collect();
    for share in &placement.shares {
        let devices = site.fleet.node(share.node.as_str()).and_then(|node| Devices::of_share(share, &node.spec));
        let Some((devices, timeline)) = devices.zip(site.calendar.timeline(&share.node)) else { continue };
        let short_of_memory = timeline.free_during(window, site.now).memory_mib < devices.memory_mib;
        let during = || timeline.holds_during(window, site.now);
        let rivals = during().filter(|hold| hold.devices.overlaps(&devices));
        holds.extend(rivals.chain(during().filter(|hold| short_of_memory && !hold.devices.overlaps(&devices))));
    }
    holds
}

/// Who is in the way of the placement during `window`: on its devices or claims; failing that, on its nodes' memory.
pub(crate) fn blocking_allocations(
    site: PlanContext,
    placement: &Placement,
    window: Window,
    own: AllocationId,
) -> Vec<AllocationId> {
    let without_memory = |share: &berth_ledger::Share| berth_ledger::Share { memory_mib: 0, ..share.clone() };
    let devices_only = Placement { shares: placement.shares.iter().map(without_memory).collect(), ..placement.clone() };
    let holders = |placement| {
        let others =
            conflicting_holds(site, placement, window).into_iter().map(|hold| hold.holder).filter(|&id| id != own);
        BTreeSet::from_iter(others).into_iter().take(MAX_NAMED).collect::<Vec<_>>()
    };
    Some(holders(&devices_only)).filter(|holders| !holders.is_empty()).unwrap_or_else(|| holders(placement))
}

/// Its id as listings show it: `7_3` for a task of an array.
pub(crate) fn display_id(ledger: &Ledger, id: AllocationId) -> String {
    let task = ledger.allocation(id).and_then(|allocation| allocation.request().options.task);
    task.map_or(id.to_string(), |task| format!("{}_{}", task.array, task.index))
}

pub(crate) fn name_allocations(ids: &[impl ToString]) -> String {
    let list: Vec<_> = ids.iter().map(ToString::to_string).collect();
    format!("allocation{} {}", if ids.len() == 1 { "" } else { "s" }, list.join(", "))
}
