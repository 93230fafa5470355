//! Holds on what is not part of one node: amounts of pools, and whole groups such as a rack.

use std::ops::Bound;

use super::fleet_calendar::Calendar;
use super::hold::{ClaimHold, ClaimsByPath, DeviceHold, fence};
use super::timeline::peak;
use crate::base::{AllocationId, Time, VertexPath, Window};
use crate::model::fleet::Fleet;
use crate::model::placement::{Claim, Claims};

impl Calendar {
    /// The claims on exactly this pool or group, at any time.
    pub fn claims_on(&self, path: &str) -> &[ClaimHold] {
        self.pools.get(path).or_else(|| self.groups.get(path)).map_or(&[], |claims| claims)
    }

    pub fn all_claims(&self) -> impl Iterator<Item = &ClaimHold> {
        self.pools.values().chain(self.groups.values()).flatten()
    }

    pub fn claims_during(&self, path: &str, window: Window, now: Time) -> impl Iterator<Item = &ClaimHold> + use<'_> {
        self.claims_on(path).iter().filter(move |claim_hold| claim_hold.hold.blocked_window(now).overlaps(window))
    }

    /// What is left of a pool at the fullest instant of `window`.
    pub fn pool_free(&self, path: &str, size: u64, window: Window, now: Time) -> u64 {
        let taken = |claim_hold: &ClaimHold| {
            (claim_hold.hold.blocked_window(now), if claim_hold.exclusive { size } else { claim_hold.amount })
        };
        size.saturating_sub(peak(self.claims_during(path, window, now).map(taken)))
    }

    /// The holds that conflict with `claims` during `window`, each with the claimed path that it blocks.
    pub fn conflicting_holds<'a>(
        &'a self,
        fleet: &'a Fleet,
        claims: &'a Claims,
        window: Window,
        now: Time,
    ) -> Vec<(&'a VertexPath, &'a DeviceHold)> {
        let mut conflicts = Vec::new();
        let holds_on =
            |path: &VertexPath| self.claims_during(path.as_str(), window, now).map(|claim_hold| &claim_hold.hold);
        for Claim { path, amount, exclusive, .. } in &claims.pools {
            let size = fleet.graph().at(path.as_str()).map_or(0, |pool| pool.vertex.size);
            if *exclusive || self.pool_free(path.as_str(), size, window, now) < *amount {
                conflicts.extend(holds_on(path).map(|hold| (path, hold)));
            }
        }
        for Claim { path, .. } in claims.pools.iter().chain(&claims.groups) {
            let above = path.with_ancestors().filter_map(|above| Some(self.groups.get_key_value(above)?.0));
            conflicts.extend(above.flat_map(holds_on).map(|hold| (path, hold)));
        }
        for Claim { path, .. } in &claims.groups {
            let below = [&self.pools, &self.groups].into_iter().flat_map(|claims| paths_within(claims, path));
            let timelines = fleet.nodes_within(path).filter_map(|node| self.timeline(&node.name));
            let on_nodes = timelines.flat_map(|timeline| timeline.holds_during(window, now));
            conflicts.extend(below.flat_map(holds_on).chain(on_nodes).map(|hold| (path, hold)));
        }
        conflicts
    }

    /// Adds claims without checking them. A claim on a group also puts a fence on each of its nodes, whether or not the
    /// holder uses that node.
    pub fn add_claims(&mut self, fleet: &Fleet, holder: AllocationId, window: Window, started: bool, claims: &Claims) {
        let hold = DeviceHold::without_devices(holder, window, started);
        for (table, claims) in [(&mut self.pools, &claims.pools), (&mut self.groups, &claims.groups)] {
            for Claim { path, amount, exclusive, .. } in claims.iter().cloned() {
                table.entry(path).or_default().push(ClaimHold { hold: hold.clone(), amount, exclusive });
            }
        }
        for node in claims.groups.iter().flat_map(|group| fleet.nodes_within(&group.path)) {
            self.add(&node.name, fence(&hold, node));
        }
    }

    pub(crate) fn remove_claims(&mut self, fleet: &Fleet, holder: AllocationId, claims: &Claims) {
        for (table, claims) in [(&mut self.pools, &claims.pools), (&mut self.groups, &claims.groups)] {
            for Claim { path, .. } in claims {
                let Some(claim_hold) = table.get_mut(path) else { continue };
                claim_hold.retain(|claim_hold| claim_hold.hold.holder != holder);
                if claim_hold.is_empty() {
                    table.remove(path);
                }
            }
        }
        for node in claims.groups.iter().flat_map(|group| fleet.nodes_within(&group.path)) {
            self.edit(&node.name, Some((holder, true)), None);
        }
    }
}

fn paths_within<'a>(claims: &'a ClaimsByPath, group: &'a VertexPath) -> impl Iterator<Item = &'a VertexPath> {
    let from_group = claims.range::<_, str>((Bound::Included(group.as_str()), Bound::Unbounded)).map(|(path, _)| path);
    from_group.take_while(|path| path.as_str().starts_with(group.as_str())).filter(|path| group.contains(path))
}
