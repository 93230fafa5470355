//! Ends the steps of a running allocation as its nodes report them.

use berth_ledger::{Action, Allocation, ApplyError, Kind, NodeName, Step, Transaction};

use crate::scheduler::node_condition::node_is;
use crate::scheduler::sessions::{AttemptReport, EndingCause, NodeSessions};

/// Ends a step that is over on all its nodes. A step that one node cannot finish is stopped on the others.
pub(super) fn apply_step_reports(
    transaction: &mut Transaction,
    sessions: &NodeSessions,
    allocation: &Allocation,
    step: &Step,
) -> Result<(), ApplyError> {
    let (ledger, number) = (transaction.ledger(), step.number);
    let nodes = || step.tasks.iter().map(|(node, _)| (node, sessions.report(node, allocation)));
    let is_dead = |node: &NodeName| node_is(ledger, node, |condition| condition.dead);
    let is_over = |report: &AttemptReport| report.released || report.ending(number).is_some();
    let has_failed = |report: &AttemptReport| {
        // A job ends as a whole when a node drops it. A reservation goes on, so only the step fails.
        let was_dropped = match report.ending(number).map(|ending| ending.cause) {
            None | Some(EndingCause::NodeFault) => report.released,
            Some(cause) => cause == EndingCause::Stopped,
        };
        report.stops_step(number) || allocation.submission.kind == Kind::Reservation && was_dropped
    };
    if nodes().all(|(node, report)| is_dead(node) || report.is_some_and(is_over)) {
        transaction.update(allocation.id, Action::EndStep { number })
    } else if !step.cancelled && nodes().any(|(node, report)| is_dead(node) || report.is_some_and(has_failed)) {
        transaction.update(allocation.id, Action::CancelStep { number })
    } else {
        Ok(())
    }
}
