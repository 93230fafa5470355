//! G3: a write takes effect at most once for each request key.

use super::undo_log::UndoLog;
use crate::base::{Time, UserName};
use crate::error::ApplyError;
use crate::model::keys::{IdempotencyRecord, KeyDigest, RefusedKey};

pub(super) fn record_key(log: &mut UndoLog, record: &IdempotencyRecord) -> Result<(), ApplyError> {
    if log.ledger.idempotency_record(record.key).is_some() {
        return Err(ApplyError::KeyAlreadyUsed);
    }
    log.push_idempotency_record(record.clone());
    Ok(())
}

/// Records a refusal, and drops the user's oldest ones so that at most `keep` remain.
pub(super) fn record_refused_key(log: &mut UndoLog, user: &UserName, digest: KeyDigest, keep: u32) {
    for oldest in log.ledger.refused_keys.to_evict(user, keep as usize) {
        log.put_refused_key(oldest, None);
    }
    log.put_refused_key(digest, Some(RefusedKey { user: user.clone(), at: log.ledger.header.time }));
}

/// Drops the keys, both used and refused, that were recorded before a time.
pub(super) fn prune_keys(log: &mut UndoLog, before: Time) {
    for digest in log.ledger.refused_keys.older_than(before) {
        log.put_refused_key(digest, None);
    }
    log.remove_idempotency_records(before);
}
