//! Lets a replay go from one event to the next, with no heartbeats or rounds in between.

use berth_ledger::Time;

use super::Scheduler;
use crate::ClockSample;

impl Scheduler {
    /// As [`advance`](Self::advance), for a fleet whose agents are never late: no node is the longer unheard for it.
    pub(crate) fn skip_to(&mut self, moment: ClockSample) {
        self.clock.advance(moment);
    }

    /// When the time alone next calls for a decision, if nothing is broken.
    pub(crate) fn next_wakeup(&self) -> Option<Time> {
        self.next_window_edge()
    }
}
