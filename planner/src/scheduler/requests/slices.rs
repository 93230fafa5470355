//! A write that names an array applies to its tasks too. If they are many, or costly, it takes them a slice at a time.
//!
//! Each slice is an entry, and only the last records the key. Until then the leader makes the write again, and other
//! users get their turns in between. A retry at a new leader begins again with the first slice, which does no harm.

use berth_ledger::work::Budget;
use berth_ledger::{AllocationId, Transaction};

use crate::error::{SchedulerError, UnfinishedError};
use crate::scheduler::TURN_BUDGET;
use crate::scheduler::idempotency::{
    WriteContext, WriteResult, decide_unless_refused, is_key_used, record_key, write_once,
};
use crate::scheduler::view::LedgerView;

const TASKS_PER_SLICE: usize = 500;

/// For a slice whose tasks are each admitted anew, at a cost that their request decides.
pub(super) fn slice_budget() -> Budget {
    Budget::of(TURN_BUDGET / 2)
}

/// `build` is told where the last slice left off, and says where the next must go on.
pub(super) fn write_resuming(
    view: &mut LedgerView,
    write: &WriteContext,
    id: AllocationId,
    build: impl FnOnce(&mut Transaction, Option<u32>) -> Result<Option<u32>, SchedulerError>,
) -> Result<WriteResult, SchedulerError> {
    let (resumed, result) = (view.take_unfinished_write(id, write.key_digest()), WriteResult::of(id));
    if is_key_used(view.ledger(), write) {
        return write_once(view, write, |_| Ok(result));
    }
    let next = decide_unless_refused(view, write, |transaction| {
        let next = build(transaction, resumed)?;
        if next.is_none() {
            record_key(transaction, write, result)?;
        }
        Ok(next)
    })?;
    let Some(next) = next else { return Ok(result) };
    view.note_unfinished_write(id, write.key_digest(), next);
    Err(UnfinishedError::MoreTasks(id).into())
}

pub(super) struct Slice {
    /// The allocation that the write names. Only the first slice has it.
    pub named: Option<AllocationId>,
    pub tasks: Vec<AllocationId>,
    /// The index at which the next slice begins. Lower it to leave some of `tasks` to that one.
    pub next: Option<u32>,
}

impl Slice {
    pub fn is_whole(&self) -> bool {
        self.named.is_some() && self.next.is_none()
    }

    /// The named allocation, and those of the tasks that have not started.
    pub fn waiting(&self, transaction: &Transaction) -> Vec<AllocationId> {
        let waits = |&task: &AllocationId| transaction.ledger().allocation(task).is_some_and(|task| task.is_movable());
        self.named.into_iter().chain(self.tasks.iter().copied().filter(waits)).collect()
    }
}

/// For a write to the allocation `id` and its live tasks.
pub(super) fn write_in_slices(
    view: &mut LedgerView,
    write: &WriteContext,
    id: AllocationId,
    build: impl FnOnce(&mut Transaction, &mut Slice) -> Result<(), SchedulerError>,
) -> Result<WriteResult, SchedulerError> {
    write_resuming(view, write, id, |transaction, resumed| {
        let mut slice = {
            let mut rest = transaction.ledger().tasks_from(id, resumed.unwrap_or(0));
            let tasks = rest.by_ref().take(TASKS_PER_SLICE).map(|(_, task)| task).collect();
            Slice { named: resumed.is_none().then_some(id), tasks, next: rest.next().map(|(index, _)| index) }
        };
        build(transaction, &mut slice).map(|()| slice.next)
    })
}
