//! G2 for a nested request: it has at least the minimum of each resource, and all of its tasks.

use super::error::InvalidPlacement;
use crate::model::fleet::{Fleet, kinds, memory_mib};
use crate::model::placement::{Placement, Share};
use crate::model::request::{NestedRequest, TaskCount, UseMode};

fn at_least(what: &'static str, asked: u64, offered: u64) -> Result<(), InvalidPlacement> {
    if offered < asked { Err(InvalidPlacement::WrongCount { what, asked, offered }) } else { Ok(()) }
}

/// The checks that need no knowledge of the fleet.
pub(super) fn check_nested(placement: &Placement, nested: &NestedRequest) -> Result<(), InvalidPlacement> {
    let total = |amount: &dyn Fn(&Share) -> u64| placement.shares.iter().map(amount).sum();
    at_least("nodes", 1, total(&|_| 1))?;
    at_least("cores", nested.min_held(kinds::CORE), total(&|share| share.cores.len().into()))?;
    at_least("GPUs", nested.min_held(kinds::GPU), total(&|share| share.gpus.len() as u64))?;
    placement.shares.iter().try_for_each(check_share)?;
    let groups = || placement.shares.iter().flat_map(|share| &share.task_groups);
    at_least("tasks", 1, groups().map(|group| u64::from(group.tasks)).sum())?;
    if groups().any(|group| group.command as usize >= nested.tasks.len().max(1)) {
        return Err(InvalidPlacement::InconsistentTasks);
    }
    for (command, spec) in (0..).zip(&nested.tasks) {
        let offered = groups().filter(|group| group.command == command).map(|group| u64::from(group.tasks)).sum();
        match spec.count {
            TaskCount::Total(asked) if offered != asked.into() => {
                return Err(InvalidPlacement::WrongCount { what: "tasks", asked: asked.into(), offered });
            }
            TaskCount::Total(_) => {}
            TaskCount::PerSlot(each) | TaskCount::PerResource(_, each) => at_least("tasks", each.into(), offered)?,
        }
    }
    Ok(())
}

fn check_share(share: &Share) -> Result<(), InvalidPlacement> {
    if share.cores.is_empty() {
        return Err(InvalidPlacement::WrongCountOnNode {
            node: share.node.clone(),
            what: "cores",
            asked: 1,
            offered: 0,
        });
    }
    let within = share.task_groups.iter().all(|group| {
        group.cores.is_subset(&share.cores) && group.gpus.iter().all(|position| (position as usize) < share.gpus.len())
    });
    let tasks: u64 = share.task_groups.iter().map(|group| u64::from(group.tasks)).sum();
    if within && tasks == share.tasks.into() { Ok(()) } else { Err(InvalidPlacement::InconsistentTasks) }
}

/// The checks that need the fleet, which knows which types are pools or groups, and how large a whole node is.
pub(crate) fn check_on_fleet(
    placement: &Placement,
    nested: &NestedRequest,
    fleet: &Fleet,
) -> Result<(), InvalidPlacement> {
    let claims = || placement.claims.pools.iter().chain(&placement.claims.groups);
    let claimed = |kind: &str| {
        claims().filter(|claim| claim.kind.as_str() == kind).fold(0, |sum, claim| claim.amount.saturating_add(sum))
    };
    let branches = nested.flattened();
    let min_exclusive = |is_wanted: &dyn Fn(&str) -> bool| {
        let exclusive =
            branches.iter().filter(|(branch, mode, _)| *mode == UseMode::Exclusive && is_wanted(branch.kind.as_str()));
        exclusive.fold(0, |sum, (.., min)| min.saturating_add(sum))
    };
    let is_whole = |share: &&Share| {
        fleet.node(share.node.as_str()).is_some_and(|node| node.spec.bookable_cores().is_subset(&share.cores))
    };
    at_least("whole nodes", min_exclusive(&kinds::is_node), placement.shares.iter().filter(is_whole).count() as u64)?;

    let mut min_mib: u64 = 0;
    for &(branch, _, min) in branches.iter().filter(|(_, mode, _)| *mode != UseMode::PassThrough) {
        let kind = branch.kind.as_str();
        let is_group = !branch.with.is_empty() || matches!(kind, kinds::CLUSTER | kinds::RACK);
        let asked = match kind {
            kinds::MEMORY => {
                min_mib = min_mib.saturating_add(memory_mib(min, &branch.unit).unwrap_or(0));
                continue;
            }
            kinds::CLUSTER | kinds::RACK => min_exclusive(&|other| other == kind),
            _ if !fleet.graph().can_claim(kind) => continue,
            _ if is_group => min_exclusive(&|other| other == kind),
            _ => nested.min_held(kind),
        };
        if claimed(kind) < asked {
            return Err(InvalidPlacement::TooLittleOf { kind: branch.kind.clone(), asked, offered: claimed(kind) });
        }
    }
    // If the graph describes a node's memory, it is claimed as a pool, in the units of the graph.
    if claimed(kinds::MEMORY) >= nested.min_held(kinds::MEMORY) {
        return Ok(());
    }
    at_least("MiB of memory", min_mib, placement.shares.iter().map(|share| share.memory_mib).sum())
}
