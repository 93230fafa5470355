//! The part of the replicated state that is kept in memory, and how it is loaded from the rows.

use std::fmt::Debug;
use std::io;
use std::sync::Arc;

use berth_ledger::{Allocation, AllocationId, Ledger, LedgerHeader, StoredLedger, Time};
use berth_proto::v1;
use prost::Message;

use super::codec::checked;
use super::index::LiveIndex;
use super::keys;
use super::parts::{LiveParts, Reader};
use super::registry::Registry;
use super::stored_work::EndedWork;
use super::tables::{self, RowChange, Tables, invalid};
use crate::schema::store;

/// Cheap to clone, so that a reader can take a snapshot of it.
#[derive(Clone, Debug, Default)]
pub struct State {
    pub ledger: Ledger,
    pub registry: Registry,
    pub live_index: LiveIndex,
    pub(super) upkeep: Arc<store::Upkeep>,
    /// 0 until the rows are in format 2.
    pub(super) digest: u64,
    pub(super) ended_work: EndedWork,
    pub(super) parts: LiveParts,
    pub(super) last_proposal: u64,
    pub(super) revision: u64,
    pub(super) forgotten_revision: u64,
}

impl State {
    pub fn load(tables: &impl Tables) -> io::Result<Self> {
        let mut state = Self::load_without_allocations(tables)?;
        let mut reader = Reader::new(tables);
        for row in tables.scan(keys::LIVE) {
            let (record, parts) = reader.record(&row?.1)?;
            state.parts.put(record.id, parts);
            state.ledger.restore_allocation(checked(record).map_err(invalid)?).map_err(invalid)?;
        }
        state.live_index = LiveIndex::of(&state.ledger);
        for row in tables.scan(keys::IDEMPOTENCY_RECORDS) {
            let store::IdempotencyRecords { at, records } = Message::decode(&*row?.1)?;
            for record in records {
                state.ledger.restore_idempotency_record(Time::from_millis(at), record.try_into().map_err(invalid)?);
            }
        }
        for refused in tables::decoded::<store::RefusedKey, (_, _)>(tables.scan(keys::REFUSED_KEYS)) {
            refused.map(|(digest, refused)| state.ledger.restore_refused_key(digest, refused))?;
        }
        Ok(state)
    }

    /// For an audit, which must be able to read allocations that `load` would refuse.
    pub fn load_without_allocations(tables: &impl Tables) -> io::Result<Self> {
        let registry = Registry::load(tables)?;
        let digest = tables.get(keys::DIGEST)?.and_then(|bytes| keys::last_number(&bytes)).unwrap_or(0);
        let Some(bytes) = tables.get(keys::HEADER)? else { return Ok(Self { registry, digest, ..Self::default() }) };
        let store::Header { last_proposal, revision, forgotten_revision, .. } = Message::decode(&*bytes)?;
        let nodes = tables::decoded::<store::Node, _>(tables.scan(keys::NODES)).collect::<io::Result<Vec<_>>>()?;
        let graph = tables::decode::<v1::Graph, _>(&tables.get(keys::GRAPH)?.unwrap_or_default())?;
        let policy = Arc::new(tables::decode::<v1::Policy, _>(&tables.get(keys::POLICY)?.unwrap_or_default())?);
        let header = LedgerHeader { policy, ..tables::decode::<store::Header, _>(&bytes)? };
        let dependency_results = tables::decoded::<store::DependencyResult, _>(tables.scan(keys::DEPENDENCY_RESULTS))
            .collect::<io::Result<_>>()?;
        let charges = tables::decoded::<store::Charge, _>(tables.scan(keys::CHARGES)).collect::<io::Result<_>>()?;
        let ledger =
            Ledger::restore(StoredLedger { header, graph, nodes, dependency_results, charges }).map_err(invalid)?;
        let ended_work = EndedWork::load(tables)?;
        Ok(Self {
            ledger,
            registry,
            digest,
            ended_work,
            live_index: LiveIndex::default(),
            upkeep: Arc::new(Message::decode(&*tables.get(keys::UPKEEP)?.unwrap_or_default())?),
            parts: LiveParts::default(),
            last_proposal,
            revision,
            forgotten_revision,
        })
    }

    /// The number of the last change to any allocation that watchers can see.
    pub fn revision(&self) -> u64 {
        self.revision
    }

    /// Changes up to this one are no longer kept.
    pub fn forgotten_revision(&self) -> u64 {
        self.forgotten_revision
    }

    pub fn digest(&self) -> u64 {
        self.digest
    }

    /// Whether every change after `revision` is still kept.
    pub fn can_resume_from(&self, revision: u64) -> bool {
        (self.forgotten_revision..=self.revision).contains(&revision)
    }

    /// Finds a live or an ended allocation.
    pub fn find(&self, tables: &impl Tables, id: AllocationId) -> io::Result<Option<Arc<Allocation>>> {
        match self.ledger.allocation(id) {
            Some(live) => Ok(Some(live.clone())),
            None => Ok(tables.ended(id)?.map(Arc::new)),
        }
    }

    pub(super) fn header_row(&self) -> RowChange {
        let Self { last_proposal, revision, forgotten_revision, .. } = *self;
        let header = store::Header { last_proposal, revision, forgotten_revision, ..self.ledger.header().into() };
        (keys::HEADER.to_vec(), Some(header.encode_to_vec()))
    }
}
