//! Loads a stored ledger, checking G1 again.

use std::sync::Arc;

use imbl::OrdMap;

use super::claims::check_stored_claims;
use super::exclusivity::check_no_overlap;
use crate::base::{AllocationId, Time};
use crate::error::ApplyError;
use crate::model::allocation::{Allocation, DependencyResult};
use crate::model::fleet::{Graph, Node};
use crate::model::header::LedgerHeader;
use crate::model::keys::{IdempotencyRecord, KeyDigest, RefusedKey};
use crate::model::policy::{Charge, Payer};
use crate::state::{Ledger, held_claims_on_cluster, holdings_on_cluster};

/// The stored parts of a ledger, except its allocations and request keys. Those are too many to read at once, and are
/// restored one by one.
#[derive(Default)]
pub struct StoredLedger {
    pub header: LedgerHeader,
    pub graph: Graph,
    pub nodes: Vec<Node>,
    pub dependency_results: OrdMap<AllocationId, DependencyResult>,
    pub charges: OrdMap<Payer, Charge>,
}

impl Ledger {
    pub fn restore(
        StoredLedger { header, graph, nodes, dependency_results, charges }: StoredLedger,
    ) -> Result<Self, ApplyError> {
        let mut ledger = Self { header, dependency_results, charges, ..Self::default() };
        ledger.put_graph(Arc::new(graph));
        for node in nodes {
            let name = node.spec.name.clone();
            node.spec.check_structure().map_err(|cause| ApplyError::InvalidNode { node: name.clone(), cause })?;
            ledger.put_node(&name, Some(Arc::new(node)));
        }
        Ok(ledger)
    }

    /// Adds a stored allocation, and checks again that no device is held twice.
    pub fn restore_allocation(&mut self, mut allocation: Allocation) -> Result<(), ApplyError> {
        for (share, window, _) in holdings_on_cluster(&allocation) {
            let (node, devices, timeline) = self.locate(share)?;
            let mut overlapping = timeline.holds().iter().filter(|hold| !hold.fence && hold.window.overlaps(window));
            overlapping.try_for_each(|hold| check_no_overlap(node, &devices, hold))?;
        }
        if let Some((claims, window, _)) = held_claims_on_cluster(&allocation) {
            check_stored_claims(self, claims, window)?;
        }
        allocation.share_submission(self.interner.intern(&allocation.submission));
        self.put_allocation(allocation.id, Some(Arc::new(allocation)));
        Ok(())
    }

    /// Records must be restored oldest first.
    pub fn restore_idempotency_record(&mut self, at: Time, record: IdempotencyRecord) {
        self.idempotency_records.push_newest(at, record);
    }

    pub fn restore_refused_key(&mut self, digest: KeyDigest, refused: RefusedKey) {
        self.refused_keys.put(digest, Some(refused));
    }
}
