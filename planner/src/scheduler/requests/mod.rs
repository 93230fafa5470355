//! What users ask of the leader: cancel and release. Every write takes effect once for its key.

pub mod exec;
pub mod extend;
pub mod requeue;
pub mod submit;
pub mod update;

use std::collections::BTreeSet;
use std::sync::Arc;

use berth_ledger::{
    Action, Allocation, AllocationId, ApplyError, Change, EndState, Graph, JobHold, KeyDigest, Ledger, Outcome, Phase,
    RequestKey, Transaction, UserName,
};

use super::Scheduler;
use super::lifecycle::booking::split_task;
use super::lifecycle::stop::stop;
use super::recovery::check_runs_are_known;
use crate::SchedulerError;
use crate::explain::display_id;
use extend::with_waiting_tasks;

/// Who makes a write, and under which key.
#[derive(Clone, Debug)]
pub struct WriteContext {
    pub user: UserName,
    pub is_operator: bool,
    pub key: RequestKey,
    /// A hash of the whole request.
    pub digest: u64,
}

/// What a write made or acted on. A retry gets the same.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct WriteResult {
    pub allocation: Option<AllocationId>,
    pub step: u32,
}

impl WriteResult {
    pub(crate) fn of(id: AllocationId) -> Self {
        Self { allocation: Some(id), step: 0 }
    }
}

impl WriteContext {
    pub fn key_digest(&self) -> KeyDigest {
        KeyDigest::of(&self.user, &self.key)
    }

    pub fn check_may_manage(&self, allocation: &Allocation) -> Result<(), SchedulerError> {
        let owner = &allocation.submission.user;
        if !self.is_operator && *owner != self.user {
            return Err(SchedulerError::NotOwner { id: allocation.id, owner: owner.clone() });
        }
        Ok(())
    }

    /// `verb` says what the writer did to the allocation.
    pub(crate) fn outcome(&self, ledger: &Ledger, verdict: EndState, verb: &str) -> Outcome {
        Outcome { ordered_in: ledger.header().epoch, ..Outcome::new(verdict, format!("{verb} by {}", self.user)) }
    }

    /// A nice value below zero jumps the line.
    pub(crate) fn check_may_raise(&self, nice: i32, earlier: i32) -> Result<(), SchedulerError> {
        match nice < earlier.min(0) && !self.is_operator {
            true => Err(SchedulerError::AgainstPolicy("only an operator may make a nice value negative".into())),
            false => Ok(()),
        }
    }

    /// A user's hold does not replace an operator's.
    pub(crate) fn hold(&self, transaction: &mut Transaction, id: AllocationId) -> Result<(), ApplyError> {
        let job = transaction.ledger().live(id)?;
        let by_operator = self.user != job.submission.user;
        if job.held.as_ref().is_none_or(|held| by_operator && !held.by_operator) {
            transaction.update(id, Action::Hold(JobHold { reason: format!("by {}", self.user), by_operator }))?;
        }
        Ok(())
    }

    pub(crate) fn find_manageable(&self, ledger: &Ledger, id: AllocationId) -> Result<Arc<Allocation>, SchedulerError> {
        let allocation = ledger.allocation(id).ok_or(SchedulerError::NotLive(id))?;
        self.check_may_manage(allocation)?;
        Ok(allocation.clone())
    }
}

impl Scheduler {
    /// Step 0 stands for the whole allocation.
    pub fn cancel(&mut self, write: &WriteContext, id: AllocationId, step: u32) -> Result<WriteResult, SchedulerError> {
        self.reported.insert(id);
        self.once(write, |transaction, contacts| {
            let cancelled = write.outcome(transaction.ledger(), EndState::Cancelled, "cancelled");
            let tasks = Vec::from_iter(transaction.ledger().tasks_of(id).map(|(_, task)| task).filter(|_| step == 0));
            // A restore, or an earlier release's requeue, may have left tasks whose array has ended.
            let is_over = transaction.ledger().allocation(id).is_none();
            for &task in &tasks {
                let job = write.find_manageable(transaction.ledger(), task)?;
                match &job.phase {
                    Phase::Releasing(run, outcome) if job.may_run_again(run, outcome) => {
                        transaction.update(task, Action::Stop(cancelled.clone()))?
                    }
                    Phase::Releasing(..) => {}
                    _ if is_over => stop(transaction, contacts, task, cancelled.clone())?,
                    _ => {}
                }
            }
            if is_over && !tasks.is_empty() {
                return Ok(WriteResult::of(id));
            }
            let allocation = write.find_manageable(transaction.ledger(), id)?;
            match (&allocation.phase, step) {
                // It is ending anyway; all that is left to cancel is another run.
                (Phase::Releasing(run, outcome), 0) if allocation.may_run_again(run, outcome) => {
                    transaction.update(id, Action::Stop(cancelled))?
                }
                (Phase::Releasing(..), _) => {}
                (_, 0) => stop(transaction, contacts, id, cancelled)?,
                (Phase::Running(run), number) if run.steps.iter().any(|step| step.number == number) => {
                    transaction.update(id, Action::CancelStep { number })?;
                }
                (Phase::Running(run), number) if number <= run.last_step => {}
                (_, number) => return Err(SchedulerError::WrongState(format!("allocation {id} has no step {number}"))),
            }
            Ok(WriteResult::of(id))
        })
    }

    /// Cancels one task of an array, whether it has left the array or not. One that has ended stays as it is.
    pub fn cancel_task(
        &mut self,
        write: &WriteContext,
        array: AllocationId,
        index: u32,
    ) -> Result<WriteResult, SchedulerError> {
        if let Some(task) = self.ledger.task(array, index) {
            return self.cancel(write, task, 0);
        }
        self.once(write, |transaction, contacts| {
            let whole = write.find_manageable(transaction.ledger(), array)?;
            if whole.request().options.array.as_ref().is_none_or(|all| !all.indices.contains(index)) {
                return Err(SchedulerError::UnknownTask { array, index });
            }
            if whole.has_waiting_task(index) {
                let cancelled = write.outcome(transaction.ledger(), EndState::Cancelled, "cancelled");
                let task = split_task(transaction, array, index)?;
                stop(transaction, contacts, task, cancelled)?;
            }
            Ok(WriteResult::of(array))
        })
    }

    /// Ends a reservation that has started, or lets a held job go.
    pub fn release(&mut self, write: &WriteContext, id: AllocationId) -> Result<WriteResult, SchedulerError> {
        self.reported.insert(id);
        self.once(write, |transaction, contacts| {
            let allocation = write.find_manageable(transaction.ledger(), id)?;
            let ledger = transaction.ledger();
            let hold_on = |id| Some((id, ledger.allocation(id)?.held.clone()?));
            let held: Vec<_> = with_waiting_tasks(transaction, id).into_iter().filter_map(hold_on).collect();
            let (forbidden, held): (Vec<_>, Vec<_>) =
                held.into_iter().partition(|(_, held)| held.by_operator && !write.is_operator);
            if let Some(&(id, _)) = forbidden.first().filter(|_| held.is_empty()) {
                let id = display_id(ledger, id);
                return Err(SchedulerError::AgainstPolicy(format!(
                    "an operator holds allocation {id}, so only an operator can let it go"
                )));
            } else if !held.is_empty() {
                let jobs = BTreeSet::from_iter(held.into_iter().map(|(id, _)| id));
                check_runs_are_known(ledger, contacts, id, &jobs)?;
                jobs.into_iter().try_for_each(|id| transaction.update(id, Action::Unhold))?;
            } else if allocation.submission.kind.is_job() {
                let advice = format!("allocation {id} is a job, and is not held; `berth cancel {id}` ends it");
                return Err(SchedulerError::WrongState(advice));
            } else if allocation.run().is_none() {
                return Err(SchedulerError::WrongState(format!(
                    "allocation {id} has not started, so there is nothing to give back; \
                     `berth cancel {id}` gives up its window, and cancels the jobs in it"
                )));
            } else if allocation.outcome().is_none() {
                let released = write.outcome(ledger, EndState::Completed, "released");
                stop(transaction, contacts, id, released)?;
            }
            Ok(WriteResult::of(id))
        })
    }

    pub fn set_graph(&mut self, write: &WriteContext, graph: Graph) -> Result<WriteResult, SchedulerError> {
        self.capacity_freed = true;
        self.once(write, |transaction, _| {
            graph.validate()?;
            transaction.apply(Change::SetGraph(Arc::new(graph)))?;
            Ok(WriteResult::default())
        })
    }
}
