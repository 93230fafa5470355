//! The replicated state: the ledger in memory, and the rows that store it and its history. No I/O of its own.

pub mod codec;
mod digest;
mod keys;
mod migration;
pub mod notices;
mod proposal;
pub mod registry;
mod requeue;
mod restore;
mod retention;
mod stored_work;
mod tables;

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::Arc;

use berth_ledger::planted::{Fault, is_planted};
use berth_ledger::{
    Action, Allocation, AllocationDiff, AllocationId, Applied, ApplyError, Change, Entry, Ledger, LedgerHeader,
    NodeName, Phase, StoredLedger, Time,
};
use berth_proto::v1;
pub use proposal::{Decision, Proposer};
use prost::Message;
use registry::{FORMAT_2_VERSION, Registry};
pub use restore::{RestoreChanges, prepare_restore};
use stored_work::EndedWork;
use tables::invalid;
pub use tables::{MemoryTables, Row, RowChange, Tables};

use crate::schema::store;

/// How many changes a watcher can fall behind by.
const MAX_EVENTS: u64 = 100_000;
const EVENTS_TRIM_STEP: u64 = 1000;

/// Why a committed proposal, or the rest of it, had no effect.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Declined {
    #[error("it was planned on top of a proposal that did not take effect")]
    OutOfOrder,
    #[error(transparent)]
    Refused(#[from] ApplyError),
}

/// What applying one proposal did.
#[derive(Default)]
pub struct Effects {
    /// To be written together, in order.
    pub rows: Vec<RowChange>,
    /// Nodes whose orders may have changed.
    pub nodes_to_tell: BTreeSet<NodeName>,
    pub revised: Vec<AllocationDiff>,
    /// Each allocation as it was after a change that has a revision, in order.
    pub events: Vec<Arc<Allocation>>,
    pub declined: Option<Declined>,
    /// These two become a few rows when the proposal is through, since every row costs.
    stored_events: store::Events,
    receipts: BTreeMap<Time, Vec<store::Receipt>>,
    /// Set if the proposal forgets what ended before this time.
    history_before: Option<Time>,
}

#[derive(Clone, Debug, Default)]
pub struct State {
    pub ledger: Ledger,
    pub registry: Registry,
    /// 0 until the rows are in format 2.
    digest: u64,
    ended_work: EndedWork,
    last_proposal: u64,
    revision: u64,
    forgotten_revision: u64,
}

impl State {
    pub fn load(tables: &impl Tables) -> io::Result<Self> {
        let mut state = Self::load_without_allocations(tables)?;
        for allocation in tables.live() {
            state.ledger.restore_allocation(allocation?).map_err(invalid)?;
        }
        for row in tables.scan(keys::IDEMPOTENCY_RECORDS) {
            let store::Receipts { at, receipts } = Message::decode(&*row?.1)?;
            for receipt in receipts {
                state.ledger.restore_idempotency_record(Time::from_millis(at), receipt.try_into().map_err(invalid)?);
            }
        }
        for refused in tables::decoded::<store::RefusedKey, (_, _)>(tables.scan(keys::REFUSED_KEYS)) {
            refused.map(|(digest, refused)| state.ledger.restore_refused_key(digest, refused))?;
        }
        Ok(state)
    }

    /// For an audit, which must be able to read allocations that `load` would refuse.
    pub fn load_without_allocations(tables: &impl Tables) -> io::Result<Self> {
        let (registry, digest) = (Registry::load(tables)?, digest::load(tables)?);
        let Some(bytes) = tables.get(keys::HEADER)? else { return Ok(Self { registry, digest, ..Self::default() }) };
        let store::Header { last_proposal, revision, forgotten_revision, .. } = Message::decode(&*bytes)?;
        let nodes = tables::decoded::<store::Node, _>(tables.scan(keys::NODES)).collect::<io::Result<Vec<_>>>()?;
        let graph = tables::decode::<v1::Graph, _>(&tables.get(keys::GRAPH)?.unwrap_or_default())?;
        let policy = tables::decode::<v1::Policy, _>(&tables.get(keys::POLICY)?.unwrap_or_default())?;
        let header = LedgerHeader { policy, ..tables::decode::<store::Header, _>(&bytes)? };
        let fates =
            tables::decoded::<store::Fate, _>(tables.scan(keys::DEPENDENCY_RESULTS)).collect::<io::Result<_>>()?;
        let charges = tables::decoded::<store::Charge, _>(tables.scan(keys::CHARGES)).collect::<io::Result<_>>()?;
        let ledger = Ledger::restore(StoredLedger { header, graph, nodes, dependency_results: fates, charges })
            .map_err(invalid)?;
        let ended_work = EndedWork::load(tables)?;
        Ok(Self { ledger, registry, digest, ended_work, last_proposal, revision, forgotten_revision })
    }

    /// The last change to an allocation.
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

    /// Live or ended.
    pub fn find(&self, tables: &impl Tables, id: AllocationId) -> io::Result<Option<Arc<Allocation>>> {
        match self.ledger.allocation(id) {
            Some(live) => Ok(Some(live.clone())),
            None => Ok(tables.ended(id)?.map(Arc::new)),
        }
    }

    /// `tables` must have the rows of all earlier proposals. An error means that this replica cannot go on.
    pub fn apply(&mut self, proposal: &[u8], tables: &impl Tables) -> io::Result<Effects> {
        let version = self.registry.version();
        let mut effects = self.apply_decoded(store::Proposal::decode(proposal)?, tables)?;
        if self.registry.version() >= FORMAT_2_VERSION {
            if version < FORMAT_2_VERSION {
                migration::migrate(self, &mut effects.rows);
                self.start_digest();
            }
            self.extend_digest(&mut effects.rows);
        }
        Ok(effects)
    }

    fn apply_decoded(&mut self, proposal: store::Proposal, tables: &impl Tables) -> io::Result<Effects> {
        let mut effects = Effects::default();
        if let Some(edit) = proposal.edit {
            effects.declined = self.registry.apply(edit, &mut effects.rows)?;
            return Ok(effects);
        }
        if let Some(notified) = proposal.notified {
            effects.rows.push((keys::NOTIFIED.to_vec(), Some(notified.encode_to_vec())));
            return Ok(effects);
        }
        if proposal.follows != self.last_proposal {
            return Ok(Effects { declined: Some(Declined::OutOfOrder), ..Effects::default() });
        }
        self.last_proposal = proposal.id;
        for mut stored in proposal.entries {
            let (work, action) = (stored.work.take(), stored.action.take());
            let entry = Entry::try_from(stored).map_err(invalid)?;
            let is_odd = |change: &Change| matches!(change, Change::Submit { submission, .. } if submission.name.as_str() == "odd");
            let refuses = is_planted(Fault::OtherRules) && entry.changes.iter().any(is_odd);
            match if refuses { Err(ApplyError::KeyAlreadyUsed) } else { self.ledger.apply(&entry) } {
                Ok(applied) => {
                    self.record(&entry, work, applied, tables, &mut effects)?;
                    action.into_iter().for_each(|action| self.registry.record(action, &mut effects.rows));
                }
                Err(refusal) => {
                    // Whatever was planned on top of this proposal must now be declined too.
                    self.last_proposal = !proposal.id;
                    effects.declined = Some(refusal.into());
                    break;
                }
            }
        }
        for (at, receipts) in std::mem::take(&mut effects.receipts) {
            let row = store::Receipts { at: at.millis(), receipts };
            effects.rows.push((keys::idempotency_records(at, proposal.id), Some(row.encode_to_vec())));
        }
        self.ended_work.trim(&self.ledger, tables, &mut effects)?;
        if !effects.events.is_empty() {
            effects.rows.push((keys::events(self.revision), Some(effects.stored_events.encode_to_vec())));
        }
        if self.revision - self.forgotten_revision >= MAX_EVENTS + EVENTS_TRIM_STEP {
            let forgotten = std::mem::replace(&mut self.forgotten_revision, self.revision - MAX_EVENTS);
            effects.rows.extend(retention::expired_event_rows(tables, forgotten + 1..self.forgotten_revision + 1)?);
        }
        effects.rows.push(self.header_row());
        Ok(effects)
    }

    fn header_row(&self) -> RowChange {
        let Self { last_proposal, revision, forgotten_revision, .. } = *self;
        let header = store::Header { last_proposal, revision, forgotten_revision, ..self.ledger.header().into() };
        (keys::HEADER.to_vec(), Some(header.encode_to_vec()))
    }

    fn record(
        &mut self,
        entry: &Entry,
        work: Option<v1::Work>,
        applied: Applied,
        tables: &impl Tables,
        effects: &mut Effects,
    ) -> io::Result<()> {
        let rows = &mut effects.rows;
        for change in &entry.changes {
            let step = match change {
                Change::Submit { id, .. } => Some((*id, 0)),
                Change::RequeueEnded(ended) => {
                    rows.extend(ended.ended_at().map(|at| (keys::ended_by_time(at, ended.id), None)));
                    rows.push((keys::ended(ended.id), None));
                    // A task has its array's, for as long as that is live.
                    let array = ended.request().options.task.and_then(|task| self.ledger.allocation(task.array));
                    array.is_none().then_some((ended.id, 0))
                }
                Change::Recover { allocation, replaces_ended } => {
                    let (id, task) = (allocation.id, allocation.request().options.task);
                    let ended = replaces_ended.map(|at| [keys::ended_by_time(at, id), keys::ended(id)]);
                    rows.extend(ended.into_iter().flatten().map(|key| (key, None)));
                    rows.extend(task.map(|task| (keys::task(task.array, task.index), Some(id.0.to_be_bytes().into()))));
                    None
                }
                Change::Update { id, action: Action::AddStep { .. }, .. } => {
                    self.ledger.allocation(*id).and_then(|allocation| Some((*id, allocation.run()?.last_step)))
                }
                Change::SetPolicy(policy) => {
                    rows.push((keys::POLICY.to_vec(), Some(v1::Policy::from(policy).encode_to_vec())));
                    None
                }
                Change::SplitArrayTask { array, index, id } => {
                    rows.push((keys::task(*array, *index), Some(id.0.to_be_bytes().into())));
                    None
                }
                Change::RecordKey(receipt) => {
                    effects.receipts.entry(entry.time).or_default().push(receipt.into());
                    None
                }
                Change::Prune { keys_before, history_before } => {
                    // First, so that nothing else in this proposal is deleted along with the old.
                    rows.splice(..0, retention::expired_history_rows(tables, *history_before)?);
                    rows.extend(retention::expired_idempotency_rows(tables, *keys_before)?);
                    effects.receipts.retain(|at, _| at >= keys_before);
                    effects.history_before = Some(*history_before);
                    None
                }
                _ => None,
            };
            rows.extend(
                step.zip(work.as_ref()).map(|((id, step), work)| (keys::work(id, step), Some(work.encode_to_vec()))),
            );
        }
        if applied.graph {
            rows.push((keys::GRAPH.to_vec(), Some(v1::Graph::from(&**self.ledger.fleet().graph()).encode_to_vec())));
        }
        for name in &applied.nodes {
            let node = self.ledger.fleet().node(name.as_str());
            effects.nodes_to_tell.extend(node.filter(|it| !it.condition.resumed_gpus.is_empty()).map(|_| name.clone()));
            rows.push((keys::node(name), node.map(|node| store::Node::from(&**node).encode_to_vec())));
        }
        for &digest in &applied.refused_keys {
            let refused = self.ledger.refused_key(digest).map(|refused| store::RefusedKey::from((digest, refused)));
            rows.push((keys::refused_key(digest), refused.map(|refused| refused.encode_to_vec())));
        }
        for &id in &applied.dependency_results {
            rows.push((
                keys::dependency_result(id),
                self.ledger.dependency_result(id).map(|fate| store::Fate::from((id, fate)).encode_to_vec()),
            ));
        }
        for payer in &applied.charges {
            let charge = self.ledger.charges().get_key_value(payer);
            rows.push((keys::charge(payer), charge.map(|charge| store::Charge::from(charge).encode_to_vec())));
        }
        for revised in &applied.allocations {
            self.record_allocation(revised, effects);
            effects.nodes_to_tell.extend(nodes_to_tell(revised));
        }
        effects.nodes_to_tell.extend(applied.nodes);
        effects.revised.extend(applied.allocations);
        Ok(())
    }

    fn record_allocation(&mut self, AllocationDiff { before, after }: &AllocationDiff, effects: &mut Effects) {
        let bytes = store::Allocation::from(&***after).encode_to_vec();
        if before.as_ref().is_none_or(|before| differs_visibly(before, after)) {
            self.revision += 1;
            effects.events.push(after.clone());
            effects.stored_events.allocations.push(bytes.clone());
            effects.stored_events.push_notices(notices::notice_for(before.as_deref(), after));
        }
        let rows = &mut effects.rows;
        rows.extend(stored_work::ended_step_rows(before.as_deref(), after));
        match after.ended_at() {
            None => rows.push((keys::live(after.id), Some(bytes))),
            Some(at) => rows.extend([
                (keys::live(after.id), None),
                (keys::ended(after.id), Some(bytes)),
                (keys::ended_by_time(at, after.id), Some(Vec::new())),
            ]),
        }
    }
}

/// Every row does, request keys above all: a replica without them would book a retry again.
pub fn belongs_in_snapshot(key: &[u8]) -> bool {
    !(is_planted(Fault::KeysLeftOut) && key.starts_with(keys::IDEMPOTENCY_RECORDS))
}

/// Steps, an array's progress and the release of single nodes make no event for watchers.
fn differs_visibly(before: &Allocation, after: &Allocation) -> bool {
    (before.state(), before.attempt, before.promise) != (after.state(), after.attempt, after.promise)
        || before.submission != after.submission
        || (&before.held, &before.exceptions, before.placement()) != (&after.held, &after.exceptions, after.placement())
}

fn nodes_to_tell(AllocationDiff { before, after }: &AllocationDiff) -> Vec<NodeName> {
    let runs = (before.as_ref().and_then(|before| before.run()), after.run());
    match (before.as_ref().map(|before| &before.phase), &after.phase) {
        (Some(Phase::Releasing(was, _)), Phase::Releasing(is, _)) => {
            let shares = is.placement.shares.iter().zip(was.released.iter().zip(&is.released));
            shares.filter(|(_, (was, is))| was != is).map(|(share, _)| share.node.clone()).collect()
        }
        _ => runs
            .0
            .into_iter()
            .chain(runs.1)
            .flat_map(|run| run.unreleased_shares())
            .map(|share| share.node.clone())
            .collect(),
    }
}
