//! Where an allocation is placed: on the cluster, or inside a reservation, which is then a small fleet of its own.

use std::borrow::Cow;
use std::sync::Arc;

use super::derived_fleet::{DerivedFleet, KeptFleet};
use super::holdings::{changed_holdings, locate};
use super::ledger::Ledger;
use crate::base::{AllocationId, NodeName};
use crate::calendar::{Calendar, Devices, Timeline};
use crate::error::ApplyError;
use crate::model::allocation::Allocation;
use crate::model::completeness::FitError;
use crate::model::fleet::{Fleet, Node};
use crate::model::placement::{Placement, Share};
use crate::model::request::Kind;

/// Most reservations never have a job inside, so nothing is kept for one with no job and at most this many nodes. A
/// question about it builds its inside anew.
const MAX_NODES_NOT_KEPT: usize = 16;

pub enum Scope<'a> {
    Cluster(&'a Ledger),
    Inside { reservation: &'a Placement, inside: Box<Cow<'a, DerivedFleet>> },
}

/// The placement of a reservation that has its devices and has not begun to end.
fn open_reservation(allocation: &Allocation) -> Option<&Placement> {
    let is_open = allocation.submission.kind == Kind::Reservation && allocation.outcome().is_none();
    allocation.placement().filter(|_| is_open).map(Arc::as_ref)
}

impl Ledger {
    /// The cluster, or the inside of a reservation that has its devices and has not begun to end.
    pub fn scope(&self, within: Option<AllocationId>) -> Result<Scope<'_>, ApplyError> {
        let Some(id) = within else { return Ok(Scope::Cluster(self)) };
        let reservation = self.open_reservation(id).ok_or(ApplyError::NoOpenReservation(id))?;
        let build = || DerivedFleet::inside(&self.fleet, reservation, self.placed_inside(id).map(Arc::as_ref));
        let inside = match self.insides.get(&id) {
            Some(kept) => Cow::Borrowed(kept.get_or_build(build)),
            None => Cow::Owned(build()),
        };
        Ok(Scope::Inside { reservation, inside: Box::new(inside) })
    }

    /// The cluster as it would be if idle and healthy.
    pub fn idle_cluster(&self) -> &DerivedFleet {
        self.idle.get_or_build(|| DerivedFleet::idle(&self.fleet))
    }

    fn open_reservation(&self, id: AllocationId) -> Option<&Placement> {
        open_reservation(self.allocation(id)?)
    }
}

/// Keeping the derived fleets up to date. Each is called once the ledger has the change.
impl Ledger {
    pub(super) fn follow_node(&mut self, name: &NodeName, has_new_spec: bool) {
        if has_new_spec {
            self.idle.edit(|idle| idle.put_idle_node(name, self.fleet.node(name.as_str()).map(Arc::as_ref)));
        }
        let holds = self.calendar.timeline(name).filter(|_| !self.insides.is_empty()).map_or(&[][..], Timeline::holds);
        for id in Vec::from_iter(holds.iter().map(|hold| hold.holder).filter(|id| self.insides.contains_key(id))) {
            self.follow_share(id, name);
        }
    }

    pub(super) fn follow_graph(&mut self) {
        self.idle = KeptFleet::default();
        self.insides = self.insides.keys().map(|&id| (id, KeptFleet::default())).collect();
    }

    pub(super) fn follow_allocation(&mut self, id: AllocationId, versions: [Option<&Allocation>; 2]) {
        self.follow_reservation(id, versions.map(|version| version.and_then(open_reservation)));
        let [old, new] = versions.map(|version| version.and_then(|job| job.request().options.within));
        for within in old.into_iter().chain(new.filter(|_| new != old)) {
            let is_inside = |job: &&Allocation| job.request().options.within == Some(within);
            self.follow_job(within, id, versions.map(|version| version.filter(is_inside)));
        }
    }

    fn follow_reservation(&mut self, id: AllocationId, placements: [Option<&Placement>; 2]) {
        let has_same_nodes = |old: &Placement, new: &Placement| {
            old.shares.iter().map(|share| &share.node).eq(new.shares.iter().map(|share| &share.node))
        };
        match placements {
            [None, None] => {}
            [Some(old), Some(new)] if std::ptr::eq(old, new) => {}
            [Some(old), Some(new)] if old.claims == new.claims && has_same_nodes(old, new) => {
                for (_, share) in old.shares.iter().zip(&new.shares).filter(|(old, new)| old != new) {
                    self.follow_share(id, &share.node);
                }
            }
            _ => {
                self.keep_inside(id, false);
                self.keep_inside(id, self.is_worth_keeping(id));
            }
        }
    }

    fn follow_job(&mut self, within: AllocationId, id: AllocationId, versions: [Option<&Allocation>; 2]) {
        let changes = Vec::from_iter(changed_holdings(versions));
        for (share, _, started) in changes.iter().filter_map(|[old, _]| *old) {
            self.indexes.inside_by_node.remove(&(share.node.clone(), !started, id));
        }
        for (share, _, started) in changes.iter().filter_map(|[_, new]| *new) {
            self.indexes.inside_by_node.insert((share.node.clone(), !started, id));
        }
        self.keep_inside(within, self.is_worth_keeping(within));
        if versions.iter().flatten().any(|job| job.placement().is_some())
            && let Some(kept) = self.insides.get_mut(&within)
        {
            kept.edit(|inside| inside.move_job(id, versions));
        }
    }

    fn follow_share(&mut self, id: AllocationId, node: &NodeName) {
        let Self { insides, allocations, indexes, fleet, .. } = self;
        let share = allocations.get(id).and_then(|reservation| reservation.placement()?.shares.on(node));
        let Some((share, kept)) = share.zip(insides.get_mut(&id)) else { return };
        let jobs = indexes
            .inside_on(node, true)
            .chain(indexes.inside_on(node, false))
            .filter_map(|job| Some(&**allocations.get(job)?));
        kept.edit(|inside| inside.put_share(fleet, share, jobs.filter(|job| job.request().options.within == Some(id))));
    }

    fn is_worth_keeping(&self, id: AllocationId) -> bool {
        let has_jobs = || !self.indexes.inside.is_empty() && self.jobs_inside(id).next().is_some();
        self.open_reservation(id).is_some_and(|reservation| reservation.shares.len() > MAX_NODES_NOT_KEPT || has_jobs())
    }

    fn keep_inside(&mut self, id: AllocationId, keep: bool) {
        match (self.insides.contains_key(&id), keep) {
            (false, true) => drop(self.insides.insert(id, KeptFleet::default())),
            (true, false) => drop(self.insides.remove(&id)),
            _ => {}
        }
    }
}

impl Scope<'_> {
    pub fn fleet(&self) -> &Fleet {
        match self {
            Self::Cluster(ledger) => ledger.fleet(),
            Self::Inside { inside, .. } => &inside.fleet,
        }
    }

    pub fn calendar(&self) -> &Calendar {
        match self {
            Self::Cluster(ledger) => ledger.calendar(),
            Self::Inside { inside, .. } => &inside.calendar,
        }
    }

    pub fn reservation(&self) -> Option<&Placement> {
        if let Self::Inside { reservation, .. } = self { Some(reservation) } else { None }
    }

    /// A share's node, its devices there, and that node's timeline.
    pub fn locate(&self, share: &Share) -> Result<(&Node, Devices, &Timeline), FitError> {
        locate(self.fleet(), self.calendar(), share)
    }
}
