//! Suggests changes with which a nested request that can never fit would. Each is checked against the idle fleet.

use std::collections::VecDeque;

use berth_ledger::work::Budget;
use berth_ledger::{Branch, Count, NestedRequest, Node, Resources};

use super::build_tree::{self, FleetState};
use super::feasibility::{self, summary};
use super::matcher::Matcher;
use super::query::Query;
use super::shares;
use super::supply::tree_size;
use super::try_match::SMALL_TREE;
use crate::placement::context::PlanContext;
use crate::placement::effort::SEARCH_BUDGET;
use crate::placement::error::Suggestion;

const MAX_TRIES: usize = 8;

pub(crate) fn what_would_fit(context: PlanContext, resources: &Resources, nested: &NestedRequest) -> Vec<Suggestion> {
    let mut suggestions = Vec::new();
    if let Some(smaller) = with_lower_counts(context, resources, nested) {
        suggestions.push(Suggestion::Nested { summary: summary(&smaller.branches) });
    }
    let unconstrained = NestedRequest { constraint: None, ..nested.clone() };
    if nested.constraint.is_some() && fits_cheaply(&Query::new(context, resources, &unconstrained)) {
        suggestions.push(Suggestion::Without("its constraints"));
    }
    suggestions
}

/// On a large fleet it tries only samples of the nodes, so it may miss a fit.
fn fits_cheaply(query: &Query) -> bool {
    let size: usize = query.context.fleet.nodes().map(|node| tree_size(node)).sum();
    if size <= SMALL_TREE { feasibility::check(query).is_ok() } else { feasibility::match_on_samples(query).is_ok() }
}

/// Lowers as few counts as it can, each to the most that a failed match found.
fn with_lower_counts(context: PlanContext, resources: &Resources, nested: &NestedRequest) -> Option<NestedRequest> {
    let mut waiting = VecDeque::from([nested.clone()]);
    let query = Query::new(context, resources, nested);
    // On a large fleet, only as many nodes are looked at as keep all the tries together cheap.
    let mut size = 0;
    let has_room = |node: &&Node| {
        size += tree_size(node);
        size <= SMALL_TREE / 2
    };
    let nodes = Vec::from_iter(query.admitted().take_while(has_room));
    let has_seen_all = size <= SMALL_TREE / 2;
    let budget = Budget::of(SEARCH_BUDGET / 2);
    for _ in (0..MAX_TRIES).take_while(|_| !budget.is_spent()) {
        let tried = waiting.pop_front()?;
        // The nodes that were left out might have allowed the outermost counts.
        if !has_seen_all && tried.branches.iter().zip(&nested.branches).any(|(tried, asked)| tried.count != asked.count)
        {
            continue;
        }
        let query = Query::new(context, resources, &tried);
        let tree = build_tree::tree(&query, FleetState::Idle, &nodes);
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
