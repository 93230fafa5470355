//! G3: what was acknowledged exists on every leader, and a key has one effect.

use berth_ledger::{Action, Change, Entry};
use berth_planner::{SchedulerError, WriteContext, WriteResult};

use super::checker::Checker;
use super::violation::Violation;
use crate::call::{Call, Op};
use crate::group::Replica;
use crate::stats::Seen;

impl Checker {
    /// Returns the call that the entry carries out, if any.
    pub(super) fn check_keys(&mut self, entry: &Entry, calls: &[Call]) -> Option<usize> {
        let (mut call, mut creates) = (None, false);
        for change in &entry.changes {
            match change {
                Change::RecordKey(record) => {
                    let number = *call.insert(record.digest as usize);
                    if self.writes.refused.contains(&number) {
                        self.violation(
                            Violation::DoubledWrite,
                            format!("call {number} took effect after it was refused"),
                        );
                    }
                    let written = WriteResult { allocation: record.allocation, step: record.step };
                    if self.writes.committed.insert(number, written).is_some() {
                        self.violation(Violation::DoubledWrite, format!("call {number} took effect twice"));
                    }
                }
                Change::Submit { .. } | Change::Update { action: Action::AddStep { .. }, .. } => creates = true,
                Change::RequeueEnded(ended) => {
                    self.writes.cancelled.remove(&ended.id);
                    self.writes.requeued.insert(ended.id);
                    creates = true;
                }
                Change::Recover { allocation, .. } => _ = self.writes.cancelled.remove(&allocation.id),
                Change::Update { id, action: Action::Start, .. } if self.writes.cancelled.contains(id) => {
                    self.violation(Violation::LostWrite, format!("allocation {id} starts after it was cancelled"));
                }
                _ => {}
            }
        }
        match call.map(|call| &calls[call].op) {
            Some(Op::Cancel(id, 0)) => _ = self.writes.cancelled.insert(*id),
            Some(Op::Requeue(id)) => {
                self.writes.cancelled.remove(id);
                self.writes.requeued.insert(*id);
            }
            Some(Op::AcceptTime) => self.stats.see(Seen::TimesAccepted),
            None if creates => self.violation(Violation::DoubledWrite, "work is added under no key".to_owned()),
            _ => {}
        }
        call
    }

    pub fn answered(&mut self, number: usize, call: &Call, answer: &Result<WriteResult, SchedulerError>) {
        match answer {
            Ok(written) => {
                self.stats.see(Seen::WritesAcknowledged);
                if self.writes.committed.get(&number) != Some(written) {
                    self.violation(
                        Violation::LostWrite,
                        format!("call {number} is acknowledged, but not committed so"),
                    );
                }
                let first = self.writes.acknowledged.entry(number).or_insert((call.write.clone(), *written)).1;
                if first != *written {
                    self.violation(
                        Violation::DoubledWrite,
                        format!("call {number} got {first:?}, and then {written:?}"),
                    );
                }
            }
            Err(SchedulerError::Refused(refusal)) => {
                self.violation(Violation::Refused, format!("call {number}: {refusal}"))
            }
            Err(rejection) if self.writes.acknowledged.contains_key(&number) => {
                self.violation(
                    Violation::LostWrite,
                    format!("call {number} was acknowledged, and now gets: {rejection}"),
                );
            }
            // The controller's service asks again.
            Err(SchedulerError::Unfinished(_) | SchedulerError::UnknownTarget(_)) => {}
            Err(_) => {
                self.writes.refused.insert(number);
                self.stats.see(Seen::WritesRejected);
            }
        }
    }

    pub(super) fn check_durable(&mut self, Replica { state, tables, .. }: &Replica) {
        let is_kept = |(write, written): &(WriteContext, WriteResult)| {
            let record = state.ledger.idempotency_record(write.key_digest());
            let exists = |id| state.find(tables, id).expect("stored records decode").is_some();
            record.is_some_and(|record| record.allocation == written.allocation)
                && written.allocation.is_none_or(exists)
        };
        if let Some((number, _)) = self.writes.acknowledged.iter().find(|(_, acknowledged)| !is_kept(acknowledged)) {
            self.violation(Violation::LostWrite, format!("call {number} was acknowledged, but a controller lacks it"));
        }
    }
}
