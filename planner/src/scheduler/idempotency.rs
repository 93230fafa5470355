//! Request keys: a write takes effect once, and never after a try of it was refused (G3).

use berth_ledger::{
    Allocation, AllocationId, ApplyError, Change, IdempotencyRecord, KeyDigest, Ledger, RequestKey, Transaction,
    UserName,
};

use super::view::LedgerView;
use crate::error::SchedulerError;

/// Far more than one user can be refused while a try is on its way.
const MAX_REFUSALS_PER_USER: u32 = 10_000;

/// Who makes a write, and under which key.
#[derive(Clone, Debug)]
pub struct WriteContext {
    pub user: UserName,
    pub is_operator: bool,
    pub key: RequestKey,
    /// A hash of the whole request.
    pub digest: u64,
}

impl WriteContext {
    pub fn key_digest(&self) -> KeyDigest {
        KeyDigest::of(&self.user, &self.key)
    }

    /// Only an allocation's owner and operators may manage it.
    pub fn check_may_manage(&self, allocation: &Allocation) -> Result<(), SchedulerError> {
        let owner = &allocation.submission.user;
        if !self.is_operator && *owner != self.user {
            return Err(SchedulerError::NotOwner { id: allocation.id, owner: owner.clone() });
        }
        Ok(())
    }
}

/// What a write made or acted on. A retry gets the same.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct WriteResult {
    pub allocation: Option<AllocationId>,
    pub step: u32,
}

impl WriteResult {
    pub(super) fn of(id: AllocationId) -> Self {
        Self { allocation: Some(id), step: 0 }
    }
}

/// Whether a write under this key has taken effect.
pub(super) fn is_key_used(ledger: &Ledger, write: &WriteContext) -> bool {
    ledger.idempotency_record(write.key_digest()).is_some()
}

/// Whether a try of this write has been refused.
pub(super) fn was_refused(ledger: &Ledger, write: &WriteContext) -> bool {
    ledger.refused_key(write.key_digest().with_request(write.digest)).is_some()
}

/// Runs `build` unless the key has been used, and stores the key in the same entry.
pub(super) fn write_once(
    view: &mut LedgerView,
    write: &WriteContext,
    build: impl FnOnce(&mut Transaction) -> Result<WriteResult, SchedulerError>,
) -> Result<WriteResult, SchedulerError> {
    match view.ledger().idempotency_record(write.key_digest()) {
        Some(earlier) if earlier.digest != write.digest => {
            Err(SchedulerError::KeyReused { key: write.key.clone(), allocation: earlier.allocation })
        }
        Some(earlier) => Ok(WriteResult { allocation: earlier.allocation, step: earlier.step }),
        None => decide_unless_refused(view, write, |transaction| {
            let result = build(transaction)?;
            record_key(transaction, write, result)?;
            Ok(result)
        }),
    }
}

/// Like [`LedgerView::decide`], but a refusal is stored, and holds for every later try.
///
/// The refusal's cause is not stored. A later try is judged and then undone, so it is told the cause while there is one.
pub(super) fn decide_unless_refused<T>(
    view: &mut LedgerView,
    write: &WriteContext,
    build: impl FnOnce(&mut Transaction) -> Result<T, SchedulerError>,
) -> Result<T, SchedulerError> {
    let digest = write.key_digest().with_request(write.digest);
    let was_refused = was_refused(view.ledger(), write);
    let decided = view.decide(|transaction| match build(transaction) {
        result if !was_refused => result,
        Err(error) if !error.is_busy() => Err(error),
        _ => Err(SchedulerError::KeyRefused(write.key.clone())),
    });
    if !was_refused && decided.as_ref().is_err_and(|error| is_final(view.ledger(), error)) {
        let refusal = Change::RecordRefusedKey { user: write.user.clone(), digest, keep: MAX_REFUSALS_PER_USER };
        view.decide(|transaction| transaction.apply(refusal))?;
    }
    decided
}

/// False if the caller is meant to try again under the same key.
fn is_final(ledger: &Ledger, error: &SchedulerError) -> bool {
    match error {
        // If the id was ever issued, the caller looks for it in the history and asks again.
        SchedulerError::UnknownTarget(id) => *id >= ledger.header().next_id,
        SchedulerError::Unfinished(_) => false,
        other => !other.is_busy(),
    }
}

pub(super) fn record_key(
    transaction: &mut Transaction,
    write: &WriteContext,
    WriteResult { allocation, step }: WriteResult,
) -> Result<(), ApplyError> {
    let run = allocation.and_then(|id| transaction.ledger().allocation(id)?.run());
    let added_step = run.and_then(|run| run.steps.last()).filter(|last| last.number == step);
    let step_tasks = added_step.map(|added| added.tasks.clone()).unwrap_or_default();
    let record = IdempotencyRecord { key: write.key_digest(), digest: write.digest, allocation, step, step_tasks };
    transaction.apply(Change::RecordKey(record))
}
