//! Makes an entry all-or-nothing: every change leaves a note of how to undo it.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::arrays::split_array_task;
use super::claims::check_graph_change;
use super::completeness::checked_allocation;
use super::nodes::{check_node_change, check_node_removal};
use super::transitions::{requeue_ended, transition};
use crate::base::{AllocationId, ClockState, NodeName, Time, Window};
use crate::error::ApplyError;
use crate::model::allocation::{Allocation, AllocationRecord, DependencyResult, Phase};
use crate::model::change::{Action, Change, Entry};
use crate::model::fleet::{Graph, Node};
use crate::model::header::LedgerHeader;
use crate::model::keys::{IdempotencyRecord, KeyDigest, RefusedKey};
use crate::model::placement::Placement;
use crate::model::policy::{Charge, Payer};
use crate::state::Ledger;

/// An allocation before and after an entry.
#[derive(Clone, Debug)]
pub struct AllocationDiff {
    pub before: Option<Arc<Allocation>>,
    pub after: Arc<Allocation>,
}

/// What an entry changed, for whoever stores the ledger or reacts to it.
#[derive(Clone, Debug, Default)]
pub struct Applied {
    pub allocations: Vec<AllocationDiff>,
    pub nodes: Vec<NodeName>,
    pub graph: bool,
    pub dependency_results: Vec<AllocationId>,
    pub charges: Vec<Payer>,
    pub refused_keys: Vec<KeyDigest>,
}

pub(super) enum Undo {
    DependencyResult(AllocationId, Option<DependencyResult>),
    Charge(Payer, Option<Charge>),
    Allocation(AllocationId, Option<Arc<Allocation>>),
    Node(NodeName, Option<Arc<Node>>),
    Graph(Arc<Graph>),
    KeyRecorded,
    KeyPruned(Time, IdempotencyRecord),
    RefusedKey(KeyDigest, Option<RefusedKey>),
}

/// Dropping it without [`commit`](Self::commit) undoes everything.
pub struct Transaction<'a> {
    pub(super) ledger: &'a mut Ledger,
    earlier_header: Option<LedgerHeader>,
    changes: Vec<Change>,
    pub(super) undo: Vec<Undo>,
}

impl<'a> Transaction<'a> {
    pub(super) fn new(ledger: &'a mut Ledger, time: Time) -> Self {
        let earlier_header = Some(ledger.header.clone());
        ledger.header.time = time;
        Self { ledger, earlier_header, changes: Vec::new(), undo: Vec::new() }
    }

    /// The ledger with the changes so far.
    pub fn ledger(&self) -> &Ledger {
        self.ledger
    }

    /// Applies `action` to the allocation's present version. The entry first names any jobs that give way to it.
    pub fn update(&mut self, id: AllocationId, action: Action) -> Result<(), ApplyError> {
        let current = self.ledger.live(id)?;
        let (version, next) = (current.version, transition(self.ledger, current, &action)?);
        let taken = newly_booked_time(current, &next, &action);
        let victims = taken.map(|(placement, window)| self.ledger.victims(&next.submission, placement, window));
        let Some(victims) = victims.filter(|victims| !victims.is_empty()) else {
            self.put_and_charge(next);
            self.changes.push(Change::Update { id, version, action });
            return Ok(());
        };
        self.with_savepoint(|transaction| {
            victims.into_iter().try_for_each(|(victim, end)| transaction.update(victim, Action::MoveEnd(end)))?;
            transaction.apply(Change::Update { id, version, action })
        })
    }

    fn put_and_charge(&mut self, next: Allocation) {
        if !next.is_live() {
            self.charge(&next);
        }
        self.put(next);
    }

    /// A refused change has no effect, and the transaction may go on.
    pub fn apply(&mut self, change: Change) -> Result<(), ApplyError> {
        match &change {
            &Change::BeginEpoch { epoch, next_id } => {
                let header = &mut self.ledger.header;
                if epoch <= header.epoch || next_id < header.next_id {
                    return Err(ApplyError::StaleEpoch);
                }
                (header.epoch, header.next_id, header.restored) = (epoch, next_id, false);
            }
            &Change::SetClock(state) => {
                let header = &mut self.ledger.header;
                header.clock = state;
                header.disputed_since =
                    (state == ClockState::Disputed).then(|| header.disputed_since.unwrap_or(header.time));
            }
            Change::SetClockOffset(offset) => self.ledger.header.clock_offset = *offset,
            Change::SetPolicy(policy) => self.ledger.header.policy = policy.clone(),
            Change::SetGraph(graph) => {
                check_graph_change(self.ledger, graph)?;
                self.undo.push(Undo::Graph(self.ledger.put_graph(graph.clone())));
            }
            Change::PutNode(node) => {
                check_node_change(self.ledger, &node.spec)?;
                let old = self.ledger.put_node(&node.spec.name, Some(node.clone()));
                self.undo.push(Undo::Node(node.spec.name.clone(), old));
            }
            Change::RemoveNode(name) => {
                check_node_removal(self.ledger, name)?;
                let old = self.ledger.put_node(name, None);
                self.undo.push(Undo::Node(name.clone(), old));
            }
            Change::RequeueEnded(ended) => self.put(requeue_ended(self.ledger, ended)?),
            Change::Recover { allocation, .. } => self.with_savepoint(|transaction| transaction.recover(allocation))?,
            Change::Submit { id, submission } => {
                self.check_next_id(*id)?;
                let submission = self.ledger.interner.intern(submission);
                self.put(checked_allocation(AllocationRecord::queued(*id, submission, self.ledger.header.time))?);
                self.ledger.header.next_id = AllocationId(id.0 + 1);
            }
            &Change::SplitArrayTask { array, index, id } => {
                self.check_next_id(id)?;
                split_array_task(self.ledger.live(array)?, index, id)?.into_iter().for_each(|part| self.put(part));
                self.ledger.header.next_id = AllocationId(id.0 + 1);
            }
            Change::SetDependencyResult(id, fate) => self.put_dependency_result(*id, Some(fate.clone())),
            &Change::Update { id, version, ref action } => {
                let current = self.ledger.live(id)?;
                if current.version != version {
                    return Err(ApplyError::StaleVersion { id, planned: version, actual: current.version });
                }
                let next = transition(self.ledger, current, action)?;
                if let Some((placement, window)) = newly_booked_time(current, &next, action) {
                    self.shorten_victims(self.ledger.implied_victims(&next.submission, placement, window))?;
                }
                self.put_and_charge(next);
            }
            Change::RecordKey(receipt) => {
                if self.ledger.idempotency_records.get(receipt.key).is_some() {
                    return Err(ApplyError::KeyAlreadyUsed);
                }
                self.ledger.idempotency_records.push_newest(self.ledger.header.time, receipt.clone());
                self.undo.push(Undo::KeyRecorded);
            }
            Change::RecordRefusedKey { user, digest, keep } => self.record_refused_key(user, *digest, *keep),
            Change::Prune { keys_before, .. } => {
                self.prune_refused_keys(*keys_before);
                while let Some((at, old)) = self.ledger.idempotency_records.pop_older_than(*keys_before) {
                    self.undo.push(Undo::KeyPruned(at, old));
                }
            }
        }
        self.changes.push(change);
        Ok(())
    }

    /// Undoes what `try_it` did if it fails. The transaction may go on either way.
    pub fn with_savepoint<T, E>(&mut self, try_it: impl FnOnce(&mut Self) -> Result<T, E>) -> Result<T, E> {
        let (header, changes, undo) = (self.ledger.header.clone(), self.changes.len(), self.undo.len());
        try_it(self).inspect_err(|_| {
            self.undo_to(undo);
            self.changes.truncate(changes);
            self.ledger.header = header;
        })
    }

    fn check_next_id(&self, offered: AllocationId) -> Result<(), ApplyError> {
        let next = self.ledger.header.next_id;
        if offered == next { Ok(()) } else { Err(ApplyError::WrongId { offered, next }) }
    }

    pub(super) fn put(&mut self, allocation: Allocation) {
        let id = allocation.id;
        let old = self.ledger.put_allocation(id, Some(Arc::new(allocation)));
        self.undo.push(Undo::Allocation(id, old));
    }

    /// Returns the entry that makes these same changes on any replica.
    pub fn commit(mut self) -> Result<(Entry, Applied), ApplyError> {
        self.update_arrays()?;
        self.update_dependency_results();
        let mut applied = Applied::default();
        let mut earlier = BTreeMap::new();
        for undo in &self.undo {
            match undo {
                Undo::Allocation(id, old) => drop(earlier.entry(*id).or_insert_with(|| old.clone())),
                Undo::Node(name, _) => applied.nodes.push(name.clone()),
                Undo::DependencyResult(id, _) => applied.dependency_results.push(*id),
                Undo::Charge(payer, _) => applied.charges.push(payer.clone()),
                Undo::RefusedKey(digest, _) => applied.refused_keys.push(*digest),
                Undo::Graph(_) => applied.graph = true,
                Undo::KeyRecorded | Undo::KeyPruned(..) => {}
            }
        }
        for (id, before) in earlier {
            let after = self.ledger.allocation(id).expect("nothing is removed before the commit").clone();
            if let (Phase::Queued, Some(promise)) = (&after.phase, after.promise) {
                return Err(ApplyError::BrokenPromise { id, promised: promise.start_by() });
            }
            applied.allocations.push(AllocationDiff { before, after });
        }
        for AllocationDiff { after, .. } in applied.allocations.iter().filter(|revised| !revised.after.is_live()) {
            self.ledger.put_allocation(after.id, None);
        }
        self.earlier_header = None;
        self.undo.clear();
        Ok((Entry { time: self.ledger.header.time, changes: std::mem::take(&mut self.changes) }, applied))
    }

    fn undo_to(&mut self, length: usize) {
        for undo in self.undo.drain(length..).rev() {
            match undo {
                Undo::DependencyResult(id, old) => drop(set_or_remove(&mut self.ledger.dependency_results, id, old)),
                Undo::Charge(payer, old) => drop(set_or_remove(&mut self.ledger.charges, payer, old)),
                Undo::Allocation(id, old) => drop(self.ledger.put_allocation(id, old)),
                Undo::Node(name, old) => drop(self.ledger.put_node(&name, old)),
                Undo::Graph(old) => drop(self.ledger.put_graph(old)),
                Undo::RefusedKey(digest, old) => drop(self.ledger.put_refused_key(digest, old)),
                Undo::KeyRecorded => drop(self.ledger.idempotency_records.pop_newest()),
                Undo::KeyPruned(at, receipt) => self.ledger.idempotency_records.push_oldest(at, receipt),
            }
        }
    }
}

/// The placement on the cluster, and the part of its window, that `action` has given to `next`.
fn newly_booked_time<'a>(
    current: &Allocation,
    next: &'a Allocation,
    action: &Action,
) -> Option<(&'a Placement, Window)> {
    let takes_devices = matches!(action, Action::Book(_) | Action::Extend { .. } | Action::ExtendForClockStep(_));
    let taken = next.placement().filter(|_| takes_devices && next.request().options.within.is_none())?;
    let start = current.placement().map_or(taken.window.start, |shorter| shorter.window.end);
    Some((taken, Window { start, ..taken.window }))
}

/// Sets or removes an entry, and returns what was there.
pub(super) fn set_or_remove<K: Ord, V>(map: &mut BTreeMap<K, V>, key: K, value: Option<V>) -> Option<V> {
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

impl Ledger {
    /// Applies all of the entry, or refuses it and changes nothing.
    pub fn apply(&mut self, entry: &Entry) -> Result<Applied, ApplyError> {
        let mut transaction = self.begin(entry.time)?;
        for change in &entry.changes {
            transaction.apply(change.clone())?;
        }
        transaction.commit().map(|(_, applied)| applied)
    }

    /// Builds an entry change by change, with the ledger readable in between.
    pub fn begin(&mut self, time: Time) -> Result<Transaction<'_>, ApplyError> {
        if time < self.header.time {
            return Err(ApplyError::TimeRunsBackwards { entry: time, ledger: self.header.time });
        }
        Ok(Transaction::new(self, time))
    }
}
