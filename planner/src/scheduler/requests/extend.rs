//! `extend`: moves an allocation's end later, if the bookings in the way can move within their promises.

use std::sync::Arc;

use berth_ledger::work::Budget;
use berth_ledger::{
    Action, Allocation, AllocationId, AllocationRecord, ClockOffset, Kind, Ledger, NodeName, Phase, Placement, Span,
    Time, Transaction, Window,
};

use super::permissions::find_manageable;
use crate::admission::{admit, request_mut};
use crate::bisect::largest_satisfying;
use crate::error::{ExtendError, ExtendObstacle, SchedulerError, StateError};
use crate::scheduler::budget::MAX_MOVING_WORK;
use crate::scheduler::idempotency::{WriteContext, WriteResult, write_once};
use crate::scheduler::lifecycle::plan_context;
use crate::scheduler::repair::make_room::{displace, dry_run};
use crate::scheduler::sessions::NodeSessions;
use crate::scheduler::view::LedgerView;

/// Where an extension moves the end that users see.
#[derive(Clone, Copy, Debug)]
pub enum NewEnd {
    At(Time),
    LaterBy(Span),
}

pub fn extend(
    view: &mut LedgerView,
    sessions: &NodeSessions,
    write: &WriteContext,
    id: AllocationId,
    end: NewEnd,
) -> Result<WriteResult, SchedulerError> {
    let refuse = |cause| SchedulerError::from(StateError::CannotExtend { id, cause });
    write_once(view, write, |transaction| {
        let old = find_manageable(transaction.ledger(), write, id)?;
        let offset = transaction.ledger().header().clock_offset;
        let (placement, old_end, more) = check_extendable(sessions, &old, end, offset).map_err(refuse)?;
        if old.submission.kind != Kind::Maintenance {
            admit(plan_context(transaction), longer_by(&old, more, write), Some(&old))?;
        }
        let try_extend = |transaction: &mut Transaction, more, budget| {
            extend_by(transaction, sessions, &old, placement, more, budget)
        };
        let budget = Budget::of(MAX_MOVING_WORK);
        let Err(blocker) = transaction.with_savepoint(|transaction| try_extend(transaction, more, budget)) else {
            return Ok(WriteResult::of(id));
        };

        // Each try gets half of what is left, so a try that moves too many leaves enough for the shorter ones.
        let budget = Budget::of(MAX_MOVING_WORK / 2);
        let possible_s = largest_satisfying(0..=more.millis() / 1000, |seconds| {
            dry_run(transaction, |transaction| {
                try_extend(transaction, Span::from_secs(seconds), budget.share()).is_ok()
            })
        });
        let obstacle = match old.request().options.within {
            _ if blocker != id => ExtendObstacle::Allocation(blocker),
            Some(reservation) => ExtendObstacle::EndOfReservation(reservation),
            None => ExtendObstacle::TimeIsUp,
        };
        let latest_end = (possible_s > 0).then(|| old_end + Span::from_secs(possible_s));
        Err(refuse(ExtendError::NoRoom { obstacle, latest_end }))
    })
}

/// Returns its placement, its end as users see it, and how much later that is to be.
fn check_extendable<'a>(
    sessions: &NodeSessions,
    old: &'a Allocation,
    end: NewEnd,
    offset: ClockOffset,
) -> Result<(&'a Placement, Time, Span), ExtendError> {
    let (None, Some(placement), Some(visible)) = (old.outcome(), old.placement(), old.visible_window()) else {
        return Err(ExtendError::WrongState(old.state()));
    };
    if old.request().options.preemptible {
        return Err(ExtendError::Preemptible);
    }
    let until = match end {
        NewEnd::At(until) => until,
        // A user means a length of UTC, and ledger time runs slower than UTC while it is ahead.
        NewEnd::LaterBy(more) => offset.to_ledger(offset.to_utc(visible.end) + more),
    };
    if until <= visible.end {
        return Err(ExtendError::NotLater { end: visible.end });
    }
    if old.run().is_some() && old.submission.kind != Kind::Maintenance && !sessions.reaches_all(placement) {
        return Err(ExtendError::NodeUnreachable);
    }
    Ok((placement, visible.end, until.since(visible.end)))
}

/// The error names the allocation that could not give way.
fn extend_by(
    transaction: &mut Transaction,
    sessions: &NodeSessions,
    old: &Allocation,
    placement: &Placement,
    more: Span,
    budget: Budget,
) -> Result<(), AllocationId> {
    let margin = if old.submission.kind.is_job() { placement.margin } else { Span::ZERO };
    let limit = Span::from_millis(placement.window.length().millis() - margin.millis()) + more;
    let extra = Window::starting(placement.window.end, more);
    displace(transaction, sessions, old.id, placement, extra, budget, |transaction| {
        transaction.update(old.id, Action::Extend { limit })
    })
}

/// The allocation as an extension would leave it. An operator may extend anybody's past the bound on reserved time.
fn longer_by(old: &Allocation, more: Span, write: &WriteContext) -> AllocationRecord {
    let mut longer = AllocationRecord::clone(old);
    request_mut(&mut longer).limit = old.request().limit + more;
    Arc::make_mut(&mut longer.submission).by_operator = write.is_operator;
    let placement = match &mut longer.phase {
        Phase::Booked(placement) => placement,
        Phase::Running(run) => &mut run.placement,
        _ => return longer,
    };
    let window = &mut Arc::make_mut(placement).window;
    window.end = window.end + more;
    longer
}

pub fn nodes_without_deadline(ledger: &Ledger, sessions: &NodeSessions, id: AllocationId) -> Vec<NodeName> {
    let Some(running) = ledger.allocation(id) else { return Vec::new() };
    let runs_on_agents = matches!(running.phase, Phase::Running(_)) && running.submission.kind != Kind::Maintenance;
    let Some(end) = running.deadline().filter(|_| runs_on_agents) else { return Vec::new() };
    let has_stored = |node: &NodeName| sessions.report(node, running).is_some_and(|report| report.stored_end >= end);
    running.held_shares().map(|share| share.node.clone()).filter(|node| !has_stored(node)).collect()
}
