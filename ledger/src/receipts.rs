//! Request keys that have been used, so that a retry has no second effect (G3).

use std::collections::{BTreeMap, BTreeSet};

use crate::{AllocationId, NodeName, RequestKey, Span, Time, UserName};

/// How long a key is remembered, at least.
pub const KEY_LIFETIME: Span = Span::from_days(1);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Receipt {
    pub user: UserName,
    pub key: RequestKey,
    /// A hash of the request, which tells a retry from another request under the same key.
    pub digest: u128,
    pub at: Time,
    pub allocation: Option<AllocationId>,
    pub step: u32,
    /// Where that step was put. Its allocation forgets that when it ends, and a retry may come later.
    pub step_tasks: Vec<(NodeName, u32)>,
}

type Scope = (UserName, RequestKey);

#[derive(Clone, Debug, Default)]
pub(crate) struct Receipts {
    by_key: BTreeMap<Scope, Receipt>,
    by_age: BTreeSet<(Time, Scope)>,
}

impl Receipts {
    pub fn get(&self, user: &UserName, key: &RequestKey) -> Option<&Receipt> {
        self.by_key.get(&(user.clone(), key.clone()))
    }

    pub fn oldest(&self) -> Option<&Receipt> {
        self.by_key.get(&self.by_age.first()?.1)
    }

    pub fn insert(&mut self, receipt: Receipt) {
        let scope = (receipt.user.clone(), receipt.key.clone());
        self.by_age.insert((receipt.at, scope.clone()));
        self.by_key.insert(scope, receipt);
    }

    pub fn remove(&mut self, receipt: &Receipt) {
        let scope = (receipt.user.clone(), receipt.key.clone());
        self.by_key.remove(&scope);
        self.by_age.remove(&(receipt.at, scope));
    }
}
