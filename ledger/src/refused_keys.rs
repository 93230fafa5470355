//! Writes that were refused, so that a try of one that is still on its way cannot take effect (G3).

use std::collections::{BTreeMap, BTreeSet};

use crate::transaction::Undo;
use crate::{KeyDigest, Ledger, Time, Transaction, UserName};

/// Who was refused, and when. It is kept under a digest of the key and the request.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RefusedKey {
    pub user: UserName,
    pub at: Time,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct RefusedKeys {
    by_digest: BTreeMap<KeyDigest, RefusedKey>,
    /// Oldest first. One user's flood pushes out only their own.
    by_user: BTreeMap<UserName, BTreeSet<(Time, KeyDigest)>>,
}

impl Ledger {
    pub fn refused_key(&self, digest: KeyDigest) -> Option<&RefusedKey> {
        self.refused_keys.by_digest.get(&digest)
    }

    /// Sets or removes one, unchecked, and returns what was there.
    pub(crate) fn put_refused_key(&mut self, digest: KeyDigest, new: Option<RefusedKey>) -> Option<RefusedKey> {
        let RefusedKeys { by_digest, by_user } = &mut self.refused_keys;
        let old = by_digest.remove(&digest);
        if let Some(old) = &old
            && let Some(own) = by_user.get_mut(&old.user)
            && own.remove(&(old.at, digest))
            && own.is_empty()
        {
            by_user.remove(&old.user);
        }
        if let Some(new) = new {
            by_user.entry(new.user.clone()).or_default().insert((new.at, digest));
            by_digest.insert(digest, new);
        }
        old
    }
}

impl Transaction<'_> {
    pub(crate) fn record_refused_key(&mut self, user: &UserName, digest: KeyDigest, keep: u32) {
        let own = self.ledger.refused_keys.by_user.get(user);
        let excess = own.map_or(0, |own| (own.len() + 1).saturating_sub(keep as usize));
        for (_, oldest) in Vec::from_iter(own.into_iter().flatten().copied().take(excess)) {
            self.put_refused_key(oldest, None);
        }
        self.put_refused_key(digest, Some(RefusedKey { user: user.clone(), at: self.ledger.header.time }));
    }

    pub(crate) fn prune_refused_keys(&mut self, before: Time) {
        let users = self.ledger.refused_keys.by_user.values();
        let old = users.flat_map(|own| own.iter().copied().take_while(|(at, _)| *at < before));
        for (_, digest) in Vec::from_iter(old) {
            self.put_refused_key(digest, None);
        }
    }

    fn put_refused_key(&mut self, digest: KeyDigest, new: Option<RefusedKey>) {
        let old = self.ledger.put_refused_key(digest, new);
        self.undo.push(Undo::RefusedKey(digest, old));
    }
}
