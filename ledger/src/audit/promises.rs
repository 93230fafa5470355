//! Audits G4: every promised start was kept, or was waived for a recorded cause.

use super::report::Violation;
use crate::base::START_TOLERANCE;
use crate::model::allocation::{AllocationRecord, Phase, Promise};

pub(super) fn check_promise(allocation: &AllocationRecord) -> Option<Violation> {
    let promise = allocation.promise?;
    let promised = promise.start_by();
    let excused = matches!(promise, Promise::Fixed(_)) && !allocation.exceptions.is_empty();
    let detail = match (&allocation.phase, allocation.placement(), allocation.run()) {
        (Phase::Queued, ..) => format!("promised a start by {promised}, but not booked"),
        (_, Some(placement), _) if matches!(promise, Promise::Fixed(fixed) if fixed != placement.window) => {
            format!("its fixed window at {promised} moved to {}", placement.window)
        }
        (_, Some(placement), _) if placement.window.start > promised => {
            format!("promised a start by {promised}, but booked for {}", placement.window.start)
        }
        (.., Some(run)) if run.started > promised + START_TOLERANCE && !excused => {
            format!("promised a start by {promised}, but started at {} with no recorded cause", run.started)
        }
        _ => return None,
    };
    Some(Violation { guarantee: "G4", allocations: vec![allocation.id], detail })
}
