//! Records and prunes request keys.

use super::transaction::{Transaction, Undo};
use crate::base::{Time, UserName};
use crate::model::keys::{KeyDigest, RefusedKey};

impl Transaction<'_> {
    pub(super) fn record_refused_key(&mut self, user: &UserName, digest: KeyDigest, keep: u32) {
        let own = self.ledger.refused_keys.by_user.get(user);
        let excess = own.map_or(0, |own| (own.len() + 1).saturating_sub(keep as usize));
        for (_, oldest) in Vec::from_iter(own.into_iter().flatten().copied().take(excess)) {
            self.put_refused_key(oldest, None);
        }
        self.put_refused_key(digest, Some(RefusedKey { user: user.clone(), at: self.ledger.header.time }));
    }

    pub(super) fn prune_refused_keys(&mut self, before: Time) {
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
