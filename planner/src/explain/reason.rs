//! What an allocation waits for, or why it ended.

use berth_ledger::{AllocationRecord, Explanation, Obstacle, Phase};

use super::running::{explain_releasing, explain_running};
use super::waiting::{explain_array, explain_booked, explain_queued};
use crate::placement::PlanContext;
use crate::wording::display_id;

pub fn explain(context: PlanContext, allocation: &AllocationRecord) -> Explanation {
    if let Some(hold) = &allocation.held {
        let remedy = if hold.by_operator {
            "only an operator can let it go".to_owned()
        } else {
            format!("`berth release {}` lets it go", display_id(context.ledger, allocation.id))
        };
        return Obstacle::Held.because(format!("held: {}; {remedy}", hold.reason));
    }
    match (&allocation.phase, &allocation.progress) {
        (Phase::Queued, Some(progress)) => explain_array(context, allocation, progress),
        (Phase::Queued, None) => explain_queued(context, allocation),
        (Phase::Booked(placement), _) => explain_booked(context, allocation, placement),
        (Phase::Running(_), _) => explain_running(context, allocation),
        (Phase::Releasing(run, _), _) => explain_releasing(run),
        (Phase::Ended { outcome, .. }, _) => outcome.reason.clone().into(),
    }
}
