//! The policy that users meet. An operator may tighten it while their work waits, and relaxes it when the faults are
//! over.

use std::sync::Arc;

use berth_ledger::{Account, Bounds, Caps, Entitlement, Partition, Policy, SharingPolicy, Span, UserRules};

use crate::call::{Op, USERS};
use crate::world::World;

impl World {
    pub fn random_policy(&mut self) -> Policy {
        let mut capped = || {
            let caps = Caps { gpus: self.one_in(2).then(|| self.rng.u64(1..=4)), ..Caps::default() };
            Entitlement { shares: self.rng.u32(1..=3), priority: 0, caps }
        };
        let lab =
            Account { users: USERS[1..].iter().map(|user| user.parse().unwrap()).collect(), entitlement: capped() };
        let sharing = SharingPolicy {
            accounts: [("lab".parse().unwrap(), lab)].into(),
            users: [(USERS[1].parse().unwrap(), UserRules { account: None, entitlement: capped() })].into(),
            ..SharingPolicy::default()
        };
        Policy {
            handover: Span::from_secs([6, 12, 30][self.rng.usize(..3)]),
            gpu_share: self.rng.bool(),
            bounds: Bounds { bookings_per_user: [0, 2, 64][self.rng.usize(..3)], ..Bounds::default() },
            half_life: Span::from_secs(60),
            sharing: Arc::new(sharing),
            ..Policy::default()
        }
    }

    /// The policy that the run's first call set.
    pub fn usual_policy(&self) -> Option<Policy> {
        match &self.calls.first()?.op {
            Op::SetPolicy(policy) => Some(policy.clone()),
            _ => None,
        }
    }

    /// The usual policy, with a shorter longest limit, less to reserve, or a user shut out of an account or a node.
    pub fn tighter_policy(&mut self) -> Option<Policy> {
        let mut policy = self.usual_policy()?;
        let (sharing, barred) = (Arc::make_mut(&mut policy.sharing), USERS[2]);
        let others = || USERS.iter().filter(|&&user| user != barred).map(|user| user.parse().unwrap()).collect();
        match self.rng.u8(..6) {
            0 | 1 => {
                let most = Span::from_secs(self.rng.u64(5..25));
                (policy.max_limit, policy.default_limit) = (most, most);
            }
            2 => policy.bounds.reserved_per_user = Span::from_secs(self.rng.u64(..10)),
            3 => sharing.accounts.values_mut().for_each(|account| account.users.retain(|user| user.as_str() != barred)),
            4 => {
                let private = Partition { nodes: [self.random_node()].into(), users: others(), ..Partition::default() };
                sharing.partitions.insert("private".parse().unwrap(), private);
            }
            _ => {}
        }
        self.checker.is_undisturbed &= self.usual_policy()?.sharing == policy.sharing;
        Some(policy)
    }

    /// The usual policy, if the ledger has a tighter one.
    pub fn relaxed_policy(&self) -> Option<Policy> {
        let current = self.checker.ledger().policy();
        let rules = |policy: &Policy| (policy.max_limit, policy.bounds, policy.sharing.clone());
        self.usual_policy().filter(|usual| *current != Policy::default() && rules(usual) != rules(current))
    }
}
