//! Idempotency records and refused keys in their stored form.

use berth_ledger::{AllocationId, IdempotencyRecord, KeyDigest, RefusedKey, Time};
use berth_proto::convert::{InvalidMessage, required, step_parts, step_tasks, stored_name};

use crate::schema::store;

pub(super) fn key_digest(bytes: Vec<u8>) -> Result<KeyDigest, InvalidMessage> {
    required("key", bytes.try_into().ok()).map(KeyDigest)
}

impl From<(KeyDigest, &RefusedKey)> for store::RefusedKey {
    fn from((digest, RefusedKey { user, at }): (KeyDigest, &RefusedKey)) -> Self {
        Self { digest: digest.0.into(), user: user.to_string(), at: at.millis() }
    }
}

impl TryFrom<store::RefusedKey> for (KeyDigest, RefusedKey) {
    type Error = InvalidMessage;

    fn try_from(store::RefusedKey { digest, user, at }: store::RefusedKey) -> Result<Self, InvalidMessage> {
        Ok((key_digest(digest)?, RefusedKey { user: stored_name("user", &user)?, at: Time::from_millis(at) }))
    }
}

impl From<&IdempotencyRecord> for store::IdempotencyRecord {
    fn from(record: &IdempotencyRecord) -> Self {
        Self {
            key: record.key.0.into(),
            digest: record.digest,
            allocation: record.allocation.map(|id| id.0),
            step: record.step,
            step_tasks: step_parts(&record.step_tasks),
        }
    }
}

impl TryFrom<store::IdempotencyRecord> for IdempotencyRecord {
    type Error = InvalidMessage;

    fn try_from(stored: store::IdempotencyRecord) -> Result<Self, InvalidMessage> {
        Ok(Self {
            key: key_digest(stored.key)?,
            digest: stored.digest,
            allocation: stored.allocation.map(AllocationId),
            step: stored.step,
            step_tasks: step_tasks(&stored.step_tasks)?,
        })
    }
}
