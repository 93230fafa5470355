//! Checks a nested request against the idle fleet, and says why it could never hold it.

use std::collections::BTreeSet;

use berth_ledger::work::{self, Work};
use berth_ledger::{Branch, Devices, Need, kinds};

use super::build_tree::FleetState;
use super::query::Query;
use super::supply::{Candidate, Supply, tree_size};
use super::try_match::{SMALL_TREE, try_match};
use crate::placement::error::NeverFitsError;
use crate::placement::known_names::check_names;
use crate::placement::match_error::{MatchError, Shortfall};
use crate::placement::obstacle::Obstacle;

pub(super) fn check(query: &Query) -> Result<(), NeverFitsError> {
    let fleet = query.context.fleet;
    check_names(fleet, query.resources)?;
    check_types(query)?;
    let Err(shortfall) = match_on_samples(query) else { return Ok(()) };
    let nodes = Vec::from_iter(query.admitted());
    // On a small fleet, a match says more of what is wrong.
    let error = match shortfall.filter(|_| nodes.iter().map(|node| tree_size(node)).sum::<usize>() > SMALL_TREE) {
        Some(shortfall) => MatchError::TooLittle(vec![shortfall]),
        None => match try_match(query, FleetState::Idle, &nodes) {
            Ok(_) => return Ok(()),
            Err(error) => error,
        },
    };
    let mut obstacles = Vec::new();
    let ruled_out = fleet.nodes().len() - nodes.len();
    if ruled_out > 0 {
        obstacles.push(Obstacle::RuledOutByConstraints { nodes: ruled_out as u64 });
    }
    if !nodes.is_empty() {
        obstacles.push(Obstacle::NoMatch(error));
    }
    Err(NeverFitsError::TooLarge { asked: summary(&query.nested.branches), obstacles })
}

/// Most requests fit on the first few nodes that are large enough, so ever larger samples of those are tried.
///
/// If none matches, the error has the shortfall that rules a match on all the nodes out, if there is one.
pub(super) fn match_on_samples(query: &Query) -> Result<(), Option<Shortfall>> {
    let least_gpus = if let Need::Gpus(count) = query.requirements.need { count as usize } else { 0 };
    let (mut supply, mut seen, mut next_try) = (Supply::new(query, true), Vec::new(), 1);
    for node in query.admitted().filter(|node| node.spec.gpus.len() >= least_gpus) {
        work::count(Work::Lookup, 2);
        supply.add(seen.push_mut(Candidate::new(query, node, true, &Devices::all_of(&node.spec))));
        if seen.len() < next_try || !supply.may_suffice() {
            continue;
        }
        let sample = Vec::from_iter(seen.iter().filter(|it| supply.has_use_for(it)).map(|candidate| candidate.node));
        let is_large = sample.iter().map(|node| tree_size(node)).sum::<usize>() > SMALL_TREE / 4;
        // A large sample is not worth a try of its own if it is most of the fleet.
        if !(is_large && 2 * sample.len() > query.context.fleet.nodes().len())
            && try_match(query, FleetState::Idle, &sample).is_ok()
        {
            return Ok(());
        }
        if is_large {
            return Err(None);
        }
        next_try = 4 * seen.len();
    }
    Err(supply.shortfall())
}

fn check_types(query: &Query) -> Result<(), NeverFitsError> {
    use kinds::{CLUSTER, CORE, GPU, MEMORY, NODE, RACK, SLOT, SOCKET};
    const ON_EVERY_FLEET: [&str; 8] = [CLUSTER, RACK, NODE, SOCKET, CORE, GPU, MEMORY, SLOT];
    let graph = query.context.fleet.graph();
    let described = || graph.vertices().iter().map(|graph_vertex| graph_vertex.vertex.kind.as_str());
    let is_known =
        |kind: &str| ON_EVERY_FLEET.contains(&kind) || graph.can_claim(kind) || described().any(|known| known == kind);
    match query.nested.flattened().into_iter().find(|(branch, ..)| !is_known(branch.kind.as_str())) {
        Some((branch, ..)) => {
            let known: BTreeSet<_> = ON_EVERY_FLEET.into_iter().chain(described()).collect();
            Err(NeverFitsError::UnknownType {
                asked: branch.kind.clone(),
                known: known.into_iter().map(Into::into).collect(),
            })
        }
        None => Ok(()),
    }
}

/// The request in short, such as `node[2] > slot[4] > (core[8], gpu[1])`.
pub(super) fn summary(branches: &[Branch]) -> String {
    let one = |branch: &Branch| {
        let more = if branch.count.is_exact() { "" } else { "+" };
        let head = format!("{}[{}{more}]", branch.kind, branch.count.min_value());
        match branch.with.len() {
            0 => head,
            1 => format!("{head} > {}", summary(&branch.with)),
            _ => format!("{head} > ({})", summary(&branch.with)),
        }
    };
    Vec::from_iter(branches.iter().map(one)).join(", ")
}
