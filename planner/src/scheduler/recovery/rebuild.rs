//! Makes an allocation's record from what its nodes report. It changes nothing.

use std::sync::Arc;

use berth_ledger::{
    Allocation, AllocationId, AllocationRecord, EndState, Exit, Ledger, NodeName, Outcome, Phase, Placement, Promise,
    Run, Share, Span, Submission,
};

use crate::scheduler::lifecycle::after_restore::{has_answered, is_awaited, may_be_superseded};
use crate::scheduler::lifecycle::{held_until, reported_outcome, with_requeue};
use crate::scheduler::sessions::{AttemptReport, NodeSessions, RunRecord};
use crate::scheduler::view::LedgerView;

#[derive(PartialEq)]
pub(super) enum RecoveryStatus {
    /// The ledger has the attempt, or has no use for it.
    Done,
    /// It needs another node's report, or a release.
    Waiting,
}

/// The latest record of an allocation, live or ended.
pub(super) fn find_record(view: &LedgerView, id: AllocationId) -> Option<&Arc<Allocation>> {
    view.ledger().allocation(id).or_else(|| view.records().get(id))
}

/// The allocation as its nodes know it, if that is more than `known` says.
pub(super) fn rebuild(
    view: &LedgerView,
    sessions: &NodeSessions,
    node: &NodeName,
    known: Option<&Allocation>,
    report: &AttemptReport,
) -> Result<Allocation, RecoveryStatus> {
    let running = match (known, &report.record) {
        (Some(known), _) if report.is_about(known) => with_stored_end(sessions, known, report)?,
        (Some(known), _) if !known.is_older_than(report.epoch, report.number) => return Err(RecoveryStatus::Done),
        (_, Some(record)) if record.placement.share_index(node).is_some() => {
            later_attempt(view, sessions, known, report, record)?
        }
        _ => return Err(RecoveryStatus::Done),
    };
    with_reported_ending(view.ledger(), sessions, running)
}

/// The running allocation, extended to the later end that a node has stored.
fn with_stored_end(
    sessions: &NodeSessions,
    known: &Allocation,
    report: &AttemptReport,
) -> Result<AllocationRecord, RecoveryStatus> {
    let more = known.deadline().map_or(Span::ZERO, |deadline| report.stored_end.since(deadline));
    let is_job = known.submission.kind.is_job();
    let is_ending_on = |share: &Share| {
        sessions.report(&share.node, known).is_some_and(|report| {
            report.released || report.record.as_ref().is_some_and(|record| record.outcome.is_some())
        })
    };
    // A reservation that is ending does so in the usual way, which sees to the jobs inside it.
    if more == Span::ZERO || !is_job && known.held_shares().any(is_ending_on) {
        return Err(RecoveryStatus::Done);
    }
    let mut new = AllocationRecord { version: known.version + 1, ..AllocationRecord::clone(known) };
    let Phase::Running(run) = &mut new.phase else { return Err(RecoveryStatus::Done) };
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

/// The allocation as it was when an attempt started that the backup lacks.
fn later_attempt(
    view: &LedgerView,
    sessions: &NodeSessions,
    known: Option<&Allocation>,
    report: &AttemptReport,
    record: &RunRecord,
) -> Result<AllocationRecord, RecoveryStatus> {
    let (id, ledger, now) = (report.allocation, view.ledger(), view.now());
    let is_another = |known: &Allocation| known.submission.user != record.submission.user || known.progress.is_some();
    if id >= ledger.header().next_id || known.is_some_and(is_another) {
        return Err(RecoveryStatus::Done);
    }
    let reports = || record.placement.shares.iter().filter_map(|share| same_attempt_on(sessions, &share.node, report));
    // A node may have missed an extension.
    let records = reports().filter_map(|report| report.record.as_deref());
    let latest = records.max_by_key(|record| record.placement.window.end).unwrap_or(record);
    let mut placement = full_placement(ledger, sessions, latest, report)?;
    let mut submission = Submission::clone(&latest.submission);
    let request = Arc::make_mut(&mut submission.request);

    let array = request.options.task.and_then(|task| find_record(view, task.array));
    let leaves_array = request.options.task.zip(array).is_some_and(|(task, array)| array.has_waiting_task(task.index));
    if known.is_none() && !leaves_array && array.is_some_and(|array| !array.work_lost) {
        // The array has dealt with that index in some other way since the restore.
        request.options.task = None;
    }
    let is_still_running = reports().any(|report| !report.released);
    if is_still_running && request.options.within.is_some_and(|outer| is_gone(ledger, sessions, outer, &placement)) {
        // The job goes on by itself, for the window that it had.
        request.options.within = None;
        request.limit = placement.work_end().since(placement.window.start);
    }
    // The lost ledger's time may have been ahead, and a window cannot be cut short before it begins.
    let ahead = if request.options.preemptible { placement.window.start.since(now) } else { Span::ZERO };
    placement.window.start = placement.window.start - ahead;
    request.limit = request.limit + ahead;

    let mut run = Run::starting(report.epoch, Arc::new(placement), latest.started - ahead);
    run.recovered = Some(now);
    run.last_step = reports().filter_map(|report| report.steps.keys().last()).max().copied().unwrap_or(0);
    run.skip_step_numbers();
    let as_submitted = AllocationRecord::queued(id, Arc::new(submission), latest.submitted);
    let earlier = known.map_or(&as_submitted, |known| known);
    Ok(AllocationRecord {
        version: earlier.version + 1,
        submission: as_submitted.submission.clone(),
        phase: Phase::Running(Box::new(run)),
        attempt: if earlier.submission.kind.is_job() { report.number } else { 1 },
        promise: None,
        held: None,
        abandoned: earlier.abandoned || report.number > 1,
        work_lost: known.map_or(!leaves_array, |known| known.work_lost),
        ..earlier.clone()
    })
}

fn same_attempt_on<'a>(sessions: &'a NodeSessions, node: &NodeName, like: &AttemptReport) -> Option<&'a AttemptReport> {
    let reports = sessions.session(node)?.reports_of(like.allocation);
    reports.iter().find(|other| (other.epoch, other.number) == (like.epoch, like.number))
}

/// A record of a wide job names only its nodes, so each node's share then comes from that node's own report.
fn full_placement(
    ledger: &Ledger,
    sessions: &NodeSessions,
    record: &RunRecord,
    report: &AttemptReport,
) -> Result<Placement, RecoveryStatus> {
    let mut placement = record.placement.clone();
    if record.has_shares {
        return Ok(placement);
    }
    let mut shares = placement.shares.to_vec();
    for share in &mut shares {
        match same_attempt_on(sessions, &share.node, report).and_then(|report| report.share.clone()) {
            Some(reported) => *share = reported,
            None if may_still_report(ledger, sessions, &share.node) => return Err(RecoveryStatus::Waiting),
            None => return Err(RecoveryStatus::Done),
        }
    }
    placement.shares = shares.into();
    Ok(placement)
}

/// Whether neither the ledger nor any of the job's nodes has its reservation any more.
fn is_gone(ledger: &Ledger, sessions: &NodeSessions, reservation: AllocationId, job: &Placement) -> bool {
    let mut reports = job
        .shares
        .iter()
        .filter_map(|share| sessions.session(&share.node))
        .flat_map(|session| session.reports_of(reservation));
    ledger.allocation(reservation).is_none() && reports.all(|report| report.released)
}

/// Applies any ending and releases in the same step, since others may have had the allocation's devices after it.
fn with_reported_ending(
    ledger: &Ledger,
    sessions: &NodeSessions,
    record: AllocationRecord,
) -> Result<Allocation, RecoveryStatus> {
    let running = Allocation::new(record.clone()).map_err(|_| RecoveryStatus::Done)?;
    let mut run = running.run().ok_or(RecoveryStatus::Done)?.clone();
    let Some(outcome) = recovered_outcome(ledger, sessions, &running, &run)? else { return Ok(running) };

    let (now, placement) = (ledger.header().time, run.placement.clone());
    run.ran = true;
    for (index, Share { node, .. }) in placement.shares.iter().enumerate() {
        match sessions.report(node, &running) {
            Some(report) if report.released => {
                run.release(index, now, Some(held_until(ledger.header(), sessions, node, report)));
                run.usage = run.usage.merged_with(report.exit_report.usage);
                run.exit = Exit::worst(run.exit.into_iter().chain(report.ending(0).and_then(|ending| ending.exit)));
            }
            // A node that has not been heard is silent, and so takes no work until it has stopped this.
            None if run.recovered.is_some() || has_answered(ledger, sessions, node) => {
                run.release(index, now, Some(run.started))
            }
            _ => {}
        }
    }
    let outcome = with_requeue(&running, outcome);
    let phase = if !run.released.all() {
        Phase::Releasing(Box::new(run), outcome)
    } else {
        Phase::Ended { at: now, outcome, run: Some(Box::new(run)) }
    };
    Allocation::new(AllocationRecord { phase, ..record }).map_err(|_| RecoveryStatus::Done)
}

/// `None` if it is still running.
fn recovered_outcome(
    ledger: &Ledger,
    sessions: &NodeSessions,
    running: &Allocation,
    run: &Run,
) -> Result<Option<Outcome>, RecoveryStatus> {
    let nodes = || run.placement.shares.iter().map(|share| &share.node);
    let is_over_where_heard = nodes().filter_map(|node| sessions.report(node, running)).all(|report| report.released);
    let may_hear_more =
        || nodes().any(|node| may_still_report(ledger, sessions, node)) || may_be_superseded(ledger, sessions, running);
    if is_over_where_heard && may_hear_more() {
        return Err(RecoveryStatus::Waiting);
    }
    let lost_node = nodes().find(|node| run.recovered.is_some() && is_given_up(ledger, sessions, node));
    // A node that was dead in the backup may have returned since.
    if lost_node.is_some() && !sessions.timers().is_past_takeover_grace() {
        return Err(RecoveryStatus::Waiting);
    }
    let is_finished_reservation = is_over_where_heard && !running.submission.kind.is_job();
    Ok(reported_outcome(ledger, sessions, running, run)
        .or_else(|| lost_node.map(|node| Outcome::new(EndState::NodeFail, format!("node {node} was lost"))))
        .or_else(|| is_finished_reservation.then(|| Outcome::new(EndState::Completed, ""))))
}

fn is_given_up(ledger: &Ledger, sessions: &NodeSessions, node: &NodeName) -> bool {
    match ledger.fleet().node(node.as_str()) {
        Some(known) => known.condition.lost || known.condition.dead,
        None => sessions.timers().has_waited_for_unknown_nodes(),
    }
}

/// The ledger does not know a node that joined after the backup, so such a node is waited for too.
fn may_still_report(ledger: &Ledger, sessions: &NodeSessions, node: &NodeName) -> bool {
    let is_unknown = ledger.fleet().node(node.as_str()).is_none();
    is_awaited(ledger, sessions, node) || is_unknown && !is_given_up(ledger, sessions, node)
}
