//! One try to match a request, on given nodes at a given time.

use berth_ledger::Node;

use super::build_tree::{self, FleetState};
use super::matcher::Matcher;
use super::query::Query;
use super::shares::{self, Matched};
use crate::placement::match_error::MatchError;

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
