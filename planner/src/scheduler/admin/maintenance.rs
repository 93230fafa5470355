//! Books a node, or one of its GPUs, for maintenance. The bookings in the way are moved.

use std::sync::Arc;

use berth_ledger::{
    Allocation, AllocationId, Change, Claims, ExceptionCause, GpuUuid, Kind, MoveCause, Node, Placement, Policy,
    RequestSpec, Resources, Share, Span, Start, Submission, Time, TimeLimit, Transaction, Window,
};

use crate::error::{SchedulerError, StateError};
use crate::placement::{PlanContext, held_gpu};
use crate::scheduler::idempotency::{WriteContext, WriteResult, write_once};
use crate::scheduler::lifecycle::{MoveError, book, plan_context};
use crate::scheduler::repair::make_room::conflicting_allocations;
use crate::scheduler::repair::{Urgency, place_again, unbook_with_jobs_inside};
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

/// Returns the new allocation, and then the bookings that had to move.
pub(super) fn book_maintenance(
    view: &mut LedgerView,
    sessions: &NodeSessions,
    write: &WriteContext,
    MaintenanceWindow { node, gpu, start, until, reason }: MaintenanceWindow,
) -> Result<Vec<AllocationId>, SchedulerError> {
    let mut moved = Vec::new();
    let result = write_once(view, write, |transaction| {
        let (context, share) = (plan_context(transaction), maintenance_share(node, gpu));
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
        let id = context.ledger.header().next_id;
        transaction.apply(Change::Submit { id, submission: Arc::new(submission) })?;
        moved = book_displacing_others(transaction, sessions, id, placement)?;
        Ok(WriteResult::of(id))
    })?;
    Ok(result.allocation.into_iter().chain(moved).collect())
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
    const CAUSE: ExceptionCause = ExceptionCause::OperatorOrder;
    let (now, window) = (transaction.ledger().header().time, placement.window);
    let end_of = |other: &Allocation| {
        let booked_end = other.placement().map_or(window.start, |theirs| theirs.window.end);
        other.earliest_preempted_end(now).unwrap_or(booked_end)
    };
    let mut displaced = Vec::new();
    for other in conflicting_allocations(transaction, id, &placement, window)? {
        let other = transaction.ledger().live(other)?.clone();
        if other.run().is_some() || other.submission.kind == Kind::Maintenance {
            return Err(StateError::HardwareInUse { holder: other.id, until: end_of(&other) }.into());
        }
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
