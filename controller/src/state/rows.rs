//! Works out the rows that store what one ledger entry changed.

use std::io;

use berth_ledger::{Action, Allocation, AllocationDiff, Applied, Change, Entry, NodeName, Phase};
use berth_proto::v1;
use prost::Message;

use super::effects::Effects;
use super::replicated::State;
use super::tables::Tables;
use super::{index, keys, notifications, parts, stored_work};
use crate::schema::store;

impl State {
    pub(super) fn write_rows(
        &mut self,
        entry: &Entry,
        work: Option<Vec<u8>>,
        applied: Applied,
        tables: &impl Tables,
        effects: &mut Effects,
    ) -> io::Result<()> {
        self.write_change_rows(entry, work, tables, effects)?;
        self.write_applied_rows(applied, effects);
        Ok(())
    }

    /// The rows that follow from the changes themselves, and that the ledger does not keep in memory.
    fn write_change_rows(
        &mut self,
        entry: &Entry,
        work: Option<Vec<u8>>,
        tables: &impl Tables,
        effects: &mut Effects,
    ) -> io::Result<()> {
        for change in &entry.changes {
            let rows = &mut effects.rows;
            // The allocation and step that `work` belongs to, if this change brings any.
            let work_owner = match change {
                Change::Submit { id, .. } => Some((*id, 0)),
                Change::RequeueEnded(ended) => {
                    if let Some(at) = ended.ended_at() {
                        index::ended::remove(ended.id, at, tables, rows)?;
                    }
                    rows.push((keys::ended(ended.id), None));
                    rows.extend(parts::retire_of_ended(tables, ended.id, self.revision)?);
                    // A task uses its array's work for as long as the array is live.
                    let array = ended.request().options.task.and_then(|task| self.ledger.allocation(task.array));
                    array.is_none().then_some((ended.id, 0))
                }
                Change::Recover { allocation, replaces_ended } => {
                    let (id, task) = (allocation.id, allocation.request().options.task);
                    if let Some(at) = *replaces_ended {
                        index::ended::remove(id, at, tables, rows)?;
                        rows.push((keys::ended(id), None));
                        rows.extend(parts::retire_of_ended(tables, id, self.revision)?);
                    }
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
                Change::RecordKey(record) => {
                    effects.idempotency_records.entry(entry.time).or_default().push(record.into());
                    None
                }
                Change::Prune { keys_before, history_before } => {
                    self.prune(*keys_before, *history_before, tables, effects)?;
                    None
                }
                _ => None,
            };
            if let (Some((id, step)), Some(work)) = (work_owner, &work) {
                effects.rows.push((keys::work(id, step), Some(work.clone())));
            }
        }
        Ok(())
    }

    /// One row for each record that the ledger says has changed.
    fn write_applied_rows(&mut self, applied: Applied, effects: &mut Effects) {
        let rows = &mut effects.rows;
        if applied.graph {
            rows.push((keys::GRAPH.to_vec(), Some(v1::Graph::from(&**self.ledger.fleet().graph()).encode_to_vec())));
        }
        for name in &applied.nodes {
            let node = self.ledger.fleet().node(name.as_str());

            rows.push((keys::node(name), node.map(|node| store::Node::from(&**node).encode_to_vec())));
        }
        for &digest in &applied.refused_keys {
            let refused = self.ledger.refused_key(digest).map(|refused| store::RefusedKey::from((digest, refused)));
            rows.push((keys::refused_key(digest), refused.map(|refused| refused.encode_to_vec())));
        }
        for &id in &applied.dependency_results {
            let stored = self.ledger.dependency_result(id).map(|result| store::DependencyResult::from((id, result)));
            rows.push((keys::dependency_result(id), stored.map(|stored| stored.encode_to_vec())));
        }
        for payer in &applied.charges {
            let charge = self.ledger.charges().get_key_value(payer);
            rows.push((keys::charge(payer), charge.map(|charge| store::Charge::from(charge).encode_to_vec())));
        }
        for diff in &applied.allocations {
            self.live_index.update(diff);
            self.write_allocation_rows(diff, effects);
            effects.nodes_to_tell.extend(nodes_to_tell(diff));
        }
        effects.nodes_to_tell.extend(applied.nodes);
        effects.diffs.extend(applied.allocations);
    }

    fn write_allocation_rows(&mut self, diff: &AllocationDiff, effects: &mut Effects) {
        let AllocationDiff { before, after } = diff;
        let is_event = before.as_ref().is_none_or(|before| differs_visibly(before, after));
        self.revision += u64::from(is_event);
        // Another replica may have applied this entry under the first release, and all must name the same parts.
        let bytes = if !self.is_in_format_2() {
            store::Allocation::from(&***after).encode_to_vec()
        } else {
            self.parts.encode(&self.ledger, diff, self.revision, &mut effects.rows)
        };
        if is_event {
            effects.events.push(after.clone());
            effects.stored_events.allocations.push(bytes.clone());
            effects.stored_events.push_notices(notifications::notice_for(before.as_deref(), after));
        }
        let rows = &mut effects.rows;
        rows.extend(stored_work::ended_step_rows(before.as_deref(), after));
        match after.ended_at() {
            None => rows.push((keys::live(after.id), Some(bytes))),
            Some(at) => {
                rows.extend([(keys::live(after.id), None), (keys::ended(after.id), Some(bytes))]);
                match self.is_in_format_2() {
                    true => index::ended::add(after, at, rows),
                    false => rows.push((keys::ended_by_time(at, after.id), Some(Vec::new()))),
                }
            }
        }
    }
}

/// Steps, an array's progress and the release of single nodes make no event for watchers.
fn differs_visibly(before: &Allocation, after: &Allocation) -> bool {
    (before.state(), before.attempt, before.promise) != (after.state(), after.attempt, after.promise)
        || before.submission != after.submission
        || (&before.held, &before.exceptions, before.placement()) != (&after.held, &after.exceptions, after.placement())
}

fn nodes_to_tell(AllocationDiff { before, after }: &AllocationDiff) -> Vec<NodeName> {
    match (before.as_ref().map(|before| &before.phase), &after.phase) {
        // Only the nodes that have just released their share have new orders.
        (Some(Phase::Releasing(was, _)), Phase::Releasing(is, _)) => {
            is.released.differences(&was.released).map(|at| is.placement.shares[at].node.clone()).collect()
        }
        _ => {
            let runs = before.as_ref().and_then(|before| before.run()).into_iter().chain(after.run());
            runs.flat_map(|run| run.unreleased_shares()).map(|share| share.node.clone()).collect()
        }
    }
}
