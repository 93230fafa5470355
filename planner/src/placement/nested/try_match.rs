//! One try to match a request, on given nodes at a given time.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use berth_ledger::{Node, natural_order};

use super::build_tree::{self, FleetState};
use super::matcher::Matcher;
use super::query::Query;
use super::shares::{self, Matched};
use super::supply::{Candidate, Supply, tree_size};
use crate::placement::match_error::MatchError;

/// A tree of up to this many vertices is cheap. On more nodes than that, a match is first tried on the likeliest.
pub(super) const SMALL_TREE: usize = 50_000;

pub(super) fn try_match<'a>(
    query: &Query<'a>,
    state: FleetState<'a, '_>,
    nodes: &[&'a Node],
) -> Result<Matched, MatchError> {
    let tree = build_tree::tree(query, state, nodes);
    let mut matcher = Matcher::new(&tree, query.ranking);
    let found = matcher.satisfy_all(&query.nested.branches).ok_or_else(|| matcher.why_not())?;
    shares::from_match(query, &tree, &found)
}

/// Matches on as few of the `candidates` as will do, so that the cost follows the request and not the fleet. `supply`
/// counts all of them.
pub(super) fn match_among<'a>(
    query: &Query<'a>,
    state: FleetState<'a, '_>,
    supply: &Supply,
    mut candidates: Vec<&Candidate<'a>>,
) -> Result<Matched, MatchError> {
    let is_large = candidates.iter().map(|candidate| tree_size(candidate.node)).sum::<usize>() > SMALL_TREE;
    if is_large && query.requirements.takes_up_to < candidates.len() as u64 {
        sort_likeliest_first(query, supply, &mut candidates);
        let (offered, withheld) = candidates.split_at(enough_of(query, supply, &candidates));
        // If this fails, all are tried. That is worth risking only if it saves much.
        if offered.len() < withheld.len()
            && let Ok(matched) = match_on(query, state, offered, withheld)
        {
            return Ok(matched);
        }
    }
    match_on(query, state, &candidates, &[])
}

fn match_on<'a>(
    query: &Query<'a>,
    state: FleetState<'a, '_>,
    offered: &[&Candidate<'a>],
    withheld: &[&Candidate<'a>],
) -> Result<Matched, MatchError> {
    match state {
        FleetState::During { window, usable, .. } if query.requirements.wants_every_node => {
            let withheld = BTreeSet::from_iter(withheld.iter().filter(|it| it.is_usable).map(|it| &it.node.spec.name));
            let state = FleetState::During { window, usable, withheld: &|node| withheld.contains(&node.spec.name) };
            try_match(query, state, &Vec::from_iter(query.context.fleet.nodes().map(|node| &**node)))
        }
        _ => try_match(query, state, &Vec::from_iter(offered.iter().map(|candidate| candidate.node))),
    }
}

/// The nodes that are of use come first, group by group if groups matter, and in about the order of the match policy.
fn sort_likeliest_first(query: &Query, supply: &Supply, candidates: &mut [&Candidate]) {
    let (graph, ranking) = (query.context.fleet.graph(), query.ranking);
    let id = |candidate: &&Candidate| {
        let name = &candidate.node.spec.name;
        graph.position_of_node(name).map_or(natural_order(name.as_str()).1, |at| graph.vertices()[at].vertex.id).into()
    };
    ranking.sort(candidates, id);
    if ranking.spreads() {
        let holds = |node: &Node| query.context.calendar.timeline(&node.spec.name).map_or(0, |it| it.holds().len());
        candidates.sort_by_cached_key(|candidate| holds(candidate.node));
    }
    let mut turns = BTreeMap::new();
    for (turn, candidate) in candidates.iter().enumerate() {
        turns.entry(candidate.group.clone()).or_insert(turn);
    }
    candidates.sort_by_cached_key(|candidate| (Reverse(supply.has_use_for(candidate)), turns[&candidate.group]));
}

/// How many of the first candidates fill a small tree, and may be enough for the request.
fn enough_of(query: &Query, all: &Supply, candidates: &[&Candidate]) -> usize {
    let (mut supply, mut size) = (all.emptied(), 0);
    let last = (1..).zip(candidates).position(|(count, candidate)| {
        supply.add(candidate);
        size += tree_size(candidate.node);
        size >= SMALL_TREE && count >= query.requirements.takes_up_to && supply.may_suffice()
    });
    last.map_or(candidates.len(), |at| at + 1)
}
