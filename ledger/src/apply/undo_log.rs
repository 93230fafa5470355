//! Writes to the ledger that can be undone. They check nothing.

use std::collections::BTreeSet;
use std::sync::Arc;

use imbl::OrdMap;

use crate::base::{AllocationId, NodeName, Time};
use crate::model::allocation::{Allocation, DependencyResult};
use crate::model::fleet::{Graph, Node};
use crate::model::keys::{IdempotencyRecord, KeyDigest, RefusedKey};
use crate::model::policy::{Charge, Payer};
use crate::state::Ledger;

/// What one write replaced.
pub(super) enum Undo {
    Allocation(AllocationId, Option<Arc<Allocation>>),
    Node(NodeName, Option<Arc<Node>>),
    Graph(Arc<Graph>),
    DependencyResult(AllocationId, Option<DependencyResult>),
    Charge(Payer, Option<Charge>),
    KeyRecorded,
    KeyPruned(Time, IdempotencyRecord),
    RefusedKey(KeyDigest, Option<RefusedKey>),
}

/// A ledger, and a record of each write to it. The header is not covered: a transaction keeps a copy of it instead.
pub(super) struct UndoLog<'a> {
    pub ledger: &'a mut Ledger,
    undos: Vec<Undo>,
}

impl<'a> UndoLog<'a> {
    pub fn new(ledger: &'a mut Ledger) -> Self {
        Self { ledger, undos: Vec::new() }
    }

    /// One item for each write so far, oldest first.
    pub fn undos(&self) -> &[Undo] {
        &self.undos
    }

    pub fn changed_allocations(&self) -> BTreeSet<AllocationId> {
        let allocation_id = |undo: &Undo| if let Undo::Allocation(id, _) = undo { Some(*id) } else { None };
        self.undos.iter().filter_map(allocation_id).collect()
    }

    pub fn put_allocation(&mut self, allocation: Allocation) {
        let id = allocation.id;
        let old = self.ledger.put_allocation(id, Some(Arc::new(allocation)));
        self.undos.push(Undo::Allocation(id, old));
    }

    pub fn remove_allocation(&mut self, id: AllocationId) {
        let old = self.ledger.put_allocation(id, None);
        self.undos.push(Undo::Allocation(id, old));
    }

    pub fn put_node(&mut self, name: &NodeName, node: Option<Arc<Node>>) {
        let old = self.ledger.put_node(name, node);
        self.undos.push(Undo::Node(name.clone(), old));
    }

    pub fn put_graph(&mut self, graph: Arc<Graph>) {
        let old = self.ledger.put_graph(graph);
        self.undos.push(Undo::Graph(old));
    }

    pub fn put_dependency_result(&mut self, id: AllocationId, result: Option<DependencyResult>) {
        let old = set_or_remove(&mut self.ledger.dependency_results, id, result);
        self.undos.push(Undo::DependencyResult(id, old));
    }

    pub fn put_charge(&mut self, payer: Payer, charge: Charge) {
        let old = self.ledger.charges.insert(payer.clone(), charge);
        self.undos.push(Undo::Charge(payer, old));
    }

    pub fn push_idempotency_record(&mut self, record: IdempotencyRecord) {
        self.ledger.idempotency_records.push_newest(self.ledger.header.time, record);
        self.undos.push(Undo::KeyRecorded);
    }

    pub fn remove_idempotency_records(&mut self, before: Time) {
        while let Some((at, record)) = self.ledger.idempotency_records.pop_older_than(before) {
            self.undos.push(Undo::KeyPruned(at, record));
        }
    }

    pub fn put_refused_key(&mut self, digest: KeyDigest, refused: Option<RefusedKey>) {
        let old = self.ledger.refused_keys.put(digest, refused);
        self.undos.push(Undo::RefusedKey(digest, old));
    }

    /// Makes the writes so far permanent.
    pub fn keep_all(&mut self) {
        self.undos.clear();
    }

    /// Undoes all but the first `kept` writes, newest first.
    pub fn roll_back_to(&mut self, kept: usize) {
        let ledger = &mut *self.ledger;
        for undo in self.undos.drain(kept..).rev() {
            match undo {
                Undo::Allocation(id, old) => drop(ledger.put_allocation(id, old)),
                Undo::Node(name, old) => drop(ledger.put_node(&name, old)),
                Undo::Graph(old) => drop(ledger.put_graph(old)),
                Undo::DependencyResult(id, old) => drop(set_or_remove(&mut ledger.dependency_results, id, old)),
                Undo::Charge(payer, old) => drop(set_or_remove(&mut ledger.charges, payer, old)),
                Undo::KeyRecorded => drop(ledger.idempotency_records.pop_newest()),
                Undo::KeyPruned(at, record) => ledger.idempotency_records.push_oldest(at, record),
                Undo::RefusedKey(digest, old) => drop(ledger.refused_keys.put(digest, old)),
            }
        }
    }
}

/// Sets or removes an entry, and returns what was there.
fn set_or_remove<K: Ord + Clone, V: Clone>(map: &mut OrdMap<K, V>, key: K, value: Option<V>) -> Option<V> {
    match value {
        Some(value) => map.insert(key, value),
        None => map.remove(&key),
    }
}
