//! The ledger's state, and the calendar that follows from it.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::indexes::Indexes;
use crate::likes::Interner;
use crate::receipts::IdempotencyRecords;
use crate::refused_keys::RefusedKeys;
use crate::{
    Allocation, AllocationId, Applied, ApplyError, Calendar, Charge, Claims, ClockOffset, DependencyResult, DeviceHold,
    Devices, Entry, Epoch, FitError, Fleet, Graph, IdempotencyRecord, KeyDigest, Node, NodeName, Payer, Policy,
    RefusedKey, Share, Time, Transaction, Window,
};

/// How ledger time stands to the controllers' clocks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ClockState {
    #[default]
    Trusted,
    /// They are far apart. Decisions that the time drives wait for an operator, or for the clocks to return.
    Disputed,
    /// An operator accepted an earlier time. Ledger time cannot run backwards, so it runs slow until they meet.
    Ahead,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LedgerHeader {
    pub epoch: Epoch,
    /// The time of the last entry.
    pub time: Time,
    pub clock: ClockState,
    /// Set while the time is disputed.
    pub disputed_since: Option<Time>,
    /// From the last time that an earlier time was accepted.
    pub clock_offset: ClockOffset,
    pub next_id: AllocationId,
    /// It came from a backup, and has no epoch of its own yet.
    pub restored: bool,
    pub policy: Policy,
}

impl Default for LedgerHeader {
    fn default() -> Self {
        Self {
            epoch: Epoch::default(),
            time: Time::default(),
            clock: ClockState::Trusted,
            disputed_since: None,
            clock_offset: ClockOffset::default(),
            restored: false,
            next_id: AllocationId(1),
            policy: Policy::default(),
        }
    }
}

/// A ledger as it is stored, but for its allocations and receipts, which are too many to read at once.
#[derive(Default)]
pub struct StoredLedger {
    pub header: LedgerHeader,
    pub graph: Graph,
    pub nodes: Vec<Node>,
    pub dependency_results: BTreeMap<AllocationId, DependencyResult>,
    pub charges: BTreeMap<Payer, Charge>,
}

/// Keeps live allocations only: `apply` hands ended ones to its caller to store.
#[derive(Clone, Debug, Default)]
pub struct Ledger {
    pub(crate) header: LedgerHeader,
    pub(crate) idempotency_records: IdempotencyRecords,
    pub(crate) refused_keys: RefusedKeys,
    pub(crate) interner: Interner,
    fleet: Fleet,
    calendar: Calendar,
    allocations: BTreeMap<AllocationId, Arc<Allocation>>,
    pub(crate) indexes: Indexes,
    pub(crate) dependency_results: BTreeMap<AllocationId, DependencyResult>,
    pub(crate) charges: BTreeMap<Payer, Charge>,
}

impl Ledger {
    /// Applies all of the entry, or refuses it and changes nothing.
    pub fn apply(&mut self, entry: &Entry) -> Result<Applied, ApplyError> {
        let mut transaction = self.begin(entry.time)?;
        for change in &entry.changes {
            transaction.apply(change.clone())?;
        }
        transaction.commit().map(|(_, applied)| applied)
    }

    /// The allocation, which must be live.
    pub fn live(&self, id: AllocationId) -> Result<&Arc<Allocation>, ApplyError> {
        self.allocation(id).ok_or(ApplyError::UnknownAllocation(id))
    }

    /// Builds an entry change by change, with the ledger readable in between.
    pub fn begin(&mut self, time: Time) -> Result<Transaction<'_>, ApplyError> {
        if time < self.header.time {
            return Err(ApplyError::TimeRunsBackwards { entry: time, ledger: self.header.time });
        }
        Ok(Transaction::new(self, time))
    }

    pub fn restore(
        StoredLedger { header, graph, nodes, dependency_results: fates, charges }: StoredLedger,
    ) -> Result<Self, ApplyError> {
        let mut ledger = Self { header, dependency_results: fates, charges, ..Self::default() };
        ledger.put_graph(Arc::new(graph));
        for node in nodes {
            let name = node.spec.name.clone();
            node.spec.check_structure().map_err(|cause| ApplyError::InvalidNode { node: name.clone(), cause })?;
            ledger.put_node(&name, Some(Arc::new(node)));
        }
        Ok(ledger)
    }

    /// Checks again that no device is held twice.
    pub fn restore_allocation(&mut self, mut allocation: Allocation) -> Result<(), ApplyError> {
        for (share, window, _) in holdings_on_cluster(&allocation).flatten() {
            let (node, devices, timeline) = self.locate(share)?;
            let mut rivals = timeline.holds().iter().filter(|hold| !hold.fence && hold.window.overlaps(window));
            rivals.try_for_each(|hold| crate::booking_rules::check_no_overlap(node, &devices, hold))?;
        }
        if let Some((claims, window, _)) = held_claims_on_cluster(&allocation) {
            crate::claim_rules::check_stored_claims(self, claims, window)?;
        }
        allocation.intern(&mut self.interner);
        self.put_allocation(allocation.id, Some(Arc::new(allocation)));
        Ok(())
    }

    /// The oldest must come first.
    pub fn restore_idempotency_record(&mut self, at: Time, receipt: IdempotencyRecord) {
        self.idempotency_records.push_newest(at, receipt);
    }

    pub fn restore_refused_key(&mut self, digest: KeyDigest, refused: RefusedKey) {
        self.put_refused_key(digest, Some(refused));
    }

    /// Keeps `twin` in place of its equal, so that two ledgers in one process hold one copy.
    pub fn share_allocation(&mut self, twin: &Arc<Allocation>) {
        if let Some(own) = self.allocations.get_mut(&twin.id).filter(|own| *own == twin) {
            own.clone_from(twin);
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
        self.allocations.get(&id)
    }

    /// Live allocations in order of id, starting at `first`.
    pub fn allocations_from(&self, first: AllocationId) -> impl Iterator<Item = &Arc<Allocation>> {
        self.allocations.range(first..).map(|(_, allocation)| allocation)
    }

    /// The allocations that hold part of a node, now or later, started ones first. Jobs inside reservations count.
    pub fn holders(&self, node: &NodeName) -> impl Iterator<Item = &Arc<Allocation>> + use<'_> {
        let holds = self.calendar.timeline(node).map_or(&[][..], |timeline| timeline.holds());
        let (started, booked) = holds.split_at(holds.partition_point(|hold| hold.started));
        let [started, booked] = [(started, true), (booked, false)].map(|(holds, started)| {
            let outer = holds.iter().filter(|hold| !hold.fence).map(|hold| hold.holder);
            outer.chain(self.indexes.inside_on(node, started))
        });
        started.chain(booked).map(|id| &self.allocations[&id])
    }

    /// Of an allocation that has ended, if a live one depends on it.
    pub fn dependency_result(&self, id: AllocationId) -> Option<&DependencyResult> {
        self.dependency_results.get(&id)
    }

    /// As last stored: fade it to the present before comparing.
    pub fn charges(&self) -> &BTreeMap<Payer, Charge> {
        &self.charges
    }

    /// The GPU time that a payer has used, faded to `now`.
    pub fn charge(&self, payer: &Payer, now: Time) -> u64 {
        self.charges.get(payer).map_or(0, |charge| charge.decayed_to(now, self.policy().half_life).gpu_ms)
    }

    pub fn idempotency_record(&self, key: KeyDigest) -> Option<IdempotencyRecord> {
        self.idempotency_records.get(key)
    }

    /// A share's node, its devices there, and that node's timeline.
    pub fn locate(&self, share: &Share) -> Result<(&Node, Devices, &crate::Timeline), FitError> {
        crate::scope::locate(&self.fleet, &self.calendar, share)
    }

    /// Sets or removes a node, unchecked, and returns what was there.
    pub(crate) fn put_node(&mut self, name: &NodeName, node: Option<Arc<Node>>) -> Option<Arc<Node>> {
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

    /// Touches only the nodes whose hold differs, so releasing one node of many is cheap.
    fn move_holds(&mut self, holder: AllocationId, old: Option<&Allocation>, new: Option<&Allocation>) {
        let notice = new.and_then(|new| new.preemption_delay());
        let passes_through = new.is_some_and(|new| new.request().resources.passes_through_nodes(self.policy()));
        let [old, new] = [old, new].map(|side| side.into_iter().flat_map(holdings_on_cluster).collect::<Vec<_>>());
        for (share, ..) in differing(&old, &new) {
            self.calendar.remove(&share.node, holder);
        }
        for (share, window, started) in differing(&new, &old) {
            let (_, devices, _) = self.locate(share).expect("shares are checked before they are stored");
            let hold = DeviceHold::without_devices(holder, window, started);
            self.calendar.add(&share.node, DeviceHold { devices, passes_through, preemption_delay: notice, ..hold });
        }
    }

    fn move_claims(&mut self, holder: AllocationId, old: Option<&Allocation>, new: Option<&Allocation>) {
        let (old, new) = (old.and_then(held_claims_on_cluster), new.and_then(held_claims_on_cluster));
        if let Some((claims, ..)) = old.filter(|_| old != new) {
            self.calendar.remove_claims(&self.fleet, holder, claims);
        }
        if let Some((claims, window, started)) = new.filter(|_| old != new) {
            self.calendar.add_claims(&self.fleet, holder, window, started, claims);
        }
    }
}

/// An allocation's claims, their window, and whether they are in use.
pub(crate) fn held_claims(allocation: &Allocation) -> Option<(&Claims, Window, bool)> {
    let placement = allocation.placement().filter(|_| allocation.is_live())?;
    Some((&placement.claims, placement.window, allocation.run().is_some()))
}

fn held_claims_on_cluster(allocation: &Allocation) -> Option<(&Claims, Window, bool)> {
    held_claims(allocation).filter(|_| allocation.request().options.within.is_none())
}

/// A share, its window, and whether it is in use.
pub(crate) type Holding<'a> = (&'a Share, Window, bool);

/// One item for each share: `None` once it is released.
pub(crate) fn holdings(allocation: &Allocation) -> impl Iterator<Item = Option<Holding<'_>>> {
    let run = allocation.run();
    allocation.placement().into_iter().flat_map(move |placement| {
        placement.shares.iter().enumerate().map(move |(at, share)| {
            run.is_none_or(|run| run.released[at].is_none()).then_some((share, placement.window, run.is_some()))
        })
    })
}

/// A job inside a reservation is in that reservation's calendar, not the cluster's.
fn holdings_on_cluster(allocation: &Allocation) -> impl Iterator<Item = Option<Holding<'_>>> {
    holdings(allocation).filter(|_| allocation.request().options.within.is_none())
}

fn differing<'a>(ours: &[Option<Holding<'a>>], theirs: &[Option<Holding<'a>>]) -> impl Iterator<Item = Holding<'a>> {
    ours.iter().enumerate().filter(|&(at, holding)| theirs.get(at) != Some(holding)).filter_map(|(_, holding)| *holding)
}
