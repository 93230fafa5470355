//! Request keys: a write takes effect once, and never after a try of it was refused (G3).

use berth_ledger::{ApplyError, Change, IdempotencyRecord, Transaction};

use super::sessions::silence::NodeSessions;
use super::{Scheduler, WriteContext, WriteResult};
use crate::SchedulerError;

/// Far more than one user can be refused while a try is on its way.
const MAX_REFUSALS_PER_USER: u32 = 10_000;

impl Scheduler {
    /// Runs `build` unless the key has been used, and stores the key in the same entry.
    pub(crate) fn once(
        &mut self,
        write: &WriteContext,
        build: impl FnOnce(&mut Transaction, &NodeSessions) -> Result<WriteResult, SchedulerError>,
    ) -> Result<WriteResult, SchedulerError> {
        match self.ledger.idempotency_record(write.key_digest()) {
            Some(earlier) if earlier.digest != write.digest => {
                Err(SchedulerError::KeyReused { key: write.key.clone(), allocation: earlier.allocation })
            }
            Some(earlier) => Ok(WriteResult { allocation: earlier.allocation, step: earlier.step }),
            None => self.unless_refused(write, |transaction, contacts| {
                let written = build(transaction, contacts)?;
                record_key(transaction, write, written)?;
                Ok(written)
            }),
        }
    }

    /// Stores a refusal that was decided outside the scheduler. If an earlier try took effect, that is the answer.
    pub fn record_refusal(
        &mut self,
        write: &WriteContext,
        rejection: SchedulerError,
    ) -> Result<WriteResult, SchedulerError> {
        self.once(write, |_, _| Err(rejection))
    }

    /// Like `decide`, but a refusal is stored, and stands for every later try.
    ///
    /// Its cause is not stored. A later try is judged and then undone, so it is told the cause while there is one.
    pub(crate) fn unless_refused<T>(
        &mut self,
        write: &WriteContext,
        build: impl FnOnce(&mut Transaction, &NodeSessions) -> Result<T, SchedulerError>,
    ) -> Result<T, SchedulerError> {
        let digest = write.key_digest().with_request(write.digest);
        let was_refused = self.ledger.refused_key(digest).is_some();
        let decided = self.decide(|transaction, contacts| match build(transaction, contacts) {
            Err(rejection) if !(was_refused && rejection.is_busy()) => Err(rejection),
            Ok(built) if !was_refused => Ok(built),
            _ => Err(SchedulerError::KeyRefused(write.key.clone())),
        });
        if !was_refused && decided.as_ref().is_err_and(|rejection| self.is_final(rejection)) {
            let refusal = Change::RecordRefusedKey { user: write.user.clone(), digest, keep: MAX_REFUSALS_PER_USER };
            self.decide(|transaction, _| transaction.apply(refusal))?;
        }
        decided
    }

    fn is_final(&self, rejection: &SchedulerError) -> bool {
        match rejection {
            // Either the caller finds it in the history and asks again, or it is gone for good.
            SchedulerError::UnknownTarget(id) => *id >= self.ledger.header().next_id,
            SchedulerError::Unfinished(_) => false,
            other => !other.is_busy(),
        }
    }
}

pub(crate) fn record_key(
    transaction: &mut Transaction,
    write: &WriteContext,
    written: WriteResult,
) -> Result<(), ApplyError> {
    let (key, digest, WriteResult { allocation, step }) = (write.key_digest(), write.digest, written);
    let run = allocation.and_then(|id| transaction.ledger().allocation(id)?.run());
    let added = run.and_then(|run| run.steps.last()).filter(|last| last.number == step);
    let step_tasks = added.map(|added| added.tasks.clone()).unwrap_or_default();
    transaction.apply(Change::RecordKey(IdempotencyRecord { key, digest, allocation, step, step_tasks }))
}
