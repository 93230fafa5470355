//! One try to match a request, on given nodes at a given time.

use berth_ledger::Node;

use super::build::{self, FleetState};
use super::holdings::{self, Matched};
use super::matcher::Matcher;
use super::query::Query;
use crate::placement::match_error::MatchError;

pub(super) fn try_match<'a>(
    query: &Query<'a>,
    state: FleetState<'a, '_>,
    nodes: &[&'a Node],
) -> Result<Matched, MatchError> {
    let tree = build::tree(query, state, nodes);
    let mut matcher = Matcher::new(&tree, query.ranking);
    let found = matcher.satisfy_all(&query.nested.branches).ok_or_else(|| matcher.why_not())?;
    holdings::of(query, &tree, &found)
}
