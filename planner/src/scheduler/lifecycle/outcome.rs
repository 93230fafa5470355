//! Works out from its nodes' reports whether a running allocation has ended, and in which state.

use berth_ledger::planted::{Fault, is_planted};
use berth_ledger::work::{self, Work};
use berth_ledger::{Allocation, EndState, Exit, Ledger, LedgerHeader, NodeName, Outcome, Run, Span, Time};

use super::after_restore;
use crate::scheduler::sessions::{AttemptReport, Ending, EndingCause, NodeSessions};

/// A node's deadline may come this much before the ledger's, because of a slow heartbeat or a slewed clock.
pub(super) const DEADLINE_TOLERANCE: Span = Span::from_secs(15);

type NodeReport<'a> = (&'a NodeName, &'a AttemptReport);

/// `None` if the reports do not say that it has ended.
pub fn reported_outcome(
    ledger: &Ledger,
    sessions: &NodeSessions,
    allocation: &Allocation,
    run: &Run,
) -> Option<Outcome> {
    work::count(Work::Lookup, run.placement.shares.len());
    let nodes = run.placement.shares.iter().map(|share| &share.node);
    let reports = Vec::from_iter(nodes.filter_map(|node| Some((node, sessions.report(node, allocation)?))));
    // The ledger that a restore replaced may have decided already.
    if let Some(decided) = reports.iter().find_map(|(_, report)| report.record.as_ref()?.outcome.clone()) {
        return Some(decided);
    }
    if !allocation.submission.kind.is_job() {
        return reservation_outcome(ledger.header(), allocation, &reports);
    }
    let failure = reports.iter().find_map(|(node, report)| failure_on_node(node, report));
    failure.or_else(|| main_step_outcome(ledger, sessions, allocation, &reports))
}

/// A failure on one node that ends the whole job, without waiting for its other nodes.
fn failure_on_node(node: &NodeName, report: &AttemptReport) -> Option<Outcome> {
    if let Some(loss) = &report.exit_report.lost_device {
        return Some(Outcome::new(EndState::NodeFail, format!("on {node}: {loss}")));
    }
    report.steps.iter().find_map(|(&number, ending)| {
        let (Ending { cause, detail, ran, .. }, is_main) = (ending.as_ref()?, number == 0);
        match cause {
            EndingCause::NodeFault if is_main || report.released => {
                Some(Outcome::new(EndState::NodeFail, format!("on {node}: {detail}")))
            }
            EndingCause::BadWork if is_main => Some(Outcome::new(EndState::Failed, format!("on {node}: {detail}"))),
            EndingCause::Deadline if is_main && !ran => {
                Some(Outcome::new(EndState::NodeFail, format!("its time was up before node {node} could launch it")))
            }
            _ => None,
        }
    })
}

/// A job ends once its own command has ended on all its nodes, or on one node in a way that stops the others.
fn main_step_outcome(
    ledger: &Ledger,
    sessions: &NodeSessions,
    job: &Allocation,
    reports: &[NodeReport],
) -> Option<Outcome> {
    let main = job.main_step()?;
    if main.tasks.iter().any(|(node, _)| after_restore::has_no_record(ledger, sessions, job, node)) {
        let reason = "it ended after the restored backup was taken, so its result is lost";
        return Some(Outcome::new(EndState::NodeFail, reason));
    }
    let endings = main.tasks.iter().map(|(node, _)| sessions.report(node, job)?.ending(0));
    let stops_others = reports.iter().any(|(_, report)| report.stops_step(0));
    let endings: Vec<_> = if stops_others { endings.flatten().collect() } else { endings.collect::<Option<_>>()? };

    let any_ended_by = |cause| endings.iter().any(|ending| ending.cause == cause);
    let hit_deadline = any_ended_by(EndingCause::Deadline);
    let succeeded = endings.iter().all(|ending| ending.exit == Some(Exit::Code(0)));
    let ran_out_of_memory = |report: &AttemptReport| report.endings().any(|end| end.cause == EndingCause::OutOfMemory);
    Some(if was_preempted(ledger.header(), job, reports, hit_deadline, succeeded) {
        Outcome { requeue: true, ..Outcome::new(EndState::Cancelled, "it gave way to the next holder") }
    } else if hit_deadline && job.is_cut_short() {
        Outcome::new(EndState::Timeout, "it reached the end of its reservation")
    } else if hit_deadline {
        Outcome::new(EndState::Timeout, format!("it reached its time limit of {}", job.request().limit))
    } else if let Some((node, _)) = reports.iter().find(|(_, report)| ran_out_of_memory(report)) {
        Outcome::new(EndState::OutOfMemory, format!("on {node}: the kernel killed a process of it for want of memory"))
    } else if any_ended_by(EndingCause::Stopped) {
        Outcome::new(EndState::NodeFail, "its node stopped it")
    } else if succeeded {
        Outcome::new(EndState::Completed, "")
    } else {
        Outcome::new(EndState::Failed, "")
    })
}

/// A node that loses a reservation is given it again. So reports end it only if a node has kept it to its end.
fn reservation_outcome(header: &LedgerHeader, reservation: &Allocation, reports: &[NodeReport]) -> Option<Outcome> {
    let is_early = |time: Time| reservation.deadline().is_some_and(|deadline| time + DEADLINE_TOLERANCE < deadline);
    if !is_early(header.time) {
        return None;
    }
    reports.iter().filter(|(_, report)| report.released).find_map(|(node, report)| {
        if report.released_at.is_some_and(|time| !is_early(time)) {
            // Disputed ledger time may lack an outage, which the node has counted.
            Some(Outcome::new(EndState::Completed, ""))
        } else if report.forgotten || is_planted(Fault::NoRenewal) {
            // The ledger that a restore replaced had ended it.
            Some(Outcome::new(EndState::NodeFail, format!("node {node} lost it before its end")))
        } else {
            None
        }
    })
}

/// Whether a preemptible job has ended because its end was moved to before its limit.
fn was_preempted(
    header: &LedgerHeader,
    job: &Allocation,
    reports: &[NodeReport],
    hit_deadline: bool,
    succeeded: bool,
) -> bool {
    let notice = job.request().options.preemption_notice();
    let (Some(run), Some(deadline), Some(notice)) = (job.run(), job.deadline(), notice) else { return false };
    let released_at = reports.iter().filter_map(|(_, report)| report.released_at).max();
    // A restored ledger may not know how long ago the job ended.
    let ended_at = released_at.filter(|_| run.epoch < header.epoch).unwrap_or(header.time);

    // A node may have kept an end that a restore has forgotten, or heard of a later one too late or never.
    let stored_ends = reports.iter().map(|(_, report)| report.stored_end).filter(|&end| end < deadline);
    let is_recent = |&end: &Time| released_at.unwrap_or(header.time) <= end + run.placement.margin + DEADLINE_TOLERANCE;
    let unconfirmed_end = run.earlier_deadline.filter(is_recent);
    let present_end = job.is_cut_short().then_some(deadline);
    let mut early_ends = stored_ends.chain(unconfirmed_end).chain(present_end);

    // A job that has been warned may save its state and leave early, with any status but success.
    let left_after_warning = |end: Time| !succeeded && job.warning_time(end).min(end - notice) <= ended_at;
    early_ends.any(|end| hit_deadline || left_after_warning(end))
}
