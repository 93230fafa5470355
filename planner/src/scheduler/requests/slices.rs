//! A write that names an array applies to its live tasks too. If they are many, it takes them a slice at a time.
//!
//! Each slice is an entry, and only the last records the key. Until then the leader makes the write again, and other
//! users get their turns in between. A retry at a new leader begins again with the first slice, which does no harm.

use berth_ledger::{AllocationId, Transaction};

use crate::error::{SchedulerError, UnfinishedError};
use crate::scheduler::idempotency::{WriteContext, WriteResult, decide_unless_refused, is_key_used, write_once};
use crate::scheduler::view::LedgerView;

const TASKS_PER_SLICE: usize = 500;

pub(super) struct Slice {
    /// The allocation that the write names. Only the first slice has it.
    pub named: Option<AllocationId>,
    pub tasks: Vec<AllocationId>,
    /// There is no other slice.
    pub is_whole: bool,
}

impl Slice {
    /// The named allocation, and those of the tasks that have not started.
    pub fn waiting(&self, transaction: &Transaction) -> Vec<AllocationId> {
        let waits = |&task: &AllocationId| transaction.ledger().allocation(task).is_some_and(|task| task.is_movable());
        self.named.into_iter().chain(self.tasks.iter().copied().filter(waits)).collect()
    }
}

pub(super) fn write_in_slices(
    view: &mut LedgerView,
    write: &WriteContext,
    id: AllocationId,
    build: impl FnOnce(&mut Transaction, Slice) -> Result<(), SchedulerError>,
) -> Result<WriteResult, SchedulerError> {
    let resumed = view.take_unfinished_write(id, write.key_digest());
    let mut rest = view.ledger().tasks_from(id, resumed.unwrap_or(0));
    let tasks = Vec::from_iter(rest.by_ref().take(TASKS_PER_SLICE).map(|(_, task)| task));
    let next = rest.next().map(|(index, _)| index);
    drop(rest);
    let slice = Slice { named: resumed.is_none().then_some(id), tasks, is_whole: resumed.or(next).is_none() };
    match next.filter(|_| !is_key_used(view.ledger(), write)) {
        None => write_once(view, write, |transaction| build(transaction, slice).map(|()| WriteResult::of(id))),
        Some(next) => {
            decide_unless_refused(view, write, |transaction| build(transaction, slice))?;
            view.note_unfinished_write(id, write.key_digest(), next);
            Err(UnfinishedError::MoreTasks(id).into())
        }
    }
}
