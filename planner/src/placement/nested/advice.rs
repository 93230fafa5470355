//! For a nested request that can never fit: changes to it that would, each checked against the idle fleet.

use std::collections::VecDeque;

use berth_ledger::{Branch, Count, NestedRequest, Resources};

use super::build::{self, FleetState};
use super::holdings;
use super::matcher::Matcher;
use super::never_fits::summary;
use super::query::Query;
use super::search::NestedSearch;
use crate::placement::context::PlanContext;

/// Each try lays out the whole fleet, and the leader decides nothing else meanwhile.
const NODE_VISITS: usize = 20_000;

/// Phrases such as "as node[4] > slot[1] > core[8]".
pub(crate) fn what_would_fit(context: PlanContext, resources: &Resources, nested: &NestedRequest) -> Vec<String> {
    let smaller = with_lower_counts(context, resources, nested)
        .map(|lowered_request| format!("as {}", summary(&lowered_request.branches)));
    let anywhere = NestedRequest { constraint: None, ..nested.clone() };
    let fits_anywhere = nested.constraint.is_some() && NestedSearch::new(context, resources, &anywhere).is_ok();
    smaller.into_iter().chain(fits_anywhere.then(|| "without its constraints".into())).collect()
}

/// Lowers as few counts as it can, each to the most that a failed match found.
fn with_lower_counts(context: PlanContext, resources: &Resources, nested: &NestedRequest) -> Option<NestedRequest> {
    let mut waiting = VecDeque::from([nested.clone()]);
    for _ in 0..(NODE_VISITS / context.fleet.nodes().len().max(1)).clamp(2, 8) {
        let tried = waiting.pop_front()?;
        let query = Query::new(context, resources, &tried);
        let tree = build::tree(&query, FleetState::Idle, &Vec::from_iter(query.admitted()));
        let mut matcher = Matcher::new(&tree, query.ranking);
        match matcher.satisfy_all(&tried.branches) {
            Some(found) => return holdings::of(&query, &tree, &found).is_ok().then(|| tried.clone()),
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
        copies.extend(own.into_iter().chain(inner).map(|new| [&branches[..at], &[new], &branches[at + 1..]].concat()));
    }
    copies
}
