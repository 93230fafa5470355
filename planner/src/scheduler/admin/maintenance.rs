//! Books a node, or one of its GPUs, for maintenance. The bookings in the way are moved.

use std::collections::BTreeSet;
use std::sync::Arc;

use berth_ledger::{
    Action, Allocation, AllocationId, AllocationRecord, Change, Claims, ExceptionCause, GpuUuid, Kind, MoveCause, Node,
    Phase, Placement, Policy, RequestSpec, Resources, Share, Span, Start, Submission, Time, TimeLimit, Transaction,
    Window,
};

use crate::admission::request_mut;
use crate::error::{SchedulerError, StateError};
use crate::placement::{Placer, PlanContext, Withheld, conflicting_holds, held_gpu};
use crate::scheduler::idempotency::{WriteContext, WriteResult, decide_unless_refused, was_refused, write_once};
use crate::scheduler::lifecycle::{MoveError, book, earliest_placement, plan_context};
use crate::scheduler::repair::make_room::conflicting_allocations;
use crate::scheduler::repair::{Urgency, place_again, place_jobs_inside, unbook_with_jobs_inside};
use crate::scheduler::sessions::NodeSessions;
use crate::scheduler::view::LedgerView;

pub(super) struct MaintenanceWindow<'a> {
    pub node: &'a Node,
    /// `None` means the whole node.
    pub gpu: Option<&'a GpuUuid>,
    /// `None` means as soon as preemptible jobs have given way.
    pub start: Option<Time>,
    pub until: Time,
    pub reason: &'a str,
}

/// Bookings with up to this many shares in all move in the maintenance's own entry, so all of them or none. More move
/// beforehand, one at a step.
const MAX_SHARES_MOVED_AT_ONCE: usize = 64;
const CAUSE: ExceptionCause = ExceptionCause::OperatorOrder;

impl MaintenanceWindow<'_> {
    fn plan(&self, context: PlanContext, write: &WriteContext) -> Result<(Submission, Placement), SchedulerError> {
        let &Self { node, gpu, start, until, reason } = self;
        let share = maintenance_share(node, gpu);
        let earliest = if start.is_some() { context.now } else { end_of_preemptible_jobs(context, &share) };
        let spec = RequestSpec {
            resources: Resources { named_nodes: [node.spec.name.clone()].into(), ..Resources::default() },
            limit: TimeLimit::Until(until),
            start: start.map_or(Start::Earliest, Start::At),
            ..RequestSpec::default()
        };
        let request = spec.resolve(&Policy::default(), earliest)?;
        let window = Window::starting(start.unwrap_or(earliest), request.limit);
        let placement = Placement::new(context.fleet, window, Span::ZERO, vec![share], Claims::default());
        let submission = Submission {
            kind: Kind::Maintenance,
            user: write.user.clone(),
            name: reason.parse().map_err(StateError::InvalidReason)?,
            key: write.key.clone(),
            request: Arc::new(request),
            by_operator: true,
            work_bytes: 0,
        };
        Ok((submission, placement))
    }
}

/// Also returns the bookings that had to move.
pub(super) fn book_maintenance(
    view: &mut LedgerView,
    sessions: &NodeSessions,
    write: &WriteContext,
    window: &MaintenanceWindow,
) -> Result<(WriteResult, Vec<AllocationId>), SchedulerError> {
    let mut moved = Vec::new();
    let written = write_once(view, write, |transaction| {
        let (submission, placement) = window.plan(plan_context(transaction), write)?;
        let id = transaction.ledger().header().next_id;
        transaction.apply(Change::Submit { id, submission: Arc::new(submission), placement: None })?;
        moved = book_displacing_others(transaction, sessions, id, placement)?;
        Ok(WriteResult::of(id))
    })?;
    Ok((written, moved))
}

/// The maintenance's placement and the bookings in its way, if those are too many for one entry and all could move.
///
/// `last_time` is how many there were before the last pass. The one to move first comes last. Fixed windows go first, so that no promise is broken before a refusal.
pub(super) fn too_many_in_the_way(
    view: &LedgerView,
    write: &WriteContext,
    window: &MaintenanceWindow,
    last_time: usize,
) -> Option<(Placement, Vec<AllocationId>)> {
    let (_, placement) = window.plan(view.plan_context(), write).ok()?;
    let holds = conflicting_holds(view.plan_context(), &placement, placement.window);
    let (mut order, mut shares) = (BTreeSet::new(), 0);
    for other in holds.iter().filter_map(|hold| view.ledger().allocation(hold.holder)) {
        let Phase::Booked(theirs) = &other.phase else { return None };
        if other.submission.kind == Kind::Maintenance {
            return None;
        }
        shares += theirs.shares.len();
        order.insert((!other.submission.is_fixed(), theirs.window.start, other.id));
    }
    // Others are booked while these move, so the moving goes on only while it gains on them.
    let is_gaining = (2..=last_time / 2).contains(&order.len());
    let must_wait = shares > MAX_SHARES_MOVED_AT_ONCE && is_gaining && !was_refused(view.ledger(), write);
    must_wait.then(|| (placement, order.into_iter().rev().map(|(.., id)| id).collect()))
}

/// Moves one booking out of the way of a maintenance that has yet to be booked. False if it is no longer in the way.
pub(super) fn move_aside(
    view: &mut LedgerView,
    sessions: &NodeSessions,
    write: &WriteContext,
    id: AllocationId,
    maintenance: &Placement,
) -> Result<bool, SchedulerError> {
    let Some(other) = view.ledger().allocation(id).cloned() else { return Ok(false) };
    let (Phase::Booked(old), true) = (&other.phase, is_in_the_way(view.plan_context(), &other, maintenance)) else {
        return Ok(false);
    };
    decide_unless_refused(view, write, |transaction| {
        let stuck = || StateError::FixedWindowInTheWay { holder: id, until: old.window.end };
        let inside = unbook_with_jobs_inside(transaction, id, MoveCause::Repair(CAUSE))?;
        let found = placement_clear_of(transaction, sessions, &other, maintenance);
        if other.submission.is_fixed() {
            transaction.update(id, Action::Book(Arc::new(found.ok_or_else(stuck)?)))?;
        } else {
            let start = found.as_ref().map_or(Time::MAX, |found| found.window.start);
            if other.promise.is_some_and(|promise| start > promise.start_by()) {
                transaction.update(id, Action::WaivePromise(CAUSE))?;
            }
            found.map_or(Ok(()), |found| book(transaction, sessions, id, found))?;
        }
        match place_jobs_inside(transaction, sessions, &inside, CAUSE) {
            Ok(()) => Ok(true),
            Err(MoveError::NoPlacement) => Err(stuck().into()),
            Err(MoveError::Refused(error)) => Err(error.into()),
        }
    })
}

fn is_in_the_way(context: PlanContext, booked: &Allocation, maintenance: &Placement) -> bool {
    let Some(theirs) = booked.placement().map(|placement| placement.window) else { return false };
    let both =
        Window { start: theirs.start.max(maintenance.window.start), end: theirs.end.min(maintenance.window.end) };
    both.start < both.end && conflicting_holds(context, maintenance, both).iter().any(|hold| hold.holder == booked.id)
}

/// Where a booking that has been unbooked could go if the maintenance were in the calendar.
fn placement_clear_of(
    transaction: &Transaction,
    sessions: &NodeSessions,
    old: &Allocation,
    maintenance: &Placement,
) -> Option<Placement> {
    let (context, share) = (plan_context(transaction), &maintenance.shares[0]);
    let (_, devices, timeline) = context.ledger.locate(share).ok()?;
    let withheld = Withheld { timeline, devices, window: maintenance.window };
    let is_whole_node = !share.cores.is_empty();
    let usable = |node: &Node| sessions.reaches(node) && !(is_whole_node && node.spec.name == share.node);
    let unbooked = context.ledger.allocation(old.id)?;
    let placer = Placer::new(PlanContext { withheld: Some(&withheld), ..context }, unbooked).ok()?;
    let search = placer.search().ok()?;
    let is_apart =
        |own: &Share| own.cores.is_disjoint(&share.cores) && own.gpus.iter().all(|gpu| !share.gpus.contains(gpu));
    // A claim on a whole group takes the node without taking its devices.
    let is_clear = |found: &Placement| {
        let mut on_node = found.nodes_taken(context.fleet).filter(|(node, _)| node.name == share.node);
        !found.window.overlaps(maintenance.window)
            || on_node.all(|(_, own)| own.is_some_and(is_apart) && found.claims.groups.is_empty())
    };
    if old.submission.is_fixed() {
        return placer.same_window(&search, old.placement()?, &usable).filter(is_clear);
    }
    let beside = placer.earliest(&search, Time::MAX, &usable).filter(is_clear);
    let mut later = AllocationRecord::clone(unbooked);
    request_mut(&mut later).start = Start::NotBefore(placer.first_start().max(maintenance.window.end));
    let after = earliest_placement(context, sessions, &later, Time::MAX);
    beside.into_iter().chain(after).min_by_key(|found| found.window.start)
}

/// When the preemptible jobs on the share's devices could be gone.
fn end_of_preemptible_jobs(context: PlanContext, share: &Share) -> Time {
    let Ok((_, devices, timeline)) = context.ledger.locate(share) else { return context.now };
    let holds = timeline.started().filter(|hold| hold.preemption_delay.is_some() && hold.devices.overlaps(&devices));
    holds.map(|hold| hold.window.end.min(hold.blocked_window(context.now).end)).fold(context.now, Time::max)
}

/// Just one GPU, or all of the node's GPUs and cores.
fn maintenance_share(node: &Node, only: Option<&GpuUuid>) -> Share {
    let gpus = node.spec.gpus.iter().filter(|gpu| only.is_none_or(|only| gpu.uuid == *only));
    let cores = if only.is_some() { Default::default() } else { node.spec.bookable_cores() };
    Share {
        node: node.spec.name.clone(),
        tasks: 0,
        cpus: node.spec.topology.cpu_count(&cores),
        cores,
        memory_mib: 0,
        gpus: gpus.map(held_gpu).collect(),
        task_groups: Vec::new(),
        binding: Default::default(),
    }
}

/// Flexible bookings give way, past their promise if need be. A fixed window does only if it can have other devices.
fn book_displacing_others(
    transaction: &mut Transaction,
    sessions: &NodeSessions,
    id: AllocationId,
    placement: Placement,
) -> Result<Vec<AllocationId>, SchedulerError> {
    let (now, window) = (transaction.ledger().header().time, placement.window);
    let end_of = |other: &Allocation| {
        let booked_end = other.placement().map_or(window.start, |theirs| theirs.window.end);
        other.earliest_preempted_end(now).unwrap_or(booked_end)
    };
    let mut displaced = Vec::new();
    let others = conflicting_allocations(transaction, id, &placement, window)?;
    let others = Vec::from_iter(others.into_iter().filter_map(|other| transaction.ledger().allocation(other).cloned()));
    if let Some(other) = others.iter().find(|other| other.run().is_some() || other.submission.kind == Kind::Maintenance)
    {
        return Err(StateError::HardwareInUse { holder: other.id, until: end_of(other) }.into());
    }
    for other in others {
        let inside = unbook_with_jobs_inside(transaction, other.id, MoveCause::Repair(CAUSE))?;
        displaced.push((other, inside));
    }
    book(transaction, sessions, id, placement)?;

    // Fixed windows have the least choice, so they go first.
    displaced.sort_by_key(|(other, _)| !other.submission.is_fixed());
    for (other, inside) in &displaced {
        match place_again(transaction, sessions, other, inside, CAUSE, Urgency::MayBreakPromise) {
            Ok(()) => {}
            Err(MoveError::NoPlacement) => {
                return Err(StateError::FixedWindowInTheWay { holder: other.id, until: end_of(other) }.into());
            }
            Err(MoveError::Refused(error)) => return Err(error.into()),
        }
    }
    Ok(displaced.into_iter().map(|(other, _)| other.id).collect())
}
