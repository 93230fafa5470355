//! What an allocation waits for, or why it ended.

use berth_ledger::{AllocationRecord, Explanation, Obstacle, Phase};

use super::running::{explain_releasing, explain_running};
use super::waiting::{explain_array, explain_booked, explain_queued, explain_unplaced};
use crate::placement::PlanContext;
use crate::wording::display_id;

pub fn explain(context: PlanContext, allocation: &AllocationRecord) -> Explanation {
    explain_with(context, allocation, || Some(explain_unplaced(context, allocation))).unwrap_or_default()
}

/// `None` if it takes a search of the calendar to say.
pub fn explain_without_search(context: PlanContext, allocation: &AllocationRecord) -> Option<Explanation> {
    explain_with(context, allocation, || None)
}

fn explain_with(
    context: PlanContext,
    allocation: &AllocationRecord,
    search: impl FnOnce() -> Option<Explanation>,
) -> Option<Explanation> {
    if let Some(hold) = &allocation.held {
        let remedy = if hold.by_operator {
            "only an operator can let it go".to_owned()
        } else {
            format!("`berth release {}` lets it go", display_id(context.ledger, allocation.id))
        };
        return Some(Obstacle::Held.because(format!("held: {}; {remedy}", hold.reason)));
    }
    let queued = || explain_queued(context, allocation).or_else(search);
    match (&allocation.phase, &allocation.progress) {
        (Phase::Queued, Some(progress)) => explain_array(context, allocation, progress, queued),
        (Phase::Queued, None) => queued(),
        (Phase::Booked(placement), _) => Some(explain_booked(context, allocation, placement)),
        (Phase::Running(_), _) => Some(explain_running(context, allocation)),
        (Phase::Releasing(run, _), _) => Some(explain_releasing(run)),
        (Phase::Ended { outcome, .. }, _) => Some(outcome.reason.to_string().into()),
    }
}
