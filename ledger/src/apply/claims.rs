//! G1 for pools and groups: refuses a claim that exceeds a pool, or that overlaps a group which is held whole.

use std::cell::LazyCell;
use std::collections::BTreeSet;
use std::sync::Arc;

use crate::base::{Span, Time, UsageTimeline, Window};
use crate::calendar::ClaimHold;
use crate::error::ApplyError;
use crate::model::fleet::{Graph, GraphRole, GraphVertex, Node};
use crate::model::placement::{Claim, Claims, Placement};
use crate::state::{Ledger, Scope};

pub(super) fn check_claims_free(scope: &Scope, claims: &Claims, window: Window, now: Time) -> Result<(), ApplyError> {
    check_pools_exist(scope.fleet().graph(), claims)?;
    match scope.calendar().conflicting_holds(scope.fleet(), claims, window, now).first() {
        Some(&(path, hold)) => Err(ApplyError::AlreadyClaimed { path: path.clone(), holder: hold.holder }),
        None => Ok(()),
    }
}

/// Checks that the claims conflict with none that is still in use.
pub(super) fn check_claims_released(scope: &Scope, claims: &Claims) -> Result<(), ApplyError> {
    // A started hold blocks all earlier time too, and a mere booking does not. So only started ones reach this window.
    let first_instant = Window::starting(Time::MIN, Span::from_millis(1));
    check_claims_free(scope, claims, first_instant, Time::MIN)
}

fn check_pools_exist(graph: &Graph, claims: &Claims) -> Result<(), ApplyError> {
    let exists = |claim: &Claim| {
        graph.at(claim.path.as_str()).is_some_and(|GraphVertex { vertex, role, .. }| {
            *role == GraphRole::Pool && vertex.kind == claim.kind && claim.amount <= vertex.size
        })
    };
    match claims.pools.iter().find(|claim| !exists(claim)) {
        Some(claim) => Err(ApplyError::UnknownPool { path: claim.path.clone(), amount: claim.amount }),
        None => Ok(()),
    }
}

/// Checks the claims of a stored allocation as it is loaded.
///
/// Windows are compared as they were booked, because an allocation that overran its window is no fault of the next one.
pub(super) fn check_stored_claims(ledger: &Ledger, claims: &Claims, window: Window) -> Result<(), ApplyError> {
    check_pools_exist(ledger.fleet().graph(), claims)?;
    for claim in &claims.pools {
        let size = ledger.fleet().graph().at(claim.path.as_str()).map_or(0, |pool| pool.vertex.size);
        let others = ledger.calendar().claims_on(claim.path.as_str()).iter();
        let others = others.filter(|other| other.hold.window.overlaps(window));
        // If the pool would do for all of them at once, their windows do not matter.
        let mut taken = UsageTimeline::default();
        if others.clone().fold(claim.amount, |sum, other| sum.saturating_add(other.amount)) > size {
            others.clone().for_each(|other| taken.add(other.hold.window, other.amount));
        }
        let taken_at = |time: Time| taken.at(time).saturating_add(claim.amount);
        let conflicts = |other: &&ClaimHold| {
            claim.exclusive || other.exclusive || taken_at(other.hold.window.start.max(window.start)) > size
        };
        if let Some(other) = others.clone().find(conflicts) {
            return Err(ApplyError::AlreadyClaimed { path: claim.path.clone(), holder: other.hold.holder });
        }
    }
    Ok(())
}

/// A pool that is claimed must stay in the graph, and must not shrink. While a group is claimed, no node may change
/// groups.
pub(super) fn check_graph_change(ledger: &Ledger, graph: &Graph) -> Result<(), ApplyError> {
    let old = ledger.fleet().graph();
    let holders: BTreeSet<_> = ledger.calendar().all_claims().map(|claimed| claimed.hold.holder).collect();
    let regroups = |node: &Arc<Node>| old.group_of(&node.spec) != graph.group_of(&node.spec);
    let regroups_any_node = LazyCell::new(|| ledger.fleet().nodes().any(regroups));
    for holder in holders {
        let Some(Placement { claims, .. }) = ledger.live(holder)?.placement().map(Arc::as_ref) else { continue };
        let is_kept = |claim: &&Claim| match (old.at(claim.path.as_str()), graph.at(claim.path.as_str())) {
            (Some(old), Some(new)) => {
                new.role == GraphRole::Pool && new.vertex.kind == old.vertex.kind && new.vertex.size >= old.vertex.size
            }
            _ => false,
        };
        let regrouped = claims.groups.first().filter(|_| *regroups_any_node);
        let shrunk = claims.pools.iter().find(|claim| !is_kept(claim));
        if let Some(claim) = shrunk.or(regrouped) {
            return Err(ApplyError::StillClaimed { path: claim.path.clone(), holder });
        }
    }
    Ok(())
}
