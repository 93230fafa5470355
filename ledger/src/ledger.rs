//! The ledger's state, and the indexes that follow from it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::receipts::Receipts;
use crate::{
    Allocation, AllocationId, Applied, Calendar, Claims, Devices, Entry, Epoch, Fleet, Graph, Hold, Node, NodeName,
    Phase, Policy, Receipt, Refusal, RequestKey, Share, Time, Transaction, Unfit, UserName, Window,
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
pub struct Header {
    pub epoch: Epoch,
    /// The time of the last entry.
    pub time: Time,
    pub clock: ClockState,
    pub next_id: AllocationId,
    /// It came from a backup, and has no epoch of its own yet.
    pub restored: bool,
    pub policy: Policy,
}

impl Default for Header {
    fn default() -> Self {
        Self {
            epoch: Epoch::default(),
            time: Time::default(),
            clock: ClockState::Trusted,
            restored: false,
            next_id: AllocationId(1),
            policy: Policy::default(),
        }
    }
}

/// Keeps live allocations only: `apply` hands ended ones to its caller to store.
#[derive(Clone, Debug, Default)]
pub struct Ledger {
    pub(crate) header: Header,
    pub(crate) receipts: Receipts,
    fleet: Fleet,
    calendar: Calendar,
    allocations: BTreeMap<AllocationId, Arc<Allocation>>,
    queued: BTreeSet<AllocationId>,
    booked_by_start: BTreeSet<(Time, AllocationId)>,
    started_by_end: BTreeSet<(Time, AllocationId)>,
}

impl Ledger {
    /// Applies all of the entry, or refuses it and changes nothing.
    pub fn apply(&mut self, entry: &Entry) -> Result<Applied, Refusal> {
        let mut transaction = self.begin(entry.time)?;
        for change in &entry.changes {
            transaction.apply(change.clone())?;
        }
        transaction.commit().map(|(_, applied)| applied)
    }

    /// The allocation, which must be live.
    pub fn live(&self, id: AllocationId) -> Result<&Arc<Allocation>, Refusal> {
        self.allocation(id).ok_or(Refusal::UnknownAllocation(id))
    }

    /// Builds an entry change by change, with the ledger readable in between.
    pub fn begin(&mut self, time: Time) -> Result<Transaction<'_>, Refusal> {
        if time < self.header.time {
            return Err(Refusal::TimeRunsBackwards { entry: time, ledger: self.header.time });
        }
        Ok(Transaction::new(self, time))
    }

    /// Rebuilds a ledger from stored parts, and checks again that no device is held twice.
    pub fn restore(
        header: Header,
        graph: Graph,
        nodes: impl IntoIterator<Item = Node>,
        allocations: impl IntoIterator<Item = Allocation>,
        receipts: impl IntoIterator<Item = Receipt>,
    ) -> Result<Self, Refusal> {
        let mut ledger = Self { header, ..Self::default() };
        ledger.put_graph(Arc::new(graph));
        for node in nodes {
            let name = node.spec.name.clone();
            node.spec.validate().map_err(|cause| Refusal::BadNode { node: name.clone(), cause })?;
            ledger.put_node(&name, Some(Arc::new(node)));
        }
        for allocation in allocations {
            for (share, window, _) in holdings(&allocation).flatten() {
                let (node, devices, timeline) = ledger.locate(share)?;
                let mut rivals = timeline.holds().iter().filter(|hold| !hold.fence && hold.window.overlaps(window));
                rivals.try_for_each(|hold| crate::rules::check_apart(node, &devices, hold))?;
            }
            if let Some((claims, window, _)) = claiming(&allocation) {
                crate::claim_rules::check_restored(&ledger, claims, window)?;
            }
            ledger.put_allocation(allocation.id, Some(Arc::new(allocation)));
        }
        receipts.into_iter().for_each(|receipt| ledger.receipts.insert(receipt));
        Ok(ledger)
    }

    pub fn header(&self) -> &Header {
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

    pub fn queued(&self) -> &BTreeSet<AllocationId> {
        &self.queued
    }

    pub fn booked_by_start(&self) -> &BTreeSet<(Time, AllocationId)> {
        &self.booked_by_start
    }

    /// Running and releasing allocations, by the end of their window.
    pub fn started_by_end(&self) -> &BTreeSet<(Time, AllocationId)> {
        &self.started_by_end
    }

    /// The allocations that hold part of a node, now or later, started ones first.
    pub fn holders(&self, node: &NodeName) -> impl Iterator<Item = &Arc<Allocation>> + use<'_> {
        let holds = self.calendar.timeline(node).into_iter().flat_map(|timeline| timeline.holds());
        holds.filter(|hold| !hold.fence).map(|hold| &self.allocations[&hold.holder])
    }

    pub fn receipt(&self, user: &UserName, key: &RequestKey) -> Option<&Receipt> {
        self.receipts.get(user, key)
    }

    /// A share's node, its devices there, and that node's timeline.
    pub fn locate(&self, share: &Share) -> Result<(&Node, Devices, &crate::Timeline), Unfit> {
        let unknown = || Unfit::UnknownNode(share.node.clone());
        let node = self.fleet.node(share.node.as_str()).ok_or_else(unknown)?;
        let devices = Devices::of_share(share, &node.spec).ok_or_else(|| Unfit::Mismatch(share.node.clone()))?;
        Ok((node, devices, self.calendar.timeline(&share.node).ok_or_else(unknown)?))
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
            self.index(old, false);
        }
        if let Some(new) = &new {
            self.index(new, true);
        }
        self.move_holds(id, old.as_deref(), new.as_deref());
        self.move_claims(id, old.as_deref(), new.as_deref());
        old
    }

    fn index(&mut self, allocation: &Allocation, present: bool) {
        fn mark<T: Ord>(set: &mut BTreeSet<T>, member: T, present: bool) {
            let _ = if present { set.insert(member) } else { set.remove(&member) };
        }
        let id = allocation.id;
        match &allocation.phase {
            Phase::Queued => mark(&mut self.queued, id, present),
            Phase::Booked(placement) => mark(&mut self.booked_by_start, (placement.window.start, id), present),
            Phase::Running(run) | Phase::Releasing(run, _) => {
                mark(&mut self.started_by_end, (run.placement.window.end, id), present);
            }
            Phase::Ended { .. } => {}
        }
    }

    /// Touches only the nodes whose hold differs, so releasing one node of many is cheap.
    fn move_holds(&mut self, holder: AllocationId, old: Option<&Allocation>, new: Option<&Allocation>) {
        let [old, new] = [old, new].map(|side| side.into_iter().flat_map(holdings).collect::<Vec<_>>());
        for (share, ..) in differing(&old, &new) {
            self.calendar.remove(&share.node, holder);
        }
        for (share, window, started) in differing(&new, &old) {
            let (_, devices, _) = self.locate(share).expect("shares are checked before they are stored");
            self.calendar.add(&share.node, Hold { holder, window, started, fence: false, devices });
        }
    }

    fn move_claims(&mut self, holder: AllocationId, old: Option<&Allocation>, new: Option<&Allocation>) {
        let (old, new) = (old.and_then(claiming), new.and_then(claiming));
        if let Some((claims, ..)) = old.filter(|_| old != new) {
            self.calendar.remove_claims(&self.fleet, holder, claims);
        }
        if let Some((claims, window, started)) = new.filter(|_| old != new) {
            self.calendar.add_claims(&self.fleet, holder, window, started, claims);
        }
    }
}

/// An allocation's claims, their window, and whether they are in use.
fn claiming(allocation: &Allocation) -> Option<(&Claims, Window, bool)> {
    let placement = allocation.placement().filter(|_| allocation.is_live())?;
    Some((&placement.claims, placement.window, allocation.run().is_some()))
}

/// A share, its window, and whether it is in use.
type Holding<'a> = (&'a Share, Window, bool);

/// One item for each share: `None` once it is released.
fn holdings(allocation: &Allocation) -> impl Iterator<Item = Option<Holding<'_>>> {
    let run = allocation.run();
    allocation.placement().into_iter().flat_map(move |placement| {
        placement.shares.iter().enumerate().map(move |(at, share)| {
            run.is_none_or(|run| run.released[at].is_none()).then_some((share, placement.window, run.is_some()))
        })
    })
}

fn differing<'a>(ours: &[Option<Holding<'a>>], theirs: &[Option<Holding<'a>>]) -> impl Iterator<Item = Holding<'a>> {
    ours.iter().enumerate().filter(|&(at, holding)| theirs.get(at) != Some(holding)).filter_map(|(_, holding)| *holding)
}
