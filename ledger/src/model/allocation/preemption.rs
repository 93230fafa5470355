//! How soon a preemptible job can be made to give up its devices.

use super::record::AllocationRecord;
use crate::base::{Span, Time};

impl AllocationRecord {
    /// For a started preemptible job: how long after it is preempted its devices are free.
    pub fn preemption_delay(&self) -> Option<Span> {
        Some(self.request().options.preemption_notice()? + self.run()?.placement.margin)
    }

    /// For a started preemptible job: when its devices are free if it is preempted `now`.
    pub fn earliest_preempted_end(&self, now: Time) -> Option<Time> {
        Some(self.run()?.placement.window.end.min(now + self.preemption_delay()?))
    }

    /// When its nodes send it the warning signal, if its work is to stop at `deadline`.
    pub fn warning_time(&self, deadline: Time) -> Time {
        deadline - self.request().options.warning.map_or(Span::ZERO, |warning| warning.lead)
    }
}
