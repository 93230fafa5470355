//! A backup at one moment, and later the loss of every controller and a restore. The agents run on.

use berth_controller::state::{MemoryTables, prepare_restore};
use berth_ledger::{Phase, Span, Time};

use crate::call::Op;
use crate::faults::Repair;
use crate::time::{FIRST_UTC, Millis};
use crate::world::{Backup, Event, World, trace};

impl World {
    /// Nested requests cannot be recovered without their pools, so no backup is older than those.
    pub fn back_up(&mut self, leader: usize, duration: Millis) -> bool {
        let ledger = self.checker.ledger();
        if self.backup.is_some() || ledger.header().restored || ledger.fleet().graph().vertices().is_empty() {
            return false;
        }
        let replica = self.group.leader(leader).replica;
        let tables = self.group.replicas[replica].tables.clone();
        self.backup = Some(Backup { tables, checker: self.checker.at_backup() });
        self.after(0..=duration.clamp(8000, 40_000), Event::Repair(Repair::Restore));
        // Change a running allocation next, since that is what a restored ledger most needs to learn from its nodes.
        if let Some(id) = self.some_live(|phase| matches!(phase, Phase::Running(_))) {
            let window = self.checker.ledger().allocation(id).and_then(|running| running.visible_window());
            let later = window.filter(|_| self.rng.bool()).map(|window| window.end + Span::from_secs(20));
            self.call(later.map_or(Op::Requeue(id), |until| Op::Extend(id, until)));
        }
        true
    }

    pub fn restore(&mut self) {
        let Some(Backup { tables, checker }) = self.backup.take() else { return };
        trace!(self, "the controllers are lost, and the backup is restored");
        let most = [1000, 5000, 40_000][self.rng.usize(..3)];
        let until = self.now + self.rng.u64(..most);
        (0..self.group.replicas.len()).for_each(|replica| self.crash_controller(replica, until));
        self.group.log.clear();
        self.nodes.iter_mut().filter(|_| self.setup.results_lost_at_restore).for_each(|node| node.host.results.clear());
        let changes = prepare_restore(&tables, Time::from_millis(FIRST_UTC + self.now as i64)).expect("it loads");
        let rows = changes.applied_to(tables.into_iter().map(|(key, value)| Ok((key.into(), value.into()))));
        let tables = MemoryTables::from_iter(rows.flatten().map(|(key, value)| (key.into(), value.into())));
        self.group.replicas.iter_mut().for_each(|replica| replica.restore(tables.clone()));
        self.checker.restored(checker, self.group.replicas[0].state.ledger.clone());
        // The restored ledger is about to hold this job, which may have run since the backup. Its user releases it at
        // once.
        if let Some(id) = self.some_live(|phase| matches!(phase, Phase::Queued | Phase::Booked(_))) {
            self.call(Op::Release(id));
        }
    }
}
