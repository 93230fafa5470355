//! What an allocation waits for, in words and as data. The planner works it out.

use crate::base::{AllocationId, Label, NodeName};
use crate::model::policy::Payer;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Explanation {
    pub reason: String,
    pub blocked_by: Vec<AllocationId>,
    /// `None` if it waits for nothing.
    pub obstacle: Option<Obstacle>,
    pub facts: WaitFacts,
}

/// The check that keeps it waiting. `berth.v1.Obstacle` describes each.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Obstacle {
    Dependency,
    Throttle,
    Hardware,
    Held,
    Resources,
    BeginTime,
    Reservation,
    UserCap,
    AccountCap,
    Bound,
    Access,
    Gap,
    Deadline,
    Queue,
    Nodes,
    Tasks,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct WaitFacts {
    /// The payer whose cap or bound applies, or the account that its user may no longer use.
    pub payer: Option<Payer>,
    /// The key of the policy that applies, and its value.
    pub rule: Option<(&'static str, u64)>,
    /// The first few nodes that it waits for.
    pub nodes: Vec<NodeName>,
    /// The partitions that its user may no longer use.
    pub partitions: Vec<Label>,
}

impl Obstacle {
    pub fn because(self, reason: impl Into<String>) -> Explanation {
        Explanation { obstacle: Some(self), ..reason.into().into() }
    }
}

impl From<String> for Explanation {
    fn from(reason: String) -> Self {
        Self { reason, ..Self::default() }
    }
}
