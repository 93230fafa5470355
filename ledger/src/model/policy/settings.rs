//! The policy and its defaults. It is stored in the ledger, so a failover cannot change it.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::error::InvalidPolicy;
use super::sharing::{Bounds, SharingPolicy};
use crate::base::{Label, Span};

/// The unit in which CPUs are allocated: a job's CPUs are rounded up to whole units.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum AllocationUnit {
    /// Reports the exact CPUs asked for, but never splits a core between jobs.
    Cpu,
    #[default]
    Core,
    Socket,
    Node,
}

/// How a job's cores are picked inside a node.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum CoreOrder {
    /// From each socket in turn.
    #[default]
    Cyclic,
    /// From as few sockets as possible.
    Block,
}

/// What a request that names no memory gets.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum DefaultMemory {
    /// In proportion to its cores.
    #[default]
    Share,
    /// All of the node's memory.
    Node,
}

/// How a nested request's resources are chosen. All but the first are Fluxion's, under its names.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum MatchPolicy {
    /// The fullest nodes that will do, and on each the best connected GPUs.
    #[default]
    Tight,
    First,
    FirstNodeX,
    Low,
    High,
    LoNode,
    HiNode,
    LoNodeX,
    HiNodeX,
}

impl MatchPolicy {
    pub const NAMED: [(&str, Self); 9] = [
        ("tight", Self::Tight),
        ("first", Self::First),
        ("firstnodex", Self::FirstNodeX),
        ("low", Self::Low),
        ("high", Self::High),
        ("lonode", Self::LoNode),
        ("hinode", Self::HiNode),
        ("lonodex", Self::LoNodeX),
        ("hinodex", Self::HiNodeX),
    ];
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Policy {
    pub unit: AllocationUnit,
    pub core_order: CoreOrder,
    /// If true, a GPU request that names no CPUs gets a proportional share of each node's CPUs, and is placed on the
    /// fewest nodes and on one GPU type.
    pub gpu_share: bool,
    pub default_memory: DefaultMemory,
    pub match_policy: MatchPolicy,
    /// Time kept after a job's limit for stopping it and releasing its devices.
    pub handover: Span,
    pub default_limit: Span,
    pub max_limit: Span,
    pub bounds: Bounds,
    /// For fair share, past GPU use counts half as much after this long.
    pub half_life: Span,
    /// A running reservation in which nothing has run for this long is released.
    pub unused_reservation_grace: Option<Span>,
    /// How long an ended allocation is kept, at least.
    pub history: Span,
    /// How long a request key is remembered, at least.
    pub key_lifetime: Span,
    pub sharing: Arc<SharingPolicy>,
    /// Those of [`keys`](Self::keys) that the operator set. Only they are stored: the others follow the defaults.
    pub set_keys: BTreeSet<&'static str>,
}

/// These defaults are part of the cluster version, because replicas with different defaults would apply an entry
/// differently.
impl Default for Policy {
    fn default() -> Self {
        Self {
            unit: AllocationUnit::default(),
            core_order: CoreOrder::default(),
            gpu_share: true,
            default_memory: DefaultMemory::default(),
            match_policy: MatchPolicy::default(),
            handover: Span::from_secs(30),
            default_limit: Span::from_secs(3600),
            max_limit: Span::from_days(14),
            bounds: Bounds::default(),
            half_life: Span::from_days(7),
            unused_reservation_grace: None,
            history: Span::from_days(30),
            key_lifetime: Span::from_days(1),
            sharing: Arc::default(),
            set_keys: BTreeSet::new(),
        }
    }
}

/// Whether two policies agree on one key.
type KeyEquals = fn(&Policy, &Policy) -> bool;

impl Policy {
    /// The longest time limit that any policy may allow.
    pub const MAX_TIME_LIMIT: Span = Span::from_days(3650);

    /// The keys that have a default, as a policy file spells them.
    const KEYS: [(&str, KeyEquals); 18] = [
        ("unit", |a, b| a.unit == b.unit),
        ("core_order", |a, b| a.core_order == b.core_order),
        ("gpu_share", |a, b| a.gpu_share == b.gpu_share),
        ("default_memory", |a, b| a.default_memory == b.default_memory),
        ("match_policy", |a, b| a.match_policy == b.match_policy),
        ("handover_s", |a, b| a.handover == b.handover),
        ("default_limit_s", |a, b| a.default_limit == b.default_limit),
        ("max_limit_s", |a, b| a.max_limit == b.max_limit),
        ("half_life_s", |a, b| a.half_life == b.half_life),
        ("history_s", |a, b| a.history == b.history),
        ("key_lifetime_s", |a, b| a.key_lifetime == b.key_lifetime),
        ("bounds.bookings_per_user", |a, b| a.bounds.bookings_per_user == b.bounds.bookings_per_user),
        ("bounds.gpu_hours_per_user", |a, b| a.bounds.gpu_hours_per_user == b.bounds.gpu_hours_per_user),
        ("bounds.exact_windows_per_user", |a, b| a.bounds.exact_windows_per_user == b.bounds.exact_windows_per_user),
        ("bounds.bookings", |a, b| a.bounds.bookings == b.bounds.bookings),
        ("bounds.horizon_s", |a, b| a.bounds.horizon == b.bounds.horizon),
        ("bounds.reserved_per_user_s", |a, b| a.bounds.reserved_per_user == b.bounds.reserved_per_user),
        ("bounds.script_mib_per_user", |a, b| a.bounds.script_mib_per_user == b.bounds.script_mib_per_user),
    ];

    pub fn keys() -> impl Iterator<Item = &'static str> {
        Self::KEYS.into_iter().map(|(key, _)| key)
    }

    pub fn unset_keys(&self) -> impl Iterator<Item = &'static str> {
        Self::keys().filter(|key| !self.set_keys.contains(key))
    }

    /// The defaults, with `default_limit` capped at `max_limit` and `key_lifetime` capped at `history`.
    pub fn defaults_within(max_limit: Span, history: Span) -> Self {
        let defaults = Self::default();
        Self {
            default_limit: defaults.default_limit.min(max_limit),
            key_lifetime: defaults.key_lifetime.min(history),
            ..defaults
        }
    }

    /// Adds to `set_keys` each key whose value differs from its default.
    pub fn with_changed_keys_set(mut self) -> Self {
        let defaults = Self::defaults_within(self.max_limit, self.history);
        let changed = Vec::from_iter(Self::KEYS.into_iter().filter(|(_, equals)| !equals(&self, &defaults)));
        self.set_keys.extend(changed.into_iter().map(|(key, _)| key));
        self
    }

    /// The longest time limit in a partition, or on a node that is in none. It is never shorter than the default limit
    /// there.
    pub fn max_limit_in(&self, partition: Option<&Label>) -> Span {
        let rules = partition.and_then(|name| self.sharing.partitions.get(name));
        let default_limit = rules.and_then(|rules| rules.default_limit).unwrap_or(self.default_limit);
        rules.and_then(|rules| rules.max_limit).unwrap_or(self.max_limit.max(default_limit))
    }

    /// Checks the policy against this release's limits. It is for admission: `apply` accepts any policy.
    pub fn validate(&self) -> Result<(), InvalidPolicy> {
        // If the operator did not set `max_limit`, the limits that they did set may exceed its default.
        let is_max_set = self.set_keys.contains("max_limit_s") || self.max_limit != Self::default().max_limit;
        let ceiling = if is_max_set { self.max_limit } else { Self::MAX_TIME_LIMIT };
        let (second, minute) = (Span::from_secs(1), Span::from_secs(60));
        for (key, found, min, max) in [
            ("handover_s", self.handover, Span::ZERO, Span::from_secs(3600)),
            ("max_limit_s", self.max_limit, second, Self::MAX_TIME_LIMIT),
            ("default_limit_s", self.default_limit, second, ceiling),
            ("half_life_s", self.half_life, second, Span::from_days(3650)),
            ("history_s", self.history, minute, Span::from_days(3650)),
            // A retry is answered with its allocation, so the history must last at least as long as the key.
            ("key_lifetime_s", self.key_lifetime, minute, self.history),
            ("bounds.horizon_s", self.bounds.horizon, Span::ZERO, Span::from_days(36_500)),
            ("bounds.reserved_per_user_s", self.bounds.reserved_per_user, Span::ZERO, Span::from_days(36_500)),
            (
                "unused_reservation_grace_s",
                self.unused_reservation_grace.unwrap_or(second),
                second,
                Span::from_days(3650),
            ),
        ] {
            InvalidPolicy::check_range(|| key.into(), found, min, max)?;
        }
        self.sharing.validate(ceiling)
    }
}
