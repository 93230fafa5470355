//! Makes an allocation's record from what its nodes report, and clears the backup's bookings out of its way.

use std::sync::Arc;

use berth_ledger::{
    Action, Allocation, AllocationRecord, ApplyError, Array, ArrayTask, Change, EndState, ExceptionCause, Exit,
    IndexSet, Kind, Ledger, MoveCause, NodeName, Outcome, Phase, Promise, Run, Span, Submission, Time, Transaction,
};

use super::{RunRecord, has_answered, is_awaited, may_be_superseded};
use crate::scheduler::lifecycle::stop::{apply_reports, reported_outcome, retry_if_due, stop, with_requeue};
use crate::scheduler::repair::{Urgency, place_again, unbook_with_jobs_inside};
use crate::scheduler::sessions::silence::NodeSessions;
use crate::scheduler::{AttemptReport, Scheduler};

#[derive(PartialEq)]
pub(crate) enum RecoveryStatus {
    /// The ledger has it, or has no use for it.
    Done,
    /// For another node's word, or for a release.
    Waiting,
}

impl Scheduler {
    pub(crate) fn recover(&mut self, node: &NodeName, report: &AttemptReport) -> RecoveryStatus {
        let known = self.recovery.find(&self.ledger, report.allocation).cloned();
        let running = match (&known, &report.record) {
            (Some(known), _) if report.is_about(known) => extended(&self.contacts, known, report),
            (Some(known), _) if !known.is_older_than(report.epoch, report.number) => Err(RecoveryStatus::Done),
            (_, Some(record)) if record.placement.share_index(node).is_some() => {
                self.later_attempt(known.as_deref(), report, record)
            }
            _ => Err(RecoveryStatus::Done),
        };
        // Its record was read just before it ended, so this leader has settled it already.
        let is_stale =
            known.as_ref().is_some_and(|known| known.is_live() && self.ledger.allocation(known.id).is_none());
        let new = match running.and_then(|running| as_reported(&self.ledger, &self.contacts, running)) {
            Ok(new) if !is_stale && (new.is_live() || !new.work_lost || known.is_some()) => Arc::new(new),
            Ok(_) => return RecoveryStatus::Done,
            Err(progress) => return progress,
        };
        let array =
            new.request().options.task.filter(|task| new.work_lost && self.ledger.allocation(task.array).is_none());
        let array = array.and_then(|task| forgotten_array(&new, task, self.recovery.records.get(&task.array)));
        let recovered = self.decide(|transaction, contacts| {
            array.into_iter().try_for_each(|array| transaction.apply(array))?;
            install_recovered(transaction, contacts, new.clone(), known.as_ref().and_then(|known| known.ended_at()))
        });
        if recovered.is_err() {
            return RecoveryStatus::Waiting;
        }
        self.notices.push(format!(
            "node {node} knows more of allocation {} than the backup: it is {}",
            new.id,
            new.state()
        ));
        // What was stray is counted now, and an attempt that this one replaces has become stray.
        let placements = known.iter().chain([&new]).filter_map(|it| it.placement());
        for share in placements.flat_map(|placement| &placement.shares) {
            if self.ledger.fleet().node(share.node.as_str()).is_some_and(|node| !node.condition.silent)
                && let Err(rejection) = self.describe_node(&share.node)
            {
                self.notices.push(format!("node {} cannot be described: {rejection}", share.node));
            }
        }
        RecoveryStatus::Done
    }

    /// The allocation as it was when the reported attempt started.
    fn later_attempt(
        &self,
        known: Option<&Allocation>,
        report: &AttemptReport,
        record: &RunRecord,
    ) -> Result<AllocationRecord, RecoveryStatus> {
        let (id, ledger, now) = (report.allocation, &self.ledger, self.now());
        let is_another =
            |known: &Allocation| known.submission.user != record.submission.user || known.progress.is_some();
        if id >= ledger.header().next_id || known.is_some_and(is_another) {
            return Err(RecoveryStatus::Done);
        }
        let on = |node: &NodeName| {
            let reports = self.contacts.session(node)?.attempts.get(&id)?;
            reports.iter().find(|other| (other.epoch, other.number) == (report.epoch, report.number))
        };
        let reports = || record.placement.shares.iter().filter_map(|share| on(&share.node));
        // A node may have missed an extension.
        let records = reports().filter_map(|report| report.record.as_deref());
        let latest = records.max_by_key(|record| record.placement.window.end).unwrap_or(record);
        let (mut placement, mut submission) = (latest.placement.clone(), Submission::clone(&latest.submission));
        for share in placement.shares.iter_mut().filter(|_| !latest.has_shares) {
            let missing = if may_still_report(ledger, &self.contacts, &share.node) {
                RecoveryStatus::Waiting
            } else {
                RecoveryStatus::Done
            };
            *share = on(&share.node).and_then(|report| report.share.clone()).ok_or(missing)?;
        }

        let request = Arc::make_mut(&mut submission.request);
        let array = request.options.task.and_then(|task| self.recovery.find(ledger, task.array));
        let leaves_array =
            request.options.task.zip(array).is_some_and(|(task, array)| array.has_waiting_task(task.index));
        if known.is_none() && !leaves_array && array.is_some_and(|array| !array.work_lost) {
            // The array has dealt with that index in some other way since the restore.
            request.options.task = None;
        }
        let is_gone = |reservation| {
            let is_running = |node: &NodeName| {
                let reports = self.contacts.session(node).and_then(|session| session.attempts.get(&reservation));
                reports.into_iter().flatten().any(|report| !report.released)
            };
            ledger.allocation(reservation).is_none() && !placement.shares.iter().any(|share| is_running(&share.node))
        };
        if reports().any(|report| !report.released) && request.options.within.take_if(|id| is_gone(*id)).is_some() {
            request.limit = placement.work_end().since(placement.window.start);
        }

        // The lost ledger's time may have been ahead, and a window cannot be cut short before it begins.
        let ahead = if request.options.preemptible { placement.window.start.since(now) } else { Span::ZERO };
        (placement.window.start, request.limit) = (placement.window.start - ahead, request.limit + ahead);

        let mut run = Run::starting(report.epoch, Arc::new(placement), latest.started - ahead);
        let last_step = reports().filter_map(|report| report.steps.keys().last()).max().copied().unwrap_or(0);
        (run.recovered, run.last_step) = (Some(now), last_step);
        run.skip_step_numbers();
        let first = AllocationRecord::queued(id, Arc::new(submission), latest.submitted);
        let earlier = known.map_or(&first, |known| known);
        Ok(AllocationRecord {
            version: earlier.version + 1,
            submission: first.submission.clone(),
            phase: Phase::Running(Box::new(run)),
            attempt: if earlier.submission.kind.is_job() { report.number } else { 1 },
            promise: None,
            held: None,
            abandoned: earlier.abandoned || report.number > 1,
            work_lost: known.map_or(!leaves_array, |known| known.work_lost),
            ..earlier.clone()
        })
    }
}

/// The running allocation with the later end that a node has stored.
fn extended(
    contacts: &NodeSessions,
    known: &Allocation,
    report: &AttemptReport,
) -> Result<AllocationRecord, RecoveryStatus> {
    let more = known.deadline().map_or(Span::ZERO, |deadline| report.stored_end.since(deadline));
    let mut new = AllocationRecord { version: known.version + 1, ..AllocationRecord::clone(known) };
    let is_job = known.submission.kind.is_job();
    // A reservation ends in the usual way, which sees to the jobs inside it.
    let is_ending = |share: &berth_ledger::Share| {
        let report = contacts.report(&share.node, known);
        report.is_some_and(|it| it.released || it.record.as_ref().is_some_and(|record| record.outcome.is_some()))
    };
    let Phase::Running(run) = &mut new.phase else { return Err(RecoveryStatus::Done) };
    if more == Span::ZERO || !is_job && known.held_shares().any(is_ending) {
        return Err(RecoveryStatus::Done);
    }
    let placement = Arc::make_mut(&mut run.placement);
    placement.window.end = placement.window.end + more;
    let end = if is_job { placement.work_end() } else { placement.window.end };
    let request = Arc::make_mut(&mut Arc::make_mut(&mut new.submission).request);
    request.limit = request.limit.max(end.since(placement.window.start));
    if let Some(Promise::Fixed(window)) = &mut new.promise {
        *window = placement.window;
    }
    Ok(new)
}

/// Brings a running allocation up to date in one step, since others may have had its devices after it.
fn as_reported(
    ledger: &Ledger,
    contacts: &NodeSessions,
    record: AllocationRecord,
) -> Result<Allocation, RecoveryStatus> {
    let running = Allocation::new(record.clone()).map_err(|_| RecoveryStatus::Done)?;
    let (mut run, now) = (running.run().ok_or(RecoveryStatus::Done)?.clone(), ledger.header().time);
    let placement = run.placement.clone();
    let nodes = || placement.shares.iter().map(|share| &share.node);
    let is_over_so_far = nodes().filter_map(|node| contacts.report(node, &running)).all(|report| report.released);
    let is_unsure = || {
        nodes().any(|node| may_still_report(ledger, contacts, node)) || may_be_superseded(ledger, contacts, &running)
    };
    if is_over_so_far && is_unsure() {
        return Err(RecoveryStatus::Waiting);
    }
    let lost = nodes().find(|node| run.recovered.is_some() && is_missing(ledger, contacts, node));
    // One that was dead in the backup may have returned since.
    if lost.is_some() && !contacts.is_past_takeover_grace() {
        return Err(RecoveryStatus::Waiting);
    }
    let lost = || lost.map(|node| Outcome::new(EndState::NodeFail, format!("node {node} was lost")));
    let ran_out =
        || (is_over_so_far && !running.submission.kind.is_job()).then(|| Outcome::new(EndState::Completed, ""));
    let Some(outcome) = reported_outcome(contacts, &running, &run, ledger).or_else(lost).or_else(ran_out) else {
        return Ok(running);
    };
    run.ran = true;
    for (at, node) in nodes().enumerate() {
        match contacts.report(node, &running) {
            Some(report) if report.released => {
                run.release(at, now, Some(contacts.held_until(node, report, ledger.header())));
                run.usage = run.usage.merged_with(report.exit_report.usage);
                run.exit = Exit::worst(run.exit.into_iter().chain(report.ending(0).and_then(|ending| ending.exit)));
            }
            Some(_) => {}
            // A node that has not been heard is silent, and so takes no work until it has stopped this.
            None if run.recovered.is_some() || has_answered(ledger, contacts, node) => {
                run.release(at, now, Some(run.started))
            }
            None => {}
        }
    }
    let outcome = with_requeue(&running, outcome);
    let phase = match run.released.contains(&None) {
        true => Phase::Releasing(Box::new(run), outcome),
        false => Phase::Ended { at: now, outcome, run: Some(Box::new(run)) },
    };
    Allocation::new(AllocationRecord { phase, ..record }).map_err(|_| RecoveryStatus::Done)
}

fn is_missing(ledger: &Ledger, contacts: &NodeSessions, node: &NodeName) -> bool {
    match ledger.fleet().node(node.as_str()) {
        Some(known) => known.condition.lost || known.condition.dead,
        None => contacts.has_waited_for_unknown_nodes(),
    }
}

/// The ledger does not know a node that joined after the backup.
fn may_still_report(ledger: &Ledger, contacts: &NodeSessions, node: &NodeName) -> bool {
    is_awaited(ledger, contacts, node)
        || ledger.fleet().node(node.as_str()).is_none() && !is_missing(ledger, contacts, node)
}

/// Stands in for the array of a task that the restore forgot, so that its user can name it.
fn forgotten_array(job: &Allocation, task: ArrayTask, earlier: Option<&Arc<Allocation>>) -> Option<Change> {
    let mut submission = Submission::clone(&job.submission);
    let terms = &mut Arc::make_mut(&mut submission.request).options;
    let indices = IndexSet::from_runs([(task.first, task.last)]);
    (terms.task, terms.array, terms.within) = (None, Some(Array { indices, throttle: None }), None);
    let reason = "the restored backup is older than it, so only the tasks that were running are known";
    let stopped = Some(Outcome::new(EndState::Cancelled, reason));
    let array = Allocation::new(AllocationRecord {
        version: earlier.map_or(1, |earlier| earlier.version + 1),
        progress: Some(Box::new(berth_ledger::ArrayProgress { stopped, ..Default::default() })),
        work_lost: true,
        ..AllocationRecord::queued(task.array, Arc::new(submission), job.submitted)
    });
    let replaces_ended = earlier.and_then(|earlier| earlier.ended_at());
    Some(Change::Recover { allocation: Arc::new(array.ok()?), replaces_ended })
}

/// Whatever the backup has booked on its devices was moved or ended in the time that the restore forgot.
fn install_recovered(
    transaction: &mut Transaction,
    contacts: &NodeSessions,
    allocation: Arc<Allocation>,
    replaces_ended: Option<Time>,
) -> Result<(), ApplyError> {
    let (id, mut displaced) = (allocation.id, Vec::new());
    let gave_way =
        |verdict| Outcome::new(verdict, format!("allocation {id} has had its devices since the restored backup"));
    while let Err(refusal) = transaction.apply(Change::Recover { allocation: allocation.clone(), replaces_ended }) {
        let ApplyError::RecoveryConflict { holder, .. } = refusal else { return Err(refusal) };
        let other = transaction.ledger().live(holder)?.clone();
        match other.phase {
            Phase::Booked(_) => displaced.push((
                unbook_with_jobs_inside(transaction, holder, MoveCause::Repair(ExceptionCause::Outage))?,
                other,
            )),
            _ if other.submission.kind == Kind::Maintenance => {
                stop(transaction, contacts, holder, gave_way(EndState::Completed))?
            }
            _ => return Err(refusal),
        }
    }
    for (inside, other) in displaced {
        let moved = transaction.with_savepoint(|transaction| {
            place_again(transaction, contacts, &other, &inside, ExceptionCause::Outage, Urgency::MayBreakPromise)
        });
        match moved {
            Ok(()) => {}
            Err(_) if other.submission.is_fixed() => {
                stop(transaction, contacts, other.id, gave_way(EndState::Cancelled))?
            }
            Err(_) if other.promise.is_some() => {
                transaction.update(other.id, Action::WaivePromise(ExceptionCause::Outage))?
            }
            Err(_) => {}
        }
    }
    apply_reports(transaction, contacts, id)?;
    retry_if_due(transaction, id)
}
