//! The rules of `apply` for pools and exclusive groups (G1).

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::base::{Time, Window};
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

fn check_pools_exist(graph: &Graph, claims: &Claims) -> Result<(), ApplyError> {
    let is_there = |claim: &Claim| {
        graph.at(claim.path.as_str()).is_some_and(|GraphVertex { vertex, role, .. }| {
            *role == GraphRole::Pool && vertex.kind == claim.kind && claim.amount <= vertex.size
        })
    };
    match claims.pools.iter().find(|claim| !is_there(claim)) {
        Some(claim) => Err(ApplyError::UnknownPool { path: claim.path.clone(), amount: claim.amount }),
        None => Ok(()),
    }
}

/// Stored windows are compared as booked: one that is still in use past its end is no fault of the next.
pub(super) fn check_stored_claims(ledger: &Ledger, claims: &Claims, window: Window) -> Result<(), ApplyError> {
    check_pools_exist(ledger.fleet().graph(), claims)?;
    for claim in &claims.pools {
        let size = ledger.fleet().graph().at(claim.path.as_str()).map_or(0, |pool| pool.vertex.size);
        let others = ledger.calendar().claims_on(claim.path.as_str()).iter();
        let others = others.filter(|other| other.hold.window.overlaps(window));
        let taken_at = |time: Time| {
            let present = others.clone().filter(|other| other.hold.window.contains(time));
            present.fold(claim.amount, |sum, other| sum.saturating_add(other.amount))
        };
        let is_rival = |other: &&ClaimHold| {
            claim.exclusive || other.exclusive || taken_at(other.hold.window.start.max(window.start)) > size
        };
        if let Some(other) = others.clone().find(is_rival) {
            return Err(ApplyError::AlreadyClaimed { path: claim.path.clone(), holder: other.hold.holder });
        }
    }
    Ok(())
}

/// A pool that is claimed stays, and does not shrink. While a group is claimed, no node may change groups.
pub(super) fn check_graph_change(ledger: &Ledger, graph: &Graph) -> Result<(), ApplyError> {
    let old = ledger.fleet().graph();
    let holders: BTreeSet<_> = ledger.calendar().all_claims().map(|claimed| claimed.hold.holder).collect();
    for holder in holders {
        let Some(Placement { claims, .. }) = ledger.live(holder)?.placement().map(Arc::as_ref) else { continue };
        let is_kept = |claim: &&Claim| match (old.at(claim.path.as_str()), graph.at(claim.path.as_str())) {
            (Some(old), Some(new)) => {
                new.role == GraphRole::Pool && new.vertex.kind == old.vertex.kind && new.vertex.size >= old.vertex.size
            }
            _ => false,
        };
        let regroups = |node: &Arc<Node>| old.group_of(&node.spec) != graph.group_of(&node.spec);
        let group = claims.groups.first().filter(|_| ledger.fleet().nodes().any(regroups));
        if let Some(claim) = claims.pools.iter().find(|claim| !is_kept(claim)).or(group) {
            return Err(ApplyError::StillClaimed { path: claim.path.clone(), holder });
        }
    }
    Ok(())
}
