//! Request keys: a write takes effect once, and never after a try of it was refused (G3).

use berth_ledger::{Change, Receipt, Refusal, Transaction};

use super::contacts::Contacts;
use super::{Scheduler, Write, Written};
use crate::Rejection;

/// Far more than one user can be refused while a try is on its way.
const MAX_REFUSALS_PER_USER: u32 = 10_000;

impl Scheduler {
    /// Runs `build` unless the key has been used, and stores the key in the same entry.
    pub(super) fn once(
        &mut self,
        write: &Write,
        build: impl FnOnce(&mut Transaction, &Contacts) -> Result<Written, Rejection>,
    ) -> Result<Written, Rejection> {
        match self.ledger.receipt(write.key_digest()) {
            Some(earlier) if earlier.digest != write.digest => {
                Err(Rejection::KeyReused { key: write.key.clone(), allocation: earlier.allocation })
            }
            Some(earlier) => Ok(Written { allocation: earlier.allocation, step: earlier.step }),
            None => self.unless_refused(write, |transaction, contacts| {
                let written = build(transaction, contacts)?;
                use_key(transaction, write, written)?;
                Ok(written)
            }),
        }
    }

    /// Stores a refusal that was decided outside the scheduler. If an earlier try took effect, that is the answer.
    pub fn refuse(&mut self, write: &Write, rejection: Rejection) -> Result<Written, Rejection> {
        self.once(write, |_, _| Err(rejection))
    }

    /// Like `decide`, but a refusal is stored, and stands for every later try.
    ///
    /// Its cause is not stored. A later try is judged and then undone, so it is told the cause while there is one.
    pub(super) fn unless_refused<T>(
        &mut self,
        write: &Write,
        build: impl FnOnce(&mut Transaction, &Contacts) -> Result<T, Rejection>,
    ) -> Result<T, Rejection> {
        let digest = write.key_digest().with_request(write.digest);
        let was_refused = self.ledger.refused_key(digest).is_some();
        let decided = self.decide(|transaction, contacts| match build(transaction, contacts) {
            Err(rejection) if !(was_refused && rejection.is_busy()) => Err(rejection),
            Ok(built) if !was_refused => Ok(built),
            _ => Err(Rejection::KeyRefused(write.key.clone())),
        });
        if !was_refused && decided.as_ref().is_err_and(|rejection| self.is_final(rejection)) {
            let refusal = Change::RememberRefusal { user: write.user.clone(), digest, keep: MAX_REFUSALS_PER_USER };
            self.decide(|transaction, _| transaction.apply(refusal))?;
        }
        decided
    }

    fn is_final(&self, rejection: &Rejection) -> bool {
        match rejection {
            // Either the caller finds it in the history and asks again, or it is gone for good.
            Rejection::UnknownTarget(id) => *id >= self.ledger.header().next_id,
            Rejection::Unfinished(_) => false,
            other => !other.is_busy(),
        }
    }
}

pub(super) fn use_key(transaction: &mut Transaction, write: &Write, written: Written) -> Result<(), Refusal> {
    let (key, digest, Written { allocation, step }) = (write.key_digest(), write.digest, written);
    let run = allocation.and_then(|id| transaction.ledger().allocation(id)?.run());
    let added = run.and_then(|run| run.steps.last()).filter(|last| last.number == step);
    let step_tasks = added.map(|added| added.tasks.clone()).unwrap_or_default();
    transaction.apply(Change::Remember(Receipt { key, digest, allocation, step, step_tasks }))
}
