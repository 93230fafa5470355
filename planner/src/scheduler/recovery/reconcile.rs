//! Takes in what each unreconciled node reports, and marks the node reconciled once nothing on it is in doubt.

use std::collections::BTreeSet;

use berth_ledger::work::Budget;
use berth_ledger::{AllocationId, Ledger, NodeName};

use super::install::recover_attempt;
use super::rebuild::RecoveryStatus;
use crate::scheduler::lifecycle::after_restore::{
    awaits_any_node, awaits_nodes, has_answered, is_from_earlier_epoch, is_unreconciled,
};
use crate::scheduler::lifecycle::{apply_reports, started_on};
use crate::scheduler::node_condition::edit_condition;
use crate::scheduler::sessions::NodeSessions;
use crate::scheduler::sweep::Sweep;
use crate::scheduler::view::LedgerView;

#[derive(Default)]
pub struct Recovery {
    /// The unreconciled nodes that this leader has heard.
    heard: BTreeSet<NodeName>,
    /// Those of them that have reported something that has yet to be taken in.
    with_news: BTreeSet<NodeName>,
    again: Sweep<NodeName>,
    /// Every node that may still report had done so by the last round.
    all_have_answered: bool,
}

impl Recovery {
    pub fn note_news(&mut self, view: &mut LedgerView, node: &NodeName) {
        if is_unreconciled(view.ledger(), node) {
            self.heard.insert(node.clone());
            self.with_news.insert(node.clone());
            self.tell_view(view);
        }
    }

    /// A node that waits for other nodes is looked at again once a round.
    pub fn begin_round(&mut self, view: &mut LedgerView, sessions: &NodeSessions) {
        self.again.request();
        self.all_have_answered = !awaits_any_node(view.ledger(), sessions);
        self.tell_view(view);
    }

    /// Until its news is taken in, a node counts as having answered and the ledger does not yet say what.
    pub fn has_news(&self) -> bool {
        !self.with_news.is_empty()
    }

    /// True if there may be more to do at once.
    pub fn run(&mut self, view: &mut LedgerView, sessions: &NodeSessions, budget: Budget) -> bool {
        budget.run(|| {
            let waiting = || self.again.next(|rest| self.heard.range::<NodeName, _>(rest).next().cloned());
            let Some(name) = self.with_news.pop_first().or_else(waiting) else { return false };
            if !is_unreconciled(view.ledger(), &name) {
                self.finish(view, &name);
            } else if has_answered(view.ledger(), sessions, &name) && reconcile(view, sessions, &name) {
                self.finish(view, &name);
                view.decide_or_report(|transaction| {
                    edit_condition(transaction, &name, |condition| condition.unreconciled = false)
                });
            }
            true
        })
    }

    fn finish(&mut self, view: &mut LedgerView, node: &NodeName) {
        self.heard.remove(node);
        self.tell_view(view);
    }

    /// The view must keep the records of allocations that end, for as long as a node may still report them.
    fn tell_view(&self, view: &mut LedgerView) {
        view.set_expects_old_reports(!self.all_have_answered || !self.heard.is_empty());
    }
}

/// True if nothing on the node is in doubt any more.
fn reconcile(view: &mut LedgerView, sessions: &NodeSessions, name: &NodeName) -> bool {
    recover_attempts(view, sessions, name);
    for id in holders_from_earlier_epochs(view.ledger(), name) {
        view.decide_or_report(|transaction| apply_reports(transaction, sessions, id));
    }
    // What has just been released may have been in the way of an attempt.
    if recover_attempts(view, sessions, name) == RecoveryStatus::Waiting {
        return false;
    }
    let ledger = view.ledger();
    let needs_results = |id: AllocationId| {
        ledger.allocation(id).is_some_and(|holder| {
            awaits_nodes(ledger, sessions, holder)
                || sessions.report(name, holder).is_some_and(|report| report.forgotten)
        })
    };
    !holders_from_earlier_epochs(ledger, name).into_iter().any(needs_results)
}

fn holders_from_earlier_epochs(ledger: &Ledger, node: &NodeName) -> Vec<AllocationId> {
    started_on(ledger, node).filter(|holder| is_from_earlier_epoch(ledger, holder)).map(|holder| holder.id).collect()
}

/// `Waiting` if any of the node's attempts has to wait.
fn recover_attempts(view: &mut LedgerView, sessions: &NodeSessions, node: &NodeName) -> RecoveryStatus {
    let epoch = view.ledger().header().epoch;
    let reports = sessions.session(node).into_iter().flat_map(|session| session.all_reports());
    let mut reports = Vec::from_iter(reports.filter(|report| report.epoch < epoch));
    reports.sort_by_key(|report| (report.allocation, report.epoch, report.number));
    let mut status = RecoveryStatus::Done;
    for report in reports {
        if recover_attempt(view, sessions, node, report) == RecoveryStatus::Waiting {
            status = RecoveryStatus::Waiting;
        }
    }
    status
}
