//! Marks a node silent once it has gone unheard for `silent_after`. Nothing starts on a silent node.

use crate::scheduler::node_condition::edit_condition;
use crate::scheduler::sessions::NodeSessions;
use crate::scheduler::view::LedgerView;

pub fn mark_silent_nodes(view: &mut LedgerView, sessions: &mut NodeSessions) {
    for name in sessions.timers().overdue() {
        let last_heard = view.now() - sessions.begin_silence(&name);
        view.notify(format!("node {name} is silent"));
        view.decide_or_report(|transaction| {
            edit_condition(transaction, &name, |condition| {
                condition.silent = true;
                condition.last_heard = Some(last_heard);
            })
        });
    }
}
