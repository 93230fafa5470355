//! Frees a stopped allocation's devices, node by node, as each confirms that nothing of it is left.

use berth_ledger::planted::{Fault, is_planted};
use berth_ledger::work::{self, Work};
use berth_ledger::{
    Action, Allocation, ApplyError, EndState, Kind, LedgerHeader, NodeName, Outcome, Run, Share, Time, Transaction,
    Usage,
};

use super::after_restore;
use super::outcome::DEADLINE_TOLERANCE;
use crate::scheduler::node_condition::edit_condition;
use crate::scheduler::sessions::{AttemptReport, Ending, EndingCause, NodeSessions, Session};

pub(super) fn release_clear_nodes(
    transaction: &mut Transaction,
    sessions: &NodeSessions,
    allocation: &Allocation,
    run: &Run,
    outcome: &Outcome,
) -> Result<(), ApplyError> {
    let id = allocation.id;
    let has_jobs_inside = transaction.ledger().placed_inside(id).next().is_some();
    for Share { node, .. } in run.unreleased_shares() {
        work::count(Work::Lookup, 1);
        let ledger = transaction.ledger();
        let is_clear = sessions.reports(node, allocation).all(|report| report.released);
        let is_in_use = || has_jobs_inside && ledger.placed_inside_on(id, node).next().is_some();
        let dead_node = ledger.fleet().node(node.as_str()).filter(|node| node.condition.dead);
        if (is_clear || dead_node.is_some() || is_planted(Fault::FalseRelease)) && is_in_use() {
            continue;
        }
        if is_clear && let Some(report) = sessions.report(node, allocation) {
            let release = release_as_reported(ledger.header(), sessions, node, report, run, outcome);
            transaction.update(id, release)?;
            // This goes in the entry of the release, so that it happens once and before the next start.
            drain_if_asked(transaction, sessions, allocation, node)?;
        } else if allocation.submission.kind == Kind::Reservation
            && let Some(dead_node) = dead_node
        {
            transaction.update(id, release_without_report(node, dead_node.condition.last_heard))?;
        } else if is_clear && after_restore::has_no_record(ledger, sessions, allocation, node)
            || is_planted(Fault::FalseRelease)
        {
            transaction.update(id, release_without_record(node, run))?;
        }
    }
    Ok(())
}

fn release_as_reported(
    header: &LedgerHeader,
    sessions: &NodeSessions,
    node: &NodeName,
    report: &AttemptReport,
    run: &Run,
    outcome: &Outcome,
) -> Action {
    // Tasks that were stopped because another failed must not hide that task's exit status.
    let counts = |ending: &&Ending| ending.cause != EndingCause::Stopped || outcome.end_state != EndState::Failed;
    Action::Release {
        node: node.clone(),
        // A node forgets what it ran in an earlier epoch, so its report that nothing ran is then no proof.
        ran: report.endings().any(|ending| ending.ran) || run.epoch < header.epoch,
        exit: report.ending(0).filter(counts).and_then(|ending| ending.exit),
        usage: report.exit_report.usage,
        held_until: Some(held_until(header, sessions, node, report)),
    }
}

/// For a node that has no record of the attempt. It may have run, but none of its time is confirmed.
pub fn release_without_record(node: &NodeName, run: &Run) -> Action {
    release_without_report(node, Some(run.started))
}

fn release_without_report(node: &NodeName, held_until: Option<Time>) -> Action {
    Action::Release { node: node.clone(), ran: true, exit: None, usage: Usage::default(), held_until }
}

/// Drains a node that has asked for that with a release.
pub(super) fn drain_if_asked(
    transaction: &mut Transaction,
    sessions: &NodeSessions,
    allocation: &Allocation,
    node: &NodeName,
) -> Result<(), ApplyError> {
    let mut reasons = sessions.reports(node, allocation).filter_map(|report| report.exit_report.drain_reason.as_ref());
    reasons.try_for_each(|reason| edit_condition(transaction, node, |condition| condition.add_drain(None, reason)))
}

/// When a released attempt was over on the node.
pub fn held_until(header: &LedgerHeader, sessions: &NodeSessions, node: &NodeName, report: &AttemptReport) -> Time {
    let ended = report.released_at.or_else(|| sessions.session(node)?.last_heard_before_losing(report.allocation));
    if report.epoch == header.epoch {
        // A time that is only a little earlier than now reflects the network's delay.
        return ended.filter(|&time| time + DEADLINE_TOLERANCE < header.time).unwrap_or(header.time);
    }
    // A restore has lost the handover. The node's own estimate runs a little late, so the next start bounds it.
    let next_start = sessions.session(node).and_then(|session| next_start_on_same_devices(session, report));
    ended.into_iter().chain(next_start).fold(header.time, Time::min)
}

/// The first start of another attempt on one of this attempt's devices, by the node's records.
fn next_start_on_same_devices(session: &Session, report: &AttemptReport) -> Option<Time> {
    let (started, own) = (report.record.as_ref()?.started, report.share.as_ref()?);
    let took_over_at = |other: &AttemptReport| {
        let (record, share) = (other.record.as_ref()?, other.share.as_ref()?);
        let ran_inside_it = record.submission.request.options.within == Some(report.allocation);
        let shares_a_gpu = || share.gpus.iter().any(|gpu| own.gpus.iter().any(|held| held.uuid == gpu.uuid));
        let shares_a_device = || !share.cores.is_disjoint(&own.cores) || shares_a_gpu();
        (record.started > started && !ran_inside_it && shares_a_device()).then_some(record.started)
    };
    session.all_reports().filter_map(took_over_at).min()
}
