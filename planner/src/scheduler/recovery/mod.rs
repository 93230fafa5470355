//! After a restore: what nodes know wins over the backup.
//!
//! A node is *unreconciled* from the restore until the ledger has taken in its attempts and the results that it has
//! kept. Until then nothing that it may be running is ended, moved or run again by the ledger alone.

pub mod epoch;
mod rebuild;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use berth_ledger::{
    Allocation, AllocationId, ApplyError, Epoch, Exit, Ledger, NodeName, Outcome, Phase, Placement, Share, Submission,
    Time, Transaction,
};

use super::lifecycle::stop::apply_reports;
use super::liveness::describe::edit_condition;
use super::sessions::silence::NodeSessions;
use super::{AttemptReport, Scheduler};
use crate::SchedulerError;
use crate::explain::display_id;
use rebuild::RecoveryStatus;

/// What each node of an attempt stores with it, so that a ledger which has forgotten the attempt can take it back.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RunRecord {
    pub submission: Arc<Submission>,
    pub submitted: Time,
    pub placement: Placement,
    /// If not, the placement names only its nodes, and each of those knows its own share.
    pub has_shares: bool,
    pub started: Time,
    /// Set if the node had been told to stop it.
    pub outcome: Option<Outcome>,
}

#[derive(Default)]
pub(crate) struct Recovery {
    /// Unreconciled nodes that this leader has heard, and those of them that have news.
    heard: BTreeSet<NodeName>,
    with_news: BTreeSet<NodeName>,
    /// As of the last round.
    awaits_no_node: bool,
    /// The latest records of the allocations that those nodes report, since the ledger drops the ones that end.
    records: BTreeMap<AllocationId, Arc<Allocation>>,
}

impl Recovery {
    pub fn note_news(&mut self, ledger: &Ledger, node: &NodeName) {
        if is_unreconciled(ledger, node) {
            self.heard.insert(node.clone());
            self.with_news.insert(node.clone());
        }
    }

    pub fn note_revised(&mut self, ledger: &Ledger, after: &Arc<Allocation>) {
        // A report that is on its way comes with the committed record, which may not have this ending yet.
        let is_recovering = !self.awaits_no_node || !self.heard.is_empty();
        let may_be_reported = is_recovering && is_from_backup(ledger, after);
        if after.work_lost
            || may_be_reported && !after.is_live()
            || self.records.contains_key(&after.id)
            || after.run().is_some_and(|run| run.recovered.is_some())
        {
            self.records.insert(after.id, after.clone());
        }
    }

    fn find<'a>(&'a self, ledger: &'a Ledger, id: AllocationId) -> Option<&'a Arc<Allocation>> {
        ledger.allocation(id).or_else(|| self.records.get(&id))
    }
}

impl Scheduler {
    /// Call it after each report. `epoch` is the one whose request for results the report answers, and `records` are
    /// the committed ones of the allocations that it names.
    pub fn report_results(&mut self, node: &NodeName, epoch: Option<Epoch>, records: Vec<Arc<Allocation>>) {
        if let Some(session) = self.contacts.session_mut(node) {
            session.results_epoch = epoch.or(session.results_epoch);
        }
        for record in records {
            let known = self.recovery.records.entry(record.id).or_insert_with(|| record.clone());
            if known.version < record.version {
                *known = record;
            }
        }
    }

    /// A node that waits for others is looked at again once a `round`.
    pub(crate) fn reconcile_nodes(&mut self, round: bool) {
        if round {
            self.recovery.awaits_no_node = !awaits_any_node(&self.ledger, &self.contacts);
        }
        let with_news = std::mem::take(&mut self.recovery.with_news);
        for name in if round { self.recovery.heard.clone() } else { with_news } {
            if !is_unreconciled(&self.ledger, &name) {
                self.recovery.heard.remove(&name);
            } else if has_answered(&self.ledger, &self.contacts, &name) {
                self.reconcile(&name);
            }
        }
    }

    fn reconcile(&mut self, name: &NodeName) {
        self.recover_attempts(name);
        for id in self.earlier_holders(name) {
            self.act_on_reports(id);
        }
        // What has just been released may have been in the way.
        let has_more = self.recover_attempts(name);
        let needs_results = |id: AllocationId| {
            self.ledger.allocation(id).is_some_and(|holder| {
                awaits_nodes(&self.ledger, &self.contacts, holder)
                    || self.contacts.report(name, holder).is_some_and(|report| report.forgotten)
            })
        };
        if !has_more && !self.earlier_holders(name).into_iter().any(needs_results) {
            self.recovery.heard.remove(name);
            self.decide_or_report(|transaction, _| edit_condition(transaction, name, |it| it.unreconciled = false));
        }
    }

    fn earlier_holders(&self, node: &NodeName) -> Vec<AllocationId> {
        let started = self.ledger.holders(node).take_while(|holder| holder.run().is_some());
        started.filter(|holder| is_from_earlier_epoch(&self.ledger, holder)).map(|holder| holder.id).collect()
    }

    /// True if one has to wait.
    fn recover_attempts(&mut self, node: &NodeName) -> bool {
        let reports = self.contacts.session(node).into_iter().flat_map(|session| session.attempts.values().flatten());
        let mut reports = Vec::from_iter(reports.filter(|report| report.epoch < self.ledger.header().epoch).cloned());
        reports.sort_by_key(|report| (report.allocation, report.epoch, report.number));
        let mut has_more = false;
        for report in reports {
            has_more |= self.recover(node, &report) == RecoveryStatus::Waiting;
        }
        has_more
    }
}

fn is_unreconciled(ledger: &Ledger, node: &NodeName) -> bool {
    ledger.fleet().node(node.as_str()).is_some_and(|node| node.condition.unreconciled)
}

/// Whether this leader has all that the node knows of earlier epochs.
fn has_answered(ledger: &Ledger, contacts: &NodeSessions, node: &NodeName) -> bool {
    contacts.session(node).is_some_and(|session| {
        !is_unreconciled(ledger, node) || session.results_epoch.is_none_or(|epoch| epoch == ledger.header().epoch)
    })
}

/// Whether the node has yet to say what it has done since the backup, and may still do so.
fn is_awaited(ledger: &Ledger, contacts: &NodeSessions, name: &NodeName) -> bool {
    let node = ledger.fleet().node(name.as_str());
    node.is_some_and(|node| node.condition.is_awaited_after_restore() && !has_answered(ledger, contacts, name))
}

pub(crate) fn is_on_awaited_node(ledger: &Ledger, contacts: &NodeSessions, allocation: &Allocation) -> bool {
    allocation.held_shares().any(|share| is_awaited(ledger, contacts, &share.node))
}

fn is_from_backup(ledger: &Ledger, allocation: &Allocation) -> bool {
    allocation.submitted <= ledger.header().epoch.began()
}

fn is_from_earlier_epoch(ledger: &Ledger, allocation: &Allocation) -> bool {
    allocation.submission.kind != berth_ledger::Kind::Maintenance
        && allocation.run().is_some_and(|run| run.epoch < ledger.header().epoch)
}

/// Whether it is running by the backup's word, which its nodes may yet contradict. Even its end is then in doubt.
pub(crate) fn awaits_nodes(ledger: &Ledger, contacts: &NodeSessions, allocation: &Allocation) -> bool {
    let is_unheard =
        |Share { node, .. }: &Share| is_unreconciled(ledger, node) && !has_answered(ledger, contacts, node);
    let goes_on_longer = |Share { node, .. }: &Share| {
        let report = contacts.report(node, allocation).filter(|_| is_unreconciled(ledger, node));
        report.is_some_and(|report| !report.released && Some(report.stored_end) > allocation.deadline())
    };
    matches!(allocation.phase, Phase::Running(_))
        && is_from_earlier_epoch(ledger, allocation)
        && (allocation.held_shares().all(is_unheard)
            || is_on_awaited_node(ledger, contacts, allocation)
            || allocation.held_shares().any(goes_on_longer)
            || may_be_superseded(ledger, contacts, allocation))
}

/// Those that are unreconciled, and may still report.
fn expected_nodes(ledger: &Ledger) -> impl Iterator<Item = &NodeName> {
    ledger.fleet().nodes().filter(|node| node.condition.is_awaited_after_restore()).map(|node| &node.spec.name)
}

pub(crate) fn awaits_any_node(ledger: &Ledger, contacts: &NodeSessions) -> bool {
    expected_nodes(ledger).any(|name| !has_answered(ledger, contacts, name))
}

/// No job starts again while a node may know of a later run of it. `named` is the job, or the array of all of them.
pub(crate) fn check_runs_are_known(
    ledger: &Ledger,
    contacts: &NodeSessions,
    named: AllocationId,
    jobs: &BTreeSet<AllocationId>,
) -> Result<(), SchedulerError> {
    let Some(node) = node_that_may_have_run(ledger, contacts, jobs) else { return Ok(()) };
    Err(SchedulerError::Unfinished(format!(
        "allocation {} may have run since the restored backup, and node {node} has yet to say what it ran; \
         if that node is gone, an operator can run `berth node dead {node}`",
        display_id(ledger, named)
    )))
}

/// A node that may know of a run of one of these live jobs, which the ledger has yet to take in.
fn node_that_may_have_run<'a>(
    ledger: &'a Ledger,
    contacts: &NodeSessions,
    jobs: &BTreeSet<AllocationId>,
) -> Option<&'a NodeName> {
    let epoch = ledger.header().epoch;
    let from_backup = |id| ledger.allocation(id).filter(|job| jobs.contains(&id) && is_from_backup(ledger, job));
    jobs.iter().find_map(|&id| from_backup(id))?;
    let is_untold_run = |report: &AttemptReport| {
        let task = report.record.as_ref().and_then(|record| record.submission.request.options.task);
        report.epoch < epoch
            && (from_backup(report.allocation).is_some_and(|job| job.is_older_than(report.epoch, report.number))
                || task.is_some_and(|task| {
                    from_backup(task.array).is_some_and(|array| array.has_waiting_task(task.index))
                }))
    };
    expected_nodes(ledger).find(|name| {
        let session = contacts.session(name).filter(|_| has_answered(ledger, contacts, name));
        session.is_none_or(|session| session.attempts.values().flatten().any(is_untold_run))
    })
}

/// Whether the attempt has failed on a node that was perhaps cut off, while another node may know of a later one.
fn may_be_superseded(ledger: &Ledger, contacts: &NodeSessions, running: &Allocation) -> bool {
    let failed_untold = |Share { node, .. }: &Share| {
        contacts.report(node, running).filter(|_| is_unreconciled(ledger, node)).is_some_and(|report| {
            report.ending(0).is_some_and(|ending| ending.exit != Some(Exit::Code(0)))
                && report.record.as_ref().is_none_or(|record| record.outcome.is_none())
        })
    };
    running.request().options.requeue && running.held_shares().any(failed_untold) && awaits_any_node(ledger, contacts)
}

/// Call it before ending an allocation for another cause: after a restore, its nodes may say that it ended long ago.
pub(crate) fn apply_known_result(
    transaction: &mut Transaction,
    contacts: &NodeSessions,
    id: AllocationId,
) -> Result<(), ApplyError> {
    let ledger = transaction.ledger();
    let is_in_doubt = |it: &Arc<Allocation>| matches!(it.phase, Phase::Running(_)) && is_from_earlier_epoch(ledger, it);
    if ledger.allocation(id).is_some_and(is_in_doubt) { apply_reports(transaction, contacts, id) } else { Ok(()) }
}

/// Whether the node has said all that it knows, and an attempt of an earlier epoch is not among that.
pub(crate) fn has_no_record(
    ledger: &Ledger,
    contacts: &NodeSessions,
    allocation: &Allocation,
    node: &NodeName,
) -> bool {
    is_from_earlier_epoch(ledger, allocation)
        && has_answered(ledger, contacts, node)
        && contacts.report(node, allocation).is_none()
}

/// Whether a ledger that was lost may have started another attempt after this one, on a node that has not said so.
pub(crate) fn may_have_run_again(ledger: &Ledger, ended: &Allocation) -> bool {
    let mut own = ended.placement().into_iter().flat_map(|placement| &placement.shares);
    is_from_earlier_epoch(ledger, ended)
        && (own.any(|share| is_unreconciled(ledger, &share.node))
            || ledger.fleet().nodes().any(|node| node.condition.unreconciled && !node.condition.dead))
}

/// A restore drops a reservation's steps, which run on.
pub(crate) fn may_have_forgotten_steps(ledger: &Ledger, contacts: &NodeSessions, reservation: &Allocation) -> bool {
    let runs_steps = |Share { node, .. }: &Share| {
        is_unreconciled(ledger, node)
            || contacts.report(node, reservation).is_some_and(|report| report.steps.values().any(Option::is_none))
    };
    is_from_earlier_epoch(ledger, reservation) && reservation.held_shares().any(runs_steps)
}
