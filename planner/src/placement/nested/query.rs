//! A nested request, with all that is worked out once for every try to match it.

use std::collections::BTreeMap;

use berth_ledger::{Constraint, NestedRequest, Node, NodeName, NodeSpec, Resources};

use super::match_policy::Ranking;
use super::requirements::Requirements;
use crate::placement::context::PlanContext;

pub(super) struct Query<'a> {
    pub context: PlanContext<'a>,
    pub resources: &'a Resources,
    pub nested: &'a NestedRequest,
    pub requirements: Requirements<'a>,
    pub ranking: Ranking,
    /// Each node's Flux rank. It is empty unless the constraint names ranks.
    ranks: BTreeMap<&'a NodeName, u32>,
}

impl<'a> Query<'a> {
    pub fn new(context: PlanContext<'a>, resources: &'a Resources, nested: &'a NestedRequest) -> Self {
        let ranking = Ranking(nested.match_policy.unwrap_or(context.policy.match_policy));
        let requirements = Requirements::of(context, resources, nested, ranking);
        let uses_ranks = nested.constraint.as_ref().is_some_and(|constraint| constraint.uses_ranks());
        let ranks = if uses_ranks { context.fleet.ranks() } else { BTreeMap::new() };
        Self { context, resources, nested, requirements, ranking, ranks }
    }

    /// The nodes that its constraints allow.
    pub fn admitted(&self) -> impl Iterator<Item = &'a Node> {
        self.context.fleet.nodes().map(|node| &**node).filter(|node| self.admits(&node.spec))
    }

    pub fn admits(&self, node: &NodeSpec) -> bool {
        let Resources { named_nodes, excluded_nodes, .. } = self.resources;
        let meets = |constraint: &Constraint| constraint.admits(node, self.ranks.get(&node.name).copied());
        self.resources.admits(node)
            && (named_nodes.is_empty() || named_nodes.contains(&node.name))
            && !excluded_nodes.contains(&node.name)
            && self.nested.constraint.as_ref().is_none_or(meets)
    }
}
