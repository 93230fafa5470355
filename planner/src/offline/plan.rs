//! Builds a ledger from a described fleet, and previews a request on it.

use std::sync::Arc;

use berth_ledger::{
    Allocation, ApplyError, Calendar, Change, Explanation, Graph, Ledger, Node, NodeSpec, Policy, Time, UserName,
};

use super::existing::{ExistingAllocation, InvalidExisting, add_existing};
use crate::admission::SubmissionDraft;
use crate::error::{PolicyError, SchedulerError};
use crate::explain::preview;
use crate::placement::{MatchedVertex, NestedSearch, PlanContext};

pub struct OfflinePlan {
    pub allocation: Allocation,
    /// Has the fleet and the policy, and no allocations.
    pub ledger: Ledger,
    pub explanation: Explanation,
    /// For a nested request: the graph's vertices that it names, as Fluxion would list them.
    pub listed: Option<Vec<MatchedVertex>>,
}

#[derive(Debug, thiserror::Error)]
pub enum PlanError {
    /// `position` counts from 1.
    #[error("held allocation number {position}: {cause}")]
    InvalidExisting { position: usize, cause: InvalidExisting },
    #[error(transparent)]
    Rejected(#[from] SchedulerError),
}

impl PlanError {
    /// True if the fault is in the input, and not in what this fleet can do.
    pub fn is_malformed(&self) -> bool {
        match self {
            Self::InvalidExisting { .. } | Self::Rejected(SchedulerError::Refused(_)) => true,
            Self::Rejected(SchedulerError::InvalidRequest(invalid)) => invalid.is_malformed(),
            Self::Rejected(_) => false,
        }
    }
}

/// A fleet, and what is held on it.
pub struct Snapshot {
    /// Has the fleet and the policy, and no allocations.
    pub ledger: Ledger,
    pub calendar: Calendar,
}

impl Snapshot {
    pub fn new(
        nodes: impl IntoIterator<Item = Node>,
        graph: Arc<Graph>,
        policy: Policy,
        existing: Vec<ExistingAllocation>,
    ) -> Result<Self, PlanError> {
        let ledger = ledger_of(nodes, graph, policy).map_err(SchedulerError::from)?;
        let mut calendar = ledger.calendar().clone();
        for (position, allocation) in (1..).zip(existing) {
            add_existing(&ledger, &mut calendar, position, allocation)
                .map_err(|cause| PlanError::InvalidExisting { position, cause })?;
        }
        Ok(Self { ledger, calendar })
    }
}

fn ledger_of(nodes: impl IntoIterator<Item = Node>, graph: Arc<Graph>, policy: Policy) -> Result<Ledger, ApplyError> {
    let mut ledger = Ledger::default();
    let mut transaction = ledger.begin(Time::default())?;
    transaction.apply(Change::SetGraph(graph))?;
    transaction.apply(Change::SetPolicy(policy))?;
    for node in nodes {
        transaction.apply(Change::PutNode(Arc::new(node)))?;
    }
    transaction.commit()?;
    Ok(ledger)
}

/// Nodes in the condition in which they would join a cluster.
pub fn as_newly_joined(nodes: impl IntoIterator<Item = NodeSpec>, graph: &Graph) -> impl Iterator<Item = Node> {
    nodes.into_iter().map(|spec| Node { condition: graph.initial_condition(&spec), spec })
}

pub fn plan(
    nodes: impl IntoIterator<Item = NodeSpec>,
    graph: Arc<Graph>,
    policy: Policy,
    existing: Vec<ExistingAllocation>,
    user: UserName,
    draft: SubmissionDraft,
    now: Time,
) -> Result<OfflinePlan, PlanError> {
    let nodes = with_policy_partitions(nodes, &policy).map_err(SchedulerError::from)?;
    let Snapshot { ledger, calendar } = Snapshot::new(as_newly_joined(nodes, &graph), graph.clone(), policy, existing)?;
    let context = PlanContext { calendar: &calendar, ..PlanContext::of(&ledger, now) };
    let (allocation, explanation) = preview(context, user, false, draft)?;
    let resources = &allocation.request().resources;
    let search = resources.nested.as_ref().and_then(|tree| NestedSearch::new(context, resources, tree).ok());
    let listed = search.zip(allocation.placement()).map(|(search, placement)| search.listing(placement.window));
    Ok(OfflinePlan { allocation, ledger, explanation, listed })
}

fn with_policy_partitions(
    nodes: impl IntoIterator<Item = NodeSpec>,
    policy: &Policy,
) -> Result<Vec<NodeSpec>, PolicyError> {
    let with_partitions = |spec: NodeSpec| {
        Ok(NodeSpec { partitions: policy.sharing.all_partitions_of(&spec.name, spec.partitions)?, ..spec })
    };
    nodes.into_iter().map(with_partitions).collect()
}
