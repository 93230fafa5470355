//! Finds where and when a nested request fits.
//!
//! The stages: `outline` reads what the request needs of a fleet, `sweep` moves through time, `build` lays out what is
//! free then as a `tree`, `matcher` picks from that in the order of `ranking` and `affinity`, `holdings` turns the
//! picks into shares and claims, and `seats` puts the tasks on them.

mod advice;
mod affinity;
mod build;
mod holdings;
mod matcher;
mod never_fits;
mod outline;
mod ranking;
mod seats;
mod sweep;
mod tree;

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

pub(crate) use advice::what_would_fit;
use berth_ledger::{NestedRequest, Node, NodeName, NodeSpec, Placement, Resources, Span, Time, Window};
use build::FleetState;
use holdings::Matched;
pub use holdings::MatchedVertex;
use matcher::Matcher;
use outline::Outline;
use ranking::Ranking;

use crate::{NeverFitsError, PlanContext};

/// A nested request that the fleet could hold if it were idle and healthy.
pub(crate) struct NestedSearch<'a> {
    context: PlanContext<'a>,
    resources: &'a Resources,
    nested: &'a NestedRequest,
    outline: Outline,
    ranking: Ranking,
    /// Empty unless the constraint asks for them.
    ranks: BTreeMap<&'a NodeName, u32>,
}

impl<'a> NestedSearch<'a> {
    pub fn new(
        site: PlanContext<'a>,
        resources: &'a Resources,
        nested: &'a NestedRequest,
    ) -> Result<Self, NeverFitsError> {
        let search = Self::unchecked(site, resources, nested);
        never_fits::check(&search)?;
        Ok(search)
    }

    fn unchecked(site: PlanContext<'a>, resources: &'a Resources, nested: &'a NestedRequest) -> Self {
        let ranking = Ranking(nested.match_policy.unwrap_or(site.policy.match_policy));
        let outline = Outline::of(site, resources, nested, ranking);
        let uses_ranks = nested.constraint.as_ref().is_some_and(|constraint| constraint.uses_ranks());
        let ranks = if uses_ranks { site.fleet.ranks() } else { BTreeMap::new() };
        Self { context: site, resources, nested, outline, ranking, ranks }
    }

    pub fn earliest(
        &self,
        starts: RangeInclusive<Time>,
        (length, margin): (Span, Span),
        usable: &dyn Fn(&Node) -> bool,
    ) -> Option<Placement> {
        let (start, Matched { shares, claims, .. }) = sweep::earliest(self, starts, length, usable)?;
        Some(Placement::new(self.context.fleet, Window::starting(start, length), margin, shares, claims))
    }

    /// The vertices of the fleet's graph that a match for this window names, as Fluxion would list them.
    pub fn listing(&self, window: Window) -> Vec<MatchedVertex> {
        let matched = sweep::earliest(self, window.start..=window.start, window.length(), &|_| true);
        matched.map(|(_, matched)| matched.listed).unwrap_or_default()
    }

    fn admitted(&self) -> impl Iterator<Item = &'a Node> {
        self.context.fleet.nodes().map(|node| &**node).filter(|node| self.admits(&node.spec))
    }

    fn admits(&self, node: &NodeSpec) -> bool {
        let Resources { named_nodes, excluded_nodes, .. } = self.resources;
        let meets =
            |constraint: &berth_ledger::Constraint| constraint.admits(node, self.ranks.get(&node.name).copied());
        self.resources.admits(node)
            && (named_nodes.is_empty() || named_nodes.contains(&node.name))
            && !excluded_nodes.contains(&node.name)
            && self.nested.constraint.as_ref().is_none_or(meets)
    }

    /// The error says why not, in words.
    fn try_on(&self, scene: FleetState<'a, '_>, nodes: &[&'a Node]) -> Result<Matched, Vec<String>> {
        let tree = build::tree(self, scene, nodes);
        let mut matcher = Matcher::new(&tree, self.ranking);
        match matcher.satisfy_all(&self.nested.branches) {
            Some(found) => holdings::of(self, &tree, &found).map_err(|cause| vec![cause]),
            None => Err(matcher.obstacles()),
        }
    }
}
