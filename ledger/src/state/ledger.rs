//! The ledger's state, and the unchecked writes that keep its calendar and indexes in step with it.

use std::sync::Arc;

use imbl::OrdMap;

use super::holdings::{Holding, held_claims_on_cluster, holdings_on_cluster, locate};
use crate::base::{AllocationId, BitSet, NodeName, Span, Time};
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
use crate::planted::{Fault, is_planted};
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
    pub(crate) allocations: OrdMap<AllocationId, Arc<Allocation>>,
    pub(crate) indexes: Indexes,
    pub(crate) dependency_results: OrdMap<AllocationId, DependencyResult>,
    pub(crate) charges: OrdMap<Payer, Charge>,
}

impl Ledger {
    /// The live allocation with this id, or an error if there is none.
    pub fn live(&self, id: AllocationId) -> Result<&Arc<Allocation>, ApplyError> {
        self.allocation(id).ok_or(ApplyError::UnknownAllocation(id))
    }

    /// Replaces the stored allocation with `equal` if they are equal, so that two ledgers in one process share one
    /// copy.
    pub fn share_allocation(&mut self, equal: &Arc<Allocation>) {
        if let Some(own) = self.allocations.get_mut(&equal.id).filter(|own| *own == equal) {
            own.clone_from(equal);
        }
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

    pub fn allocation(&self, id: AllocationId) -> Option<&Arc<Allocation>> {
        work::count(Work::Lookup, 1);
        self.allocations.get(&id)
    }

    /// Live allocations in order of id, starting at `first`.
    pub fn allocations_from(&self, first: AllocationId) -> impl Iterator<Item = &Arc<Allocation>> {
        self.allocations.range(first..).map(|(_, allocation)| allocation)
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
            return Some(old);
        }
        let old = self.fleet.remove(name);
        match node {
            Some(node) => {
                let class = self.fleet.insert(node.clone());
                self.calendar.put_node(old.as_ref().map(|old| &old.spec), &node.spec, class, &self.fleet.graph);
            }
            None => self.calendar.remove_node(name),
        }
        old
    }

    /// Sets the graph, unchecked, and returns what was there.
    pub(crate) fn put_graph(&mut self, graph: Arc<Graph>) -> Arc<Graph> {
        std::mem::replace(&mut self.fleet.graph, graph)
    }

    /// Sets or removes an allocation, unchecked, and returns what was there.
    pub(crate) fn put_allocation(&mut self, id: AllocationId, new: Option<Arc<Allocation>>) -> Option<Arc<Allocation>> {
        work::count(Work::Node, 2);
        let old = match &new {
            Some(new) => self.allocations.insert(id, new.clone()),
            None => self.allocations.remove(&id),
        };
        if let Some(old) = &old {
            self.indexes.update(old, false);
        }
        if let Some(new) = &new {
            self.indexes.update(new, true);
        }
        self.move_holds(id, old.as_deref(), new.as_deref());
        self.move_claims(id, old.as_deref(), new.as_deref());
        old
    }

    /// Updates the calendar. It touches only the nodes whose hold differs, so releasing one node of many is cheap.
    fn move_holds(&mut self, holder: AllocationId, old: Option<&Allocation>, new: Option<&Allocation>) {
        let preemption_delay = new.and_then(|new| new.preemption_delay());
        let passes_through = new.is_some_and(|new| new.request().resources.passes_through_nodes(self.policy()));
        let [mut old, mut new] = [old, new].map(|side| side.into_iter().flat_map(holdings_on_cluster));
        let mut to_add = Vec::new();
        while let pair @ ((Some(_), _) | (_, Some(_))) = (old.next(), new.next()) {
            match (pair.0.flatten(), pair.1.flatten()) {
                (old, new) if old == new => {}
                (Some((old, ..)), Some(new)) if old.node == new.0.node => {
                    self.calendar.replace(&old.node, self.hold_of(holder, new, passes_through, preemption_delay));
                }
                (old, new) => {
                    old.into_iter().for_each(|(share, ..)| self.calendar.remove(&share.node, holder));
                    // Its node may still have the hold of a later old share.
                    to_add.extend(new);
                }
            }
        }
        for new in to_add {
            self.calendar.add(&new.0.node, self.hold_of(holder, new, passes_through, preemption_delay));
        }
    }

    fn hold_of(
        &self,
        holder: AllocationId,
        (share, window, started): Holding,
        passes_through: bool,
        preemption_delay: Option<Span>,
    ) -> DeviceHold {
        let node = self.fleet.node(share.node.as_str());
        let devices = node.and_then(|node| Devices::of_share(share, &node.spec));
        let mut devices = devices.expect("shares are checked before they are stored");
        if is_planted(Fault::HoldsWithoutGpus) {
            devices.gpus = BitSet::default();
        }
        DeviceHold { devices, passes_through, preemption_delay, ..DeviceHold::without_devices(holder, window, started) }
    }

    fn move_claims(&mut self, holder: AllocationId, old: Option<&Allocation>, new: Option<&Allocation>) {
        let (old, new) = (old.and_then(held_claims_on_cluster), new.and_then(held_claims_on_cluster));
        if old == new {
            return;
        }
        if let Some((claims, ..)) = old {
            self.calendar.remove_claims(&self.fleet, holder, claims);
        }
        if let Some((claims, window, started)) = new {
            self.calendar.add_claims(&self.fleet, holder, window, started, claims);
        }
    }
}
