//! The entry point of `apply`: takes an entry change by change, and keeps all of it or none.

use std::sync::Arc;

use super::applied::Applied;
use super::arrays::{split_array_task, update_arrays};
use super::booking::{book, newly_booked_time};
use super::charges::charge_for_run;
use super::claims::check_graph_change;
use super::completeness::checked_allocation;
use super::dependency_results::update_dependency_results;
use super::keys::{prune_keys, record_key, record_refused_key};
use super::nodes::{check_node_change, check_node_removal};
use super::preemption::{Victims, shorten_implied_victims};
use super::promises::check_promise_is_booked;
use super::recovery::recover;
use super::transitions::{requeue_ended, transition};
use super::undo_log::UndoLog;
use crate::base::{AllocationId, ClockState, Epoch, Time};
use crate::error::ApplyError;
use crate::model::allocation::{Allocation, AllocationRecord};
use crate::model::change::{Action, Change, Entry};
use crate::model::header::LedgerHeader;
use crate::model::placement::Placement;
use crate::model::request::Submission;
use crate::state::Ledger;

impl Ledger {
    /// Applies all of the entry, or refuses it and changes nothing.
    pub fn apply(&mut self, entry: &Entry) -> Result<Applied, ApplyError> {
        self.begin(entry.time)?.apply_all(entry)
    }

    /// The same for an entry of log format 1, whose bookings do not name their victims.
    pub fn apply_format_1(&mut self, entry: &Entry) -> Result<Applied, ApplyError> {
        let mut transaction = self.begin(entry.time)?;
        transaction.implies_victims = true;
        transaction.apply_all(entry)
    }

    /// Starts to build an entry change by change. The ledger can be read between the changes.
    pub fn begin(&mut self, time: Time) -> Result<Transaction<'_>, ApplyError> {
        if time < self.header.time {
            return Err(ApplyError::TimeRunsBackwards { entry: time, ledger: self.header.time });
        }
        let earlier_header = Some(self.header.clone());
        self.header.time = time;
        Ok(Transaction { log: UndoLog::new(self), earlier_header, changes: Vec::new(), implies_victims: false })
    }
}

/// An entry that is being applied. Dropping it without [`commit`](Self::commit) undoes all of its changes.
pub struct Transaction<'a> {
    log: UndoLog<'a>,
    /// `None` once it is committed.
    earlier_header: Option<LedgerHeader>,
    changes: Vec<Change>,
    implies_victims: bool,
}

impl Transaction<'_> {
    /// The ledger with the changes so far.
    pub fn ledger(&self) -> &Ledger {
        self.log.ledger
    }

    fn apply_all(mut self, entry: &Entry) -> Result<Applied, ApplyError> {
        entry.changes.iter().try_for_each(|change| self.take_effect(change))?;
        self.commit().map(|(_, applied)| applied)
    }

    /// Applies one change. A refused change has no effect, and the transaction may continue.
    pub fn apply(&mut self, change: Change) -> Result<(), ApplyError> {
        self.take_effect(&change)?;
        self.changes.push(change);
        Ok(())
    }

    fn take_effect(&mut self, change: &Change) -> Result<(), ApplyError> {
        let log = &mut self.log;
        match change {
            &Change::BeginEpoch { epoch, next_id } => begin_epoch(&mut log.ledger.header, epoch, next_id)?,
            &Change::SetClock(state) => set_clock(&mut log.ledger.header, state),
            Change::SetClockOffset(offset) => log.ledger.header.clock_offset = *offset,
            Change::SetPolicy(policy) => log.ledger.header.policy = policy.clone().into(),
            Change::SetGraph(graph) => {
                check_graph_change(log.ledger, graph)?;
                log.put_graph(graph.clone());
            }
            Change::PutNode(node) => {
                check_node_change(log.ledger, &node.spec)?;
                log.put_node(&node.spec.name, Some(node.clone()));
            }
            Change::RemoveNode(name) => {
                check_node_removal(log.ledger, name)?;
                log.put_node(name, None);
            }
            Change::Submit { id, submission, placement } => self.add_allocation(*id, submission, placement.as_ref())?,
            &Change::SplitArrayTask { array, index, id } => {
                check_next_id(&log.ledger.header, id)?;
                let (rest, task) = split_array_task(log.ledger.live(array)?, index, id)?;
                log.put_allocation(rest);
                log.put_allocation(task);
                log.ledger.header.next_id = AllocationId(id.0 + 1);
            }
            &Change::Update { id, version, ref action } => self.apply_action(id, version, action)?,
            Change::RequeueEnded(ended) => log.put_allocation(requeue_ended(log.ledger, ended)?),
            Change::Recover { allocation, .. } => {
                self.with_savepoint(|transaction| recover(&mut transaction.log, allocation))?;
            }
            Change::SetDependencyResult(id, result) => log.put_dependency_result(*id, Some(result.clone())),
            Change::RecordKey(record) => record_key(log, record)?,
            Change::RecordRefusedKey { user, digest, keep } => record_refused_key(log, user, *digest, *keep),
            Change::Prune { keys_before, .. } => prune_keys(log, *keys_before),
        }
        Ok(())
    }

    fn add_allocation(
        &mut self,
        id: AllocationId,
        submission: &Arc<Submission>,
        placement: Option<&Arc<Placement>>,
    ) -> Result<(), ApplyError> {
        let ledger = &mut *self.log.ledger;
        check_next_id(&ledger.header, id)?;
        let queued = AllocationRecord::queued(id, ledger.interner.intern(submission), ledger.header.time);
        let new = match placement {
            None => checked_allocation(queued)?,
            Some(placement) => {
                let booked = book(ledger, AllocationRecord { version: queued.version + 1, ..queued }, placement)?;
                if submission.request.options.within.is_none() {
                    ledger.check_victims_are_named(id, placement, placement.window)?;
                }
                booked
            }
        };
        self.log.put_allocation(new);
        self.log.ledger.header.next_id = AllocationId(id.0 + 1);
        Ok(())
    }

    fn apply_action(&mut self, id: AllocationId, version: u64, action: &Action) -> Result<(), ApplyError> {
        let current = self.ledger().live(id)?;
        if current.version != version {
            return Err(ApplyError::StaleVersion { id, planned: version, actual: current.version });
        }
        let next = transition(self.ledger(), current, action)?;
        if let Some((placement, window)) = newly_booked_time(current, &next, action) {
            if self.implies_victims {
                shorten_implied_victims(&mut self.log, &next.submission, placement, window)?;
            } else {
                self.ledger().check_victims_are_named(id, placement, window)?;
            }
        }
        self.put_and_charge(next);
        Ok(())
    }

    /// Applies `action` to the allocation's present version. It is for the planner, which builds entries.
    ///
    /// If preemptible jobs must make room for the action, it first adds a change that shortens each of them.
    pub fn update(&mut self, id: AllocationId, action: Action) -> Result<(), ApplyError> {
        let current = self.ledger().live(id)?;
        let version = current.version;
        let next = transition(self.ledger(), current, &action)?;
        let victims = match newly_booked_time(current, &next, &action) {
            Some((placement, window)) => self.ledger().victims(&next.submission, placement, window),
            None => Victims::new(),
        };
        if victims.is_empty() {
            self.put_and_charge(next);
            self.changes.push(Change::Update { id, version, action });
            return Ok(());
        }
        self.apply_after_preempting(victims, Change::Update { id, version, action })
    }

    /// Adds a new allocation with its booking. Like [`update`](Self::update), it first shortens those in its way.
    pub fn submit_booked(&mut self, submission: Arc<Submission>, placement: Placement) -> Result<(), ApplyError> {
        let victims = match submission.request.options.within {
            None => self.ledger().victims(&submission, &placement, placement.window),
            Some(_) => Victims::new(),
        };
        let id = self.ledger().header.next_id;
        self.apply_after_preempting(victims, Change::Submit { id, submission, placement: Some(Arc::new(placement)) })
    }

    fn apply_after_preempting(&mut self, victims: Victims, change: Change) -> Result<(), ApplyError> {
        self.with_savepoint(|transaction| {
            for (victim, end) in victims {
                transaction.update(victim, Action::MoveEnd(end))?;
            }
            transaction.apply(change)
        })
    }

    fn put_and_charge(&mut self, next: Allocation) {
        if !next.is_live() {
            charge_for_run(&mut self.log, &next);
        }
        self.log.put_allocation(next);
    }

    /// Runs `try_it`, and undoes its changes if it fails. The transaction may continue either way.
    pub fn with_savepoint<T, E>(&mut self, try_it: impl FnOnce(&mut Self) -> Result<T, E>) -> Result<T, E> {
        let header = self.ledger().header.clone();
        let (change_count, write_count) = (self.changes.len(), self.log.undos().len());
        try_it(self).inspect_err(|_| {
            self.log.roll_back_to(write_count);
            self.changes.truncate(change_count);
            self.log.ledger.header = header;
        })
    }

    /// Keeps the changes. Returns the entry that makes the same changes on any replica, and what they changed.
    pub fn commit(mut self) -> Result<(Entry, Applied), ApplyError> {
        update_arrays(&mut self.log)?;
        update_dependency_results(&mut self.log);
        let applied = Applied::from_log(&self.log);
        applied.allocations.iter().try_for_each(|diff| check_promise_is_booked(&diff.after))?;
        for ended in applied.allocations.iter().filter(|diff| !diff.after.is_live()) {
            self.log.ledger.put_allocation(ended.after.id, None);
        }
        self.earlier_header = None;
        self.log.keep_all();
        let entry = Entry { time: self.ledger().header.time, changes: std::mem::take(&mut self.changes) };
        Ok((entry, applied))
    }
}

impl Drop for Transaction<'_> {
    fn drop(&mut self) {
        self.log.roll_back_to(0);
        if let Some(header) = self.earlier_header.take() {
            self.log.ledger.header = header;
        }
    }
}

fn begin_epoch(header: &mut LedgerHeader, epoch: Epoch, next_id: AllocationId) -> Result<(), ApplyError> {
    if epoch <= header.epoch || next_id < header.next_id {
        return Err(ApplyError::StaleEpoch);
    }
    header.epoch = epoch;
    header.next_id = next_id;
    header.restored = false;
    Ok(())
}

fn set_clock(header: &mut LedgerHeader, state: ClockState) {
    header.clock = state;
    header.disputed_since = match state {
        ClockState::Disputed => header.disputed_since.or(Some(header.time)),
        ClockState::Trusted | ClockState::Ahead => None,
    };
}

fn check_next_id(header: &LedgerHeader, offered: AllocationId) -> Result<(), ApplyError> {
    let next = header.next_id;
    if offered == next { Ok(()) } else { Err(ApplyError::WrongId { offered, next }) }
}
