//! Suggests changes with which a nested request that can never fit would. Each is checked against the idle fleet.

use std::collections::VecDeque;

use berth_ledger::{Branch, Count, NestedRequest, Resources};

use super::build_tree::{self, FleetState};
use super::feasibility::summary;
use super::matcher::Matcher;
use super::query::Query;
use super::search::NestedSearch;
use super::shares;
use crate::placement::context::PlanContext;
use crate::placement::error::Suggestion;

/// Bounds the nodes looked at in all. Each try builds a tree of the whole fleet, and the leader decides nothing else
/// meanwhile.
const MAX_NODE_VISITS: usize = 20_000;

pub(crate) fn what_would_fit(context: PlanContext, resources: &Resources, nested: &NestedRequest) -> Vec<Suggestion> {
    let mut suggestions = Vec::new();
    if let Some(smaller) = with_lower_counts(context, resources, nested) {
        suggestions.push(Suggestion::Nested { summary: summary(&smaller.branches) });
    }
    let unconstrained = NestedRequest { constraint: None, ..nested.clone() };
    if nested.constraint.is_some() && NestedSearch::new(context, resources, &unconstrained).is_ok() {
        suggestions.push(Suggestion::Without("its constraints"));
    }
    suggestions
}

/// Lowers as few counts as it can, each to the most that a failed match found.
fn with_lower_counts(context: PlanContext, resources: &Resources, nested: &NestedRequest) -> Option<NestedRequest> {
    let mut waiting = VecDeque::from([nested.clone()]);
    let max_tries = (MAX_NODE_VISITS / context.fleet.nodes().len().max(1)).clamp(2, 8);
    for _ in 0..max_tries {
        let tried = waiting.pop_front()?;
        let query = Query::new(context, resources, &tried);
        let tree = build_tree::tree(&query, FleetState::Idle, &Vec::from_iter(query.admitted()));
        let mut matcher = Matcher::new(&tree, query.ranking);
        match matcher.satisfy_all(&tried.branches) {
            Some(found) => return shares::from_match(&query, &tree, &found).is_ok().then(|| tried.clone()),
            None => {
                let lowered = each_lowered(&tried.branches, &|branch| matcher.most_found(branch));
                waiting.extend(lowered.into_iter().map(|branches| NestedRequest { branches, ..tried.clone() }));
            }
        }
    }
    None
}

/// One copy of `branches` for each count that can be lowered, outer counts first.
fn each_lowered(branches: &[Branch], most: &dyn Fn(&Branch) -> Option<u64>) -> Vec<Vec<Branch>> {
    let mut copies = Vec::new();
    for (at, branch) in branches.iter().enumerate() {
        let own = most(branch).map(|most| Branch { count: Count::exactly(most), ..branch.clone() });
        let inner = each_lowered(&branch.with, most).into_iter().map(|with| Branch { with, ..branch.clone() });
        for lowered in own.into_iter().chain(inner) {
            copies.push([&branches[..at], &[lowered], &branches[at + 1..]].concat());
        }
    }
    copies
}
