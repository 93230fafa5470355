//! The site's rules. They live in the ledger, so a failover cannot change them.

mod sharing;

use std::sync::Arc;

pub use sharing::{Account, Bounds, Caps, Entitlement, Partition, Sharing, UserRules};

use crate::Span;

/// What is handed out: a job's CPUs are rounded up to whole units.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Unit {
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
    /// All of the node's.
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
    pub unit: Unit,
    pub core_order: CoreOrder,
    /// A GPU request that names no CPUs gets its share of the node's, on the fewest nodes and one GPU type.
    pub gpu_share: bool,
    pub default_memory: DefaultMemory,
    pub match_policy: MatchPolicy,
    /// Time kept after a job's limit for stopping it and releasing its devices.
    pub handover: Span,
    pub default_limit: Span,
    pub max_limit: Span,
    pub bounds: Bounds,
    /// In which past use of GPUs comes to count half as much.
    pub half_life: Span,
    /// A running reservation in which nothing has run for this long is released.
    pub unused_reservation_grace: Option<Span>,
    /// How long an ended allocation is kept, at least.
    pub history: Span,
    /// How long a request key is remembered, at least.
    pub key_lifetime: Span,
    pub sharing: Arc<Sharing>,
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            unit: Unit::default(),
            core_order: CoreOrder::default(),
            gpu_share: true,
            default_memory: DefaultMemory::default(),
            match_policy: MatchPolicy::default(),
            handover: Span::from_secs(30),
            default_limit: Span::from_secs(3600),
            max_limit: Span::from_days(365),
            bounds: Bounds::default(),
            half_life: Span::from_days(7),
            unused_reservation_grace: None,
            history: Span::from_days(30),
            key_lifetime: Span::from_days(1),
            sharing: Arc::default(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{key}: {cause}")]
pub struct BadPolicy {
    /// As a policy file spells it, with dots between its tables.
    pub key: String,
    pub cause: String,
}

impl Policy {
    pub fn validate(&self) -> Result<(), BadPolicy> {
        let (second, minute) = (Span::from_secs(1), Span::from_secs(60));
        for (key, found, least, most) in [
            ("handover_s", self.handover, Span::ZERO, Span::from_secs(3600)),
            ("max_limit_s", self.max_limit, second, Span::from_days(3650)),
            ("default_limit_s", self.default_limit, second, self.max_limit),
            ("half_life_s", self.half_life, second, Span::from_days(3650)),
            ("history_s", self.history, minute, Span::from_days(3650)),
            // A retry is answered with its allocation, which must still be there.
            ("key_lifetime_s", self.key_lifetime, minute, self.history),
            ("bounds.horizon_s", self.bounds.horizon, Span::ZERO, Span::from_days(36_500)),
            (
                "unused_reservation_grace_s",
                self.unused_reservation_grace.unwrap_or(second),
                second,
                Span::from_days(3650),
            ),
        ] {
            if !(least..=most).contains(&found) {
                return Err(BadPolicy {
                    key: key.into(),
                    cause: format!("it is {found}; it must be between {least} and {most}"),
                });
            }
        }
        self.sharing.validate(self.max_limit).map_err(|(key, cause)| BadPolicy { key, cause })
    }
}
