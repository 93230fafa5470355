//! Marks a node silent once it has gone unheard for `silent_after`. Nothing starts on a silent node.

use berth_ledger::work::{self, Budget, Work};
use berth_ledger::{NodeName, Span, Time};

use super::lost_nodes::give_up_if_lost;
use crate::scheduler::node_condition::{edit_condition, node_is};
use crate::scheduler::sessions::NodeSessions;
use crate::scheduler::view::LedgerView;

/// A whole fleet may fall silent at once, so a round only lists the nodes, and each is then a step.
#[derive(Default)]
pub struct SilenceWatch {
    /// Each with when it was last heard. The last is next.
    to_mark: Vec<(NodeName, Time)>,
    /// Each with how long it has gone unheard. The last is next.
    to_check: Vec<(NodeName, Span)>,
    is_mass_silence: bool,
}

impl SilenceWatch {
    /// The timers learn of all the new silences at once, so that they can tell a mass silence from its first moment.
    pub fn begin_round(&mut self, now: Time, sessions: &mut NodeSessions) {
        for name in sessions.timers().overdue().into_iter().rev() {
            work::count(Work::Node, 1);
            let last_heard = now - sessions.begin_silence(&name);
            self.to_mark.push((name, last_heard));
        }
        self.is_mass_silence = sessions.timers().is_mass_silence();
        if self.to_check.is_empty() {
            self.to_check = sessions.timers().silences();
            self.to_check.reverse();
        }
    }

    /// True if there may be more to do at once.
    pub fn run(&mut self, view: &mut LedgerView, sessions: &NodeSessions, budget: Budget) -> bool {
        budget.run(|| {
            // A node may have returned, or been removed, since it was listed.
            if let Some((name, last_heard)) = self.to_mark.pop() {
                if !sessions.is_connected(&name) && node_is(view.ledger(), &name, |condition| !condition.dead) {
                    mark_silent(view, &name, last_heard);
                }
            } else if let Some((name, unheard)) = self.to_check.pop() {
                if node_is(view.ledger(), &name, |condition| condition.silent) {
                    give_up_if_lost(view, sessions, &name, unheard, self.is_mass_silence);
                }
            } else {
                return false;
            }
            true
        })
    }
}

fn mark_silent(view: &mut LedgerView, name: &NodeName, last_heard: Time) {
    view.notify(format!("node {name} is silent"));
    view.decide_or_report(|transaction| {
        edit_condition(transaction, name, |condition| {
            condition.silent = true;
            condition.last_heard = Some(last_heard);
        })
    });
}
