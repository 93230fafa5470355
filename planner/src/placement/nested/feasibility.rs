//! Checks a nested request against the idle fleet, and says why it could never hold it.

use std::collections::BTreeSet;

use berth_ledger::{Branch, Need, kinds};

use super::build_tree::FleetState;
use super::query::Query;
use super::try_match::try_match;
use crate::placement::error::NeverFitsError;
use crate::placement::known_names::check_names;
use crate::placement::obstacle::Obstacle;

pub(super) fn check(query: &Query) -> Result<(), NeverFitsError> {
    let fleet = query.context.fleet;
    check_names(fleet, query.resources)?;
    check_types(query)?;
    // Most requests fit on the first few nodes that are large enough, so ever larger samples of those are tried first.
    let least_gpus = if let Need::Gpus(count) = query.requirements.need { count as usize } else { 0 };
    let mut likely = query.admitted().filter(|node| node.spec.gpus.len() >= least_gpus).peekable();
    let mut sample = Vec::new();
    while likely.peek().is_some() {
        sample.extend(likely.by_ref().take(3 * sample.len() + 1));
        if likely.peek().is_some() && try_match(query, FleetState::Idle, &sample).is_ok() {
            return Ok(());
        }
    }
    let nodes = Vec::from_iter(query.admitted());
    let Err(error) = try_match(query, FleetState::Idle, &nodes) else { return Ok(()) };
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
