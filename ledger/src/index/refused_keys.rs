//! The keys of writes that were refused, so that a delayed copy of such a write cannot take effect later (G3).

use std::collections::BinaryHeap;

use imbl::{OrdMap, OrdSet};

use crate::base::{Time, UserName};
use crate::model::keys::{KeyDigest, RefusedKey};

#[derive(Clone, Debug, Default)]
pub(crate) struct RefusedKeys {
    by_digest: OrdMap<KeyDigest, RefusedKey>,
    /// Oldest first. They are kept by user, so that a flood from one user evicts only that user's refusals.
    by_user: OrdMap<UserName, OrdSet<(Time, KeyDigest)>>,
}

impl RefusedKeys {
    pub fn get(&self, digest: KeyDigest) -> Option<&RefusedKey> {
        self.by_digest.get(&digest)
    }

    /// Sets or removes a refusal, and returns the one that was there.
    pub fn put(&mut self, digest: KeyDigest, new: Option<RefusedKey>) -> Option<RefusedKey> {
        let old = self.by_digest.remove(&digest);
        if let Some(old) = &old
            && let Some(of_user) = self.by_user.get_mut(&old.user)
        {
            of_user.remove(&(old.at, digest));
            if of_user.is_empty() {
                self.by_user.remove(&old.user);
            }
        }
        if let Some(new) = new {
            self.by_user.entry(new.user.clone()).or_default().insert((new.at, digest));
            self.by_digest.insert(digest, new);
        }
        old
    }

    /// The user's oldest refusals that must go if one more is added and at most `keep` are to remain.
    pub fn to_evict(&self, user: &UserName, keep: usize) -> Vec<KeyDigest> {
        let Some(of_user) = self.by_user.get(user) else { return Vec::new() };
        let excess = (of_user.len() + 1).saturating_sub(keep);
        of_user.iter().take(excess).map(|&(_, digest)| digest).collect()
    }

    /// The time of the refusal that has `count` older ones before it, or `limit` if that is earlier.
    pub fn time_after(&self, count: usize, mut limit: Time) -> Time {
        let mut oldest = BinaryHeap::new();
        for of_user in self.by_user.values() {
            for &(at, _) in of_user {
                if at >= limit {
                    break;
                }
                oldest.push(at);
                if oldest.len() > count {
                    limit = oldest.pop().unwrap_or(limit);
                }
            }
        }
        limit
    }

    pub fn older_than(&self, limit: Time) -> Vec<KeyDigest> {
        let old = self.by_user.values().flat_map(|of_user| of_user.iter().take_while(|(at, _)| *at < limit));
        old.map(|&(_, digest)| digest).collect()
    }
}
