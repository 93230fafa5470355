//! Changes to a request that has been taken: hold and extend.

use std::sync::Arc;

use berth_ledger::{
    Action, Allocation, AllocationId, AllocationRecord, Kind, MoveCause, NodeName, Phase, Span, Time, Transaction,
    Window,
};

use crate::SchedulerError;
use crate::admission::{admit, request_mut};
use crate::placement::placer::largest_satisfying;
use crate::scheduler::lifecycle::booking::plan_context;
use crate::scheduler::repair::make_room;
use crate::scheduler::{Scheduler, WriteContext, WriteResult};

impl Scheduler {
    /// A booking gives up its window and its promise.
    pub fn hold(&mut self, write: &WriteContext, id: AllocationId) -> Result<WriteResult, SchedulerError> {
        self.once(write, |transaction, _| {
            let allocation = write.find_manageable(transaction.ledger(), id)?;
            if !allocation.is_movable() || !allocation.submission.kind.is_job() {
                let cause = if allocation.run().is_some() { "it has started" } else { "its window is fixed" };
                return Err(SchedulerError::WrongState(format!("allocation {id} cannot be held: {cause}")));
            }
            for id in with_waiting_tasks(transaction, id) {
                let waiting = transaction.ledger().live(id)?.clone();
                if waiting.placement().is_some() {
                    transaction.update(id, Action::Unbook(MoveCause::ByRequest))?;
                    transaction.update(id, Action::DropPromise)?;
                }
                write.hold(transaction, id)?;
            }
            Ok(WriteResult::of(id))
        })
    }

    /// `until` is the new end as users see it.
    pub fn extend(
        &mut self,
        write: &WriteContext,
        id: AllocationId,
        until: Time,
    ) -> Result<WriteResult, SchedulerError> {
        self.once(write, |transaction, contacts| {
            let old = write.find_manageable(transaction.ledger(), id)?;
            let refuse =
                |cause: String| SchedulerError::WrongState(format!("allocation {id} cannot be extended: {cause}"));
            let (None, Some(placement), Some(visible)) = (old.outcome(), old.placement(), old.visible_window()) else {
                return Err(refuse(format!("it is {}", old.state())));
            };
            if old.request().options.preemptible {
                return Err(refuse("it is preemptible, so it is promised nothing".into()));
            }
            if until <= visible.end {
                return Err(refuse(format!("it ends at {} already", visible.end)));
            }
            if old.run().is_some() && old.submission.kind != Kind::Maintenance && !contacts.reaches_all(placement) {
                return Err(refuse("one of its nodes is out of reach, and could not be told".into()));
            }
            let more = until.since(visible.end);
            if old.submission.kind != Kind::Maintenance {
                admit(plan_context(transaction), longer_by(&old, more, write), Some(&old))?;
            }
            let try_for = |transaction: &mut Transaction, more: Span| {
                let extra = Window::starting(placement.window.end, more);
                let held = placement.window.length().millis()
                    - if old.submission.kind.is_job() { placement.margin.millis() } else { 0 };
                let take = |transaction: &mut Transaction| {
                    transaction.update(id, Action::Extend { limit: Span::from_millis(held) + more })
                };
                make_room::displace(transaction, contacts, id, (placement, extra), take)
            };
            let Err(obstacle) = transaction.with_savepoint(|transaction| try_for(transaction, more)) else {
                return Ok(WriteResult::of(id));
            };
            let seconds = largest_satisfying(0..=more.millis() / 1000, |seconds| {
                make_room::dry_run(transaction, |transaction| try_for(transaction, Span::from_secs(seconds)).is_ok())
            });
            let cause = match old.request().options.within {
                _ if obstacle != id => format!("allocation {obstacle} is in the way"),
                Some(reservation) => format!("reservation {reservation} ends before that"),
                None => "its time is up".to_owned(),
            };
            Err(refuse(match seconds {
                0 => cause,
                _ => format!("{cause}; the latest end that would work is {}", visible.end + Span::from_secs(seconds)),
            }))
        })
    }

    /// The nodes of a running allocation that have not yet stored its end.
    pub fn nodes_without_deadline(&self, id: AllocationId) -> Vec<NodeName> {
        let is_work =
            |it: &&Arc<Allocation>| matches!(it.phase, Phase::Running(_)) && it.submission.kind != Kind::Maintenance;
        let Some((running, end)) = self.ledger.allocation(id).filter(is_work).and_then(|it| Some((it, it.deadline()?)))
        else {
            return Vec::new();
        };
        let knows =
            |node: &NodeName| self.contacts.report(node, running).is_some_and(|report| report.stored_end >= end);
        running.held_shares().map(|share| share.node.clone()).filter(|node| !knows(node)).collect()
    }
}

/// The allocation, and for an array those of its tasks that have left it but not started.
pub(crate) fn with_waiting_tasks(transaction: &Transaction, id: AllocationId) -> Vec<AllocationId> {
    let ledger = transaction.ledger();
    let waits = |&task: &AllocationId| ledger.allocation(task).is_some_and(|task| task.is_movable());
    [id].into_iter().chain(ledger.tasks_of(id).map(|(_, task)| task).filter(waits)).collect()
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
