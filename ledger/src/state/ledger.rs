//! The ledger's state, and the unchecked writes that keep its calendar and indexes in step with it.

use std::sync::Arc;

use imbl::OrdMap;

use super::derived_fleet::KeptFleet;
use super::holdings::{changed_holdings, locate, move_claims, move_holds};
use crate::base::{AllocationId, IdMap, NodeName, Time, Window};
use crate::calendar::{Calendar, DeviceHold, Devices, Timeline};
use crate::error::ApplyError;
use crate::index::{IdempotencyRecords, Indexes, Interner, RefusedKeys};
use crate::model::allocation::{Allocation, DependencyResult};
use crate::model::completeness::FitError;
use crate::model::fleet::{Fleet, Graph, Node};
use crate::model::header::LedgerHeader;
use crate::model::keys::{IdempotencyRecord, KeyDigest};
use crate::model::placement::Share;
use crate::model::policy::{Charge, Payer, Policy};
use crate::work::{self, Work};

/// The ledger keeps only live allocations. `apply` returns the ended ones to its caller to store.
///
/// Its maps are persistent, so a clone takes constant time, and shares all that neither copy has changed since.
#[derive(Clone, Debug, Default)]
pub struct Ledger {
    pub(crate) header: LedgerHeader,
    pub(crate) idempotency_records: IdempotencyRecords,
    pub(crate) refused_keys: RefusedKeys,
    pub(crate) interner: Interner,
    pub(crate) fleet: Fleet,
    pub(crate) calendar: Calendar,
    /// The insides of the open reservations that are wide, or that have jobs.
    pub(crate) insides: OrdMap<AllocationId, KeptFleet>,
    pub(crate) idle: KeptFleet,
    pub(crate) allocations: IdMap<Arc<Allocation>>,
    pub(crate) indexes: Indexes,
    pub(crate) dependency_results: OrdMap<AllocationId, DependencyResult>,
    pub(crate) charges: OrdMap<Payer, Charge>,
}

impl Ledger {
    /// The live allocation with this id, or an error if there is none.
    pub fn live(&self, id: AllocationId) -> Result<&Arc<Allocation>, ApplyError> {
        self.allocation(id).ok_or(ApplyError::UnknownAllocation(id))
    }

    /// Takes over the tables that grow with the number of jobs from a ledger that has applied the same entries, so
    /// that two ledgers in one process share one copy.
    pub fn share_tables_of(&mut self, equal: Self) {
        let Self { allocations, indexes, idempotency_records, interner, .. } = equal;
        (self.allocations, self.indexes) = (allocations, indexes);
        (self.idempotency_records, self.interner) = (idempotency_records, interner);
    }

    pub fn header(&self) -> &LedgerHeader {
        &self.header
    }

    pub fn policy(&self) -> &Policy {
        &self.header.policy
    }

    pub fn fleet(&self) -> &Fleet {
        &self.fleet
    }

    pub fn calendar(&self) -> &Calendar {
        &self.calendar
    }

    /// Spares the next search the building of openings that another copy of this ledger's calendar has.
    pub fn take_openings_from(&mut self, searched: &Calendar) {
        self.calendar.take_openings_from(searched);
    }

    pub fn allocation(&self, id: AllocationId) -> Option<&Arc<Allocation>> {
        work::count(Work::Lookup, 1);
        self.allocations.get(id)
    }

    /// Live allocations in order of id, starting at `first`.
    pub fn allocations_from(&self, first: AllocationId) -> impl Iterator<Item = &Arc<Allocation>> {
        self.allocations.values_from(first)
    }

    /// The allocations that hold part of a node, now or later, including jobs inside reservations. Started ones come first.
    pub fn holders(&self, node: &NodeName) -> impl Iterator<Item = &Arc<Allocation>> + use<'_> {
        let holds = self.calendar.timeline(node).map_or(&[][..], |timeline| timeline.holds());
        let (started, booked) = holds.split_at(holds.partition_point(|hold| hold.started));
        let [started, booked] =
            [started, booked].map(|holds| holds.iter().filter(|hold| !hold.fence).map(|hold| hold.holder));
        let started = started.chain(self.indexes.inside_on(node, true));
        let booked = booked.chain(self.indexes.inside_on(node, false));
        started.chain(booked).filter_map(|id| self.allocation(id))
    }

    /// The result of an ended allocation, if a live one depends on it.
    pub fn dependency_result(&self, id: AllocationId) -> Option<&DependencyResult> {
        self.dependency_results.get(&id)
    }

    /// The charges as they were last stored. Decay them to the present before comparing them.
    pub fn charges(&self) -> &OrdMap<Payer, Charge> {
        &self.charges
    }

    /// The GPU time that a payer has used, decayed to `now`.
    pub fn charge(&self, payer: &Payer, now: Time) -> u64 {
        self.charges.get(payer).map_or(0, |charge| charge.decayed_to(now, self.policy().half_life).gpu_ms)
    }

    pub fn idempotency_record(&self, key: KeyDigest) -> Option<IdempotencyRecord> {
        self.idempotency_records.get(key)
    }

    /// A share's node, its devices there, and that node's timeline.
    pub fn locate(&self, share: &Share) -> Result<(&Node, Devices, &Timeline), FitError> {
        locate(&self.fleet, &self.calendar, share)
    }

    /// Sets or removes a node, unchecked, and returns what was there.
    pub(crate) fn put_node(&mut self, name: &NodeName, node: Option<Arc<Node>>) -> Option<Arc<Node>> {
        if let Some(old) = node.as_ref().and_then(|node| self.fleet.replace_condition(node)) {
            self.follow_node(name, false);
            return Some(old);
        }
        let old = self.fleet.remove(name);
        match node {
            Some(node) => {
                let class = self.fleet.insert(node.clone());
                self.calendar.put_node(old.as_ref().map(|old| &old.spec), &node.spec, class, self.fleet.graph());
            }
            None => self.calendar.remove_node(name),
        }
        self.follow_node(name, true);
        old
    }

    /// Sets the graph, unchecked, and returns what was there.
    pub(crate) fn put_graph(&mut self, graph: Arc<Graph>) -> Arc<Graph> {
        self.follow_graph();
        self.fleet.set_graph(graph)
    }

    /// Sets or removes an allocation, unchecked, and returns what was there.
    pub(crate) fn put_allocation(&mut self, id: AllocationId, new: Option<Arc<Allocation>>) -> Option<Arc<Allocation>> {
        work::count(Work::Node, 2);
        let old = match &new {
            Some(new) => self.allocations.insert(id, new.clone()),
            None => self.allocations.remove(id),
        };
        let versions = [old.as_deref(), new.as_deref()];
        self.indexes.replace(versions);
        self.move_holds(id, versions.map(|version| version.filter(|it| it.request().options.within.is_none())));
        self.follow_allocation(id, versions);
        old
    }

    fn move_holds(&mut self, holder: AllocationId, versions @ [_, new]: [Option<&Allocation>; 2]) {
        let mut changes = changed_holdings(versions).peekable();
        if changes.peek().is_some() {
            let like = DeviceHold {
                preemption_delay: new.and_then(|new| new.preemption_delay()),
                passes_through: new.is_some_and(|new| new.request().resources.passes_through_nodes(self.policy())),
                ..DeviceHold::without_devices(holder, Window::ALWAYS, false)
            };
            move_holds(&self.fleet, &mut self.calendar, &like, changes);
        }
        move_claims(&self.fleet, &mut self.calendar, holder, versions);
    }
}
