//! Makes an entry all-or-nothing: every change leaves a note of how to undo it.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::{
    Action, Allocation, AllocationId, AllocationRecord, Change, Charge, Entry, Fate, Graph, Header, KeyDigest, Ledger,
    Node, NodeName, Payer, Phase, Placement, Receipt, Refusal, RefusedKey, Time, Window, claim_rules, rules,
};

/// An allocation before and after an entry.
#[derive(Clone, Debug)]
pub struct Revised {
    pub before: Option<Arc<Allocation>>,
    pub after: Arc<Allocation>,
}

/// What an entry changed, for whoever stores the ledger or reacts to it.
#[derive(Clone, Debug, Default)]
pub struct Applied {
    pub allocations: Vec<Revised>,
    pub nodes: Vec<NodeName>,
    pub graph: bool,
    pub fates: Vec<AllocationId>,
    pub charges: Vec<Payer>,
    pub refused_keys: Vec<KeyDigest>,
}

pub(crate) enum Undo {
    Fate(AllocationId, Option<Fate>),
    Charge(Payer, Option<Charge>),
    Allocation(AllocationId, Option<Arc<Allocation>>),
    Node(NodeName, Option<Arc<Node>>),
    Graph(Arc<Graph>),
    Remembered,
    Forgotten(Time, Receipt),
    RefusedKey(KeyDigest, Option<RefusedKey>),
}

/// Dropping it without [`commit`](Self::commit) undoes everything.
pub struct Transaction<'a> {
    pub(crate) ledger: &'a mut Ledger,
    earlier_header: Option<Header>,
    changes: Vec<Change>,
    pub(crate) undo: Vec<Undo>,
}

impl<'a> Transaction<'a> {
    pub(crate) fn new(ledger: &'a mut Ledger, time: Time) -> Self {
        let earlier_header = Some(ledger.header.clone());
        ledger.header.time = time;
        Self { ledger, earlier_header, changes: Vec::new(), undo: Vec::new() }
    }

    /// The ledger with the changes so far.
    pub fn ledger(&self) -> &Ledger {
        self.ledger
    }

    /// Applies `action` to the allocation's present version. The entry first names any jobs that give way to it.
    pub fn update(&mut self, id: AllocationId, action: Action) -> Result<(), Refusal> {
        let current = self.ledger.live(id)?;
        let (version, next) = (current.version, rules::transition(self.ledger, current, &action)?);
        let taken = time_taken(current, &next, &action);
        let victims = taken.map(|(placement, window)| self.ledger.victims(&next.submission, placement, window));
        let Some(victims) = victims.filter(|victims| !victims.is_empty()) else {
            self.revise(next);
            self.changes.push(Change::Update { id, version, action });
            return Ok(());
        };
        self.attempt(|transaction| {
            victims.into_iter().try_for_each(|(victim, end)| transaction.update(victim, Action::MoveEnd(end)))?;
            transaction.apply(Change::Update { id, version, action })
        })
    }

    fn revise(&mut self, next: Allocation) {
        if !next.is_live() {
            self.charge(&next);
        }
        self.put(next);
    }

    /// A refused change has no effect, and the transaction may go on.
    pub fn apply(&mut self, change: Change) -> Result<(), Refusal> {
        match &change {
            &Change::BeginEpoch { epoch, next_id } => {
                let header = &mut self.ledger.header;
                if epoch <= header.epoch || next_id < header.next_id {
                    return Err(Refusal::StaleEpoch);
                }
                (header.epoch, header.next_id, header.restored) = (epoch, next_id, false);
            }
            &Change::SetClock(state) => {
                let header = &mut self.ledger.header;
                header.clock = state;
                header.disputed_since =
                    (state == crate::ClockState::Disputed).then(|| header.disputed_since.unwrap_or(header.time));
            }
            Change::SetClockOffset(offset) => self.ledger.header.clock_offset = *offset,
            Change::SetPolicy(policy) => self.ledger.header.policy = policy.clone(),
            Change::SetGraph(graph) => {
                claim_rules::check_graph(self.ledger, graph)?;
                self.undo.push(Undo::Graph(self.ledger.put_graph(graph.clone())));
            }
            Change::PutNode(node) => {
                rules::check_node(self.ledger, &node.spec)?;
                let old = self.ledger.put_node(&node.spec.name, Some(node.clone()));
                self.undo.push(Undo::Node(node.spec.name.clone(), old));
            }
            Change::RemoveNode(name) => {
                rules::check_removal(self.ledger, name)?;
                let old = self.ledger.put_node(name, None);
                self.undo.push(Undo::Node(name.clone(), old));
            }
            Change::Revive(ended) => self.put(rules::revive(self.ledger, ended)?),
            Change::Recover { allocation, .. } => self.attempt(|transaction| transaction.recover(allocation))?,
            Change::Submit { id, submission } => {
                self.check_next(*id)?;
                let submission = self.ledger.likes.share(submission);
                self.put(rules::whole(AllocationRecord::queued(*id, submission, self.ledger.header.time))?);
                self.ledger.header.next_id = AllocationId(id.0 + 1);
            }
            &Change::Split { array, index, id } => {
                self.check_next(id)?;
                rules::split(self.ledger.live(array)?, index, id)?.into_iter().for_each(|part| self.put(part));
                self.ledger.header.next_id = AllocationId(id.0 + 1);
            }
            Change::Recall(id, fate) => self.put_fate(*id, Some(fate.clone())),
            &Change::Update { id, version, ref action } => {
                let current = self.ledger.live(id)?;
                if current.version != version {
                    return Err(Refusal::StaleVersion { id, planned: version, actual: current.version });
                }
                let next = rules::transition(self.ledger, current, action)?;
                if let Some((placement, window)) = time_taken(current, &next, action) {
                    self.cut_short(self.ledger.implied_victims(&next.submission, placement, window))?;
                }
                self.revise(next);
            }
            Change::Remember(receipt) => {
                if self.ledger.receipts.get(receipt.key).is_some() {
                    return Err(Refusal::KeyAlreadyUsed);
                }
                self.ledger.receipts.push_newest(self.ledger.header.time, receipt.clone());
                self.undo.push(Undo::Remembered);
            }
            Change::RememberRefusal { user, digest, keep } => self.remember_refusal(user, *digest, *keep),
            Change::Forget { keys_before, .. } => {
                self.forget_refusals(*keys_before);
                while let Some((at, old)) = self.ledger.receipts.pop_older_than(*keys_before) {
                    self.undo.push(Undo::Forgotten(at, old));
                }
            }
        }
        self.changes.push(change);
        Ok(())
    }

    /// Undoes what `try_it` did if it fails. The transaction may go on either way.
    pub fn attempt<T, E>(&mut self, try_it: impl FnOnce(&mut Self) -> Result<T, E>) -> Result<T, E> {
        let (header, changes, undo) = (self.ledger.header.clone(), self.changes.len(), self.undo.len());
        try_it(self).inspect_err(|_| {
            self.undo_to(undo);
            self.changes.truncate(changes);
            self.ledger.header = header;
        })
    }

    fn check_next(&self, offered: AllocationId) -> Result<(), Refusal> {
        let next = self.ledger.header.next_id;
        if offered == next { Ok(()) } else { Err(Refusal::WrongId { offered, next }) }
    }

    pub(crate) fn put(&mut self, allocation: Allocation) {
        let id = allocation.id;
        let old = self.ledger.put_allocation(id, Some(Arc::new(allocation)));
        self.undo.push(Undo::Allocation(id, old));
    }

    /// Returns the entry that makes these same changes on any replica.
    pub fn commit(mut self) -> Result<(Entry, Applied), Refusal> {
        self.settle_arrays()?;
        self.settle_fates();
        let mut applied = Applied::default();
        let mut earlier = BTreeMap::new();
        for undo in &self.undo {
            match undo {
                Undo::Allocation(id, old) => drop(earlier.entry(*id).or_insert_with(|| old.clone())),
                Undo::Node(name, _) => applied.nodes.push(name.clone()),
                Undo::Fate(id, _) => applied.fates.push(*id),
                Undo::Charge(payer, _) => applied.charges.push(payer.clone()),
                Undo::RefusedKey(digest, _) => applied.refused_keys.push(*digest),
                Undo::Graph(_) => applied.graph = true,
                Undo::Remembered | Undo::Forgotten(..) => {}
            }
        }
        for (id, before) in earlier {
            let after = self.ledger.allocation(id).expect("nothing is removed before the commit").clone();
            if let (Phase::Queued, Some(promise)) = (&after.phase, after.promise) {
                return Err(Refusal::BrokenPromise { id, promised: promise.start_by() });
            }
            applied.allocations.push(Revised { before, after });
        }
        for Revised { after, .. } in applied.allocations.iter().filter(|revised| !revised.after.is_live()) {
            self.ledger.put_allocation(after.id, None);
        }
        self.earlier_header = None;
        self.undo.clear();
        Ok((Entry { time: self.ledger.header.time, changes: std::mem::take(&mut self.changes) }, applied))
    }

    fn undo_to(&mut self, length: usize) {
        for undo in self.undo.drain(length..).rev() {
            match undo {
                Undo::Fate(id, old) => drop(set(&mut self.ledger.fates, id, old)),
                Undo::Charge(payer, old) => drop(set(&mut self.ledger.charges, payer, old)),
                Undo::Allocation(id, old) => drop(self.ledger.put_allocation(id, old)),
                Undo::Node(name, old) => drop(self.ledger.put_node(&name, old)),
                Undo::Graph(old) => drop(self.ledger.put_graph(old)),
                Undo::RefusedKey(digest, old) => drop(self.ledger.put_refused_key(digest, old)),
                Undo::Remembered => drop(self.ledger.receipts.pop_newest()),
                Undo::Forgotten(at, receipt) => self.ledger.receipts.push_oldest(at, receipt),
            }
        }
    }
}

/// The placement on the cluster, and the part of its window, that `action` has given to `next`.
fn time_taken<'a>(current: &Allocation, next: &'a Allocation, action: &Action) -> Option<(&'a Placement, Window)> {
    let takes_devices = matches!(action, Action::Book(_) | Action::Extend { .. } | Action::MakeUpFor(_));
    let taken = next.placement().filter(|_| takes_devices && next.request().terms.within.is_none())?;
    let start = current.placement().map_or(taken.window.start, |shorter| shorter.window.end);
    Some((taken, Window { start, ..taken.window }))
}

/// Sets or removes an entry, and returns what was there.
pub(crate) fn set<K: Ord, V>(map: &mut BTreeMap<K, V>, key: K, value: Option<V>) -> Option<V> {
    match value {
        Some(value) => map.insert(key, value),
        None => map.remove(&key),
    }
}

impl Drop for Transaction<'_> {
    fn drop(&mut self) {
        self.undo_to(0);
        if let Some(header) = self.earlier_header.take() {
            self.ledger.header = header;
        }
    }
}
