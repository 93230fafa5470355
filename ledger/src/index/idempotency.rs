//! Request keys that have been used, so that a retry has no second effect (G3).

use std::num::NonZeroU64;

use imbl::{OrdMap, Vector};

use crate::base::{AllocationId, NodeName, Time};
use crate::model::keys::{IdempotencyRecord, KeyDigest};

#[derive(Clone, Debug, Default)]
pub(crate) struct IdempotencyRecords {
    by_key: OrdMap<KeyDigest, (u64, Option<NonZeroU64>)>,
    steps: OrdMap<KeyDigest, (u32, Vec<(NodeName, u32)>)>,
    by_age: Vector<(Time, KeyDigest)>,
}

impl IdempotencyRecords {
    pub fn get(&self, key: KeyDigest) -> Option<IdempotencyRecord> {
        let &(digest, allocation) = self.by_key.get(&key)?;
        let (step, step_tasks) = self.steps.get(&key).cloned().unwrap_or_default();
        Some(IdempotencyRecord {
            key,
            digest,
            allocation: allocation.map(|id| AllocationId(id.get())),
            step,
            step_tasks,
        })
    }

    pub fn push_newest(&mut self, at: Time, record: IdempotencyRecord) {
        self.by_age.push_back((at, record.key));
        self.insert(record);
    }

    pub fn push_oldest(&mut self, at: Time, record: IdempotencyRecord) {
        self.by_age.push_front((at, record.key));
        self.insert(record);
    }

    pub fn pop_newest(&mut self) -> Option<IdempotencyRecord> {
        self.by_age.pop_back().and_then(|(_, key)| self.remove(key))
    }

    /// When the record was made that has `count` older ones before it.
    pub fn time_after(&self, count: usize) -> Option<Time> {
        self.by_age.get(count).map(|&(at, _)| at)
    }

    pub fn pop_older_than(&mut self, limit: Time) -> Option<(Time, IdempotencyRecord)> {
        let &(at, key) = self.by_age.front().filter(|(at, _)| *at < limit)?;
        self.by_age.pop_front();
        Some((at, self.remove(key)?))
    }

    fn insert(&mut self, IdempotencyRecord { key, digest, allocation, step, step_tasks }: IdempotencyRecord) {
        self.by_key.insert(key, (digest, allocation.and_then(|id| NonZeroU64::new(id.0))));
        if step > 0 {
            self.steps.insert(key, (step, step_tasks));
        }
    }

    fn remove(&mut self, key: KeyDigest) -> Option<IdempotencyRecord> {
        let record = self.get(key);
        self.by_key.remove(&key);
        self.steps.remove(&key);
        record
    }
}
