//! Accounts, partitions, caps and bounds: who may have how much, and who goes first.

use std::collections::{BTreeMap, BTreeSet};

use super::error::{InvalidPolicy, InvalidPolicyValue, TooManyPartitions};
use super::payer::Payer;
use crate::base::{Label, Name, NodeName, Span, UserName};
use crate::model::fleet::NodeSpec;

/// Limits on future bookings. A request that would exceed them waits in the queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bounds {
    pub bookings_per_user: u64,
    /// The most GPU-hours in one user's large bookings. Once it is reached, further large requests wait.
    pub gpu_hours_per_user: u64,
    /// Bookings with an exact start cannot wait in the queue, so they are counted separately, and further ones are
    /// refused.
    pub exact_windows_per_user: u64,
    pub bookings: u64,
    /// The longest wait that is promised.
    pub horizon: Span,
    /// The remaining time of one user's reservations may add up to the equivalent of the whole fleet for this long.
    pub reserved_per_user: Span,
    /// The most MiB of scripts, arguments and environments in one user's live jobs. Up to the same amount is kept for
    /// their ended jobs.
    pub script_mib_per_user: u64,
}

impl Default for Bounds {
    fn default() -> Self {
        Self {
            bookings_per_user: 64,
            gpu_hours_per_user: 256,
            exact_windows_per_user: 1000,
            bookings: 100_000,
            horizon: Span::from_days(90),
            reserved_per_user: Span::from_days(7),
            script_mib_per_user: 1024,
        }
    }
}

impl Bounds {
    pub fn script_bytes_per_user(self) -> u64 {
        self.script_mib_per_user.saturating_mul(1 << 20)
    }
}

/// Caps on a user or an account. `None` means no cap.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Caps {
    /// The most GPUs at any one instant, now or later.
    pub gpus: Option<u64>,
    /// The most GPU-hours that are booked and have not started.
    pub gpu_hours_ahead: Option<u64>,
    /// The most jobs that are queued or booked. Each task of an array counts.
    pub waiting_jobs: Option<u64>,
}

impl Caps {
    fn or(self, other: Self) -> Self {
        Self {
            gpus: self.gpus.or(other.gpus),
            gpu_hours_ahead: self.gpu_hours_ahead.or(other.gpu_hours_ahead),
            waiting_jobs: self.waiting_jobs.or(other.waiting_jobs),
        }
    }
}

/// What a user or an account is entitled to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entitlement {
    /// The weight for fair share: twice the shares earn twice the GPU-hours.
    pub shares: u32,
    /// A higher priority goes first, whatever the shares say.
    pub priority: i32,
    pub caps: Caps,
}

impl Default for Entitlement {
    fn default() -> Self {
        Self { shares: 1, priority: 0, caps: Caps::default() }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Account {
    /// The users who may charge the account. Empty means anyone.
    pub users: BTreeSet<UserName>,
    pub entitlement: Entitlement,
}

impl Account {
    pub fn is_open_to(&self, user: &UserName) -> bool {
        self.users.is_empty() || self.users.contains(user)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct UserRules {
    /// The account to charge when a request names none. `None` means the first account that lists the user.
    pub account: Option<Label>,
    pub entitlement: Entitlement,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Partition {
    /// Nodes that belong to the partition, in addition to those that name it in their own settings.
    pub nodes: BTreeSet<NodeName>,
    pub default_limit: Option<Span>,
    pub max_limit: Option<Span>,
    pub priority: i32,
    /// If any partition has this set, a request that names no partition uses those that have it.
    pub is_default: bool,
    /// If `users` and `accounts` are both empty, the partition is open to all. Otherwise a request's user or its
    /// account must be listed.
    pub users: BTreeSet<UserName>,
    pub accounts: BTreeSet<Label>,
}

impl Partition {
    pub fn is_open_to(&self, user: &UserName, account: Option<&Label>) -> bool {
        self.users.is_empty() && self.accounts.is_empty()
            || self.users.contains(user)
            || account.is_some_and(|account| self.accounts.contains(account))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SharingPolicy {
    pub partitions: BTreeMap<Label, Partition>,
    /// If this is empty, a request may name any account.
    pub accounts: BTreeMap<Label, Account>,
    pub users: BTreeMap<UserName, UserRules>,
    /// The default caps of each user. A cap in the user's own entry takes precedence.
    pub user_caps: Caps,
}

impl SharingPolicy {
    pub fn entitlement(&self, payer: &Payer) -> Entitlement {
        match payer {
            Payer::Account(name) => self.accounts.get(name).map(|account| account.entitlement).unwrap_or_default(),
            Payer::User(name) => {
                let own = self.users.get(name).map(|user| user.entitlement).unwrap_or_default();
                Entitlement { caps: own.caps.or(self.user_caps), ..own }
            }
        }
    }

    /// The partitions that list a node.
    pub fn partitions_of<'a>(&'a self, node: &'a NodeName) -> impl Iterator<Item = Label> + 'a {
        self.partitions.iter().filter(|(_, rules)| rules.nodes.contains(node)).map(|(name, _)| name.clone())
    }

    /// The partitions that a node names in its `own` settings, together with those that list the node.
    pub fn all_partitions_of(
        &self,
        node: &NodeName,
        own: BTreeSet<Label>,
    ) -> Result<BTreeSet<Label>, TooManyPartitions> {
        let own_count = own.len();
        let mut all = own;
        all.extend(self.partitions_of(node));
        // If the node's own are already too many, the policy is at fault only if it adds to them.
        if all.len() > own_count.max(NodeSpec::MAX_LABELS as usize) {
            return Err(TooManyPartitions { node: node.clone(), own: own_count, count: all.len() });
        }
        Ok(all)
    }

    /// `max_limit` is the longest time limit that a partition may have.
    pub(super) fn validate(&self, max_limit: Span) -> Result<(), InvalidPolicy> {
        self.check_names()?;
        self.check_partitions_per_node()?;
        for (name, partition) in &self.partitions {
            self.check_partition(name, partition, max_limit)?;
        }
        for (name, account) in &self.accounts {
            if account.entitlement.shares == 0 {
                return Err(InvalidPolicy::new(format!("accounts.{name}.shares"), InvalidPolicyValue::ZeroShares));
            }
        }
        self.users.iter().try_for_each(|(name, user)| self.check_user(name, user))
    }

    fn check_partition(&self, name: &Label, partition: &Partition, max_limit: Span) -> Result<(), InvalidPolicy> {
        let key = |field| format!("partitions.{name}.{field}");
        if let Some(unknown) = partition.accounts.iter().find(|account| !self.accounts.contains_key(*account)) {
            return Err(InvalidPolicy::new(key("accounts"), InvalidPolicyValue::UnknownAccount(unknown.clone())));
        }
        let second = Span::from_secs(1);
        if let Some(limit) = partition.max_limit {
            InvalidPolicy::check_range(|| key("max_limit_s"), limit, second, max_limit)?;
        }
        if let Some(limit) = partition.default_limit {
            InvalidPolicy::check_range(
                || key("default_limit_s"),
                limit,
                second,
                partition.max_limit.unwrap_or(max_limit),
            )?;
        }
        Ok(())
    }

    fn check_user(&self, name: &UserName, user: &UserRules) -> Result<(), InvalidPolicy> {
        let refuse = |field, cause| Err(InvalidPolicy::new(format!("users.{name}.{field}"), cause));
        if user.entitlement.shares == 0 {
            return refuse("shares", InvalidPolicyValue::ZeroShares);
        }
        let Some(account) = &user.account else { return Ok(()) };
        match self.accounts.get(account) {
            None => refuse("account", InvalidPolicyValue::UnknownAccount(account.clone())),
            Some(rules) if !rules.is_open_to(name) => {
                refuse("account", InvalidPolicyValue::UserNotInAccount(account.clone()))
            }
            Some(_) => Ok(()),
        }
    }

    /// Checks the lengths of names. References to accounts are skipped, because an over-long one is refused as
    /// undefined.
    fn check_names(&self) -> Result<(), InvalidPolicy> {
        fn check<'a, N: Name + 'a>(key: &str, names: impl IntoIterator<Item = &'a N>) -> Result<(), InvalidPolicy> {
            names
                .into_iter()
                .try_for_each(N::check_length)
                .map_err(|cause| InvalidPolicy::new(key, InvalidPolicyValue::LongName(cause)))
        }
        check("partitions", self.partitions.keys())?;
        check("partitions.nodes", self.partitions.values().flat_map(|partition| &partition.nodes))?;
        check("partitions.users", self.partitions.values().flat_map(|partition| &partition.users))?;
        check("accounts", self.accounts.keys())?;
        check("accounts.users", self.accounts.values().flat_map(|account| &account.users))?;
        check("users", self.users.keys())
    }

    fn check_partitions_per_node(&self) -> Result<(), InvalidPolicy> {
        let mut counts = BTreeMap::<&NodeName, u32>::new();
        for (name, partition) in &self.partitions {
            for node in &partition.nodes {
                let count = counts.entry(node).or_default();
                *count += 1;
                if *count > NodeSpec::MAX_LABELS {
                    let cause = InvalidPolicyValue::NodeInTooManyPartitions { node: node.clone(), count: *count };
                    return Err(InvalidPolicy::new(format!("partitions.{name}.nodes"), cause));
                }
            }
        }
        Ok(())
    }
}
