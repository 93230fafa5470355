//! G4: refuses a start that breaks a promise.

use crate::base::START_TOLERANCE;
use crate::error::ApplyError;
use crate::model::allocation::Allocation;
use crate::model::placement::Placement;
use crate::state::Ledger;

pub(super) fn check_start(ledger: &Ledger, allocation: &Allocation, placement: &Placement) -> Result<(), ApplyError> {
    let (id, window, now) = (allocation.id, placement.window, ledger.header.time);
    let late = now > window.start + START_TOLERANCE;
    // A late flexible job would lose part of its limit, so it must be booked afresh.
    if !window.contains(now) || late && !allocation.submission.is_fixed() {
        return Err(ApplyError::OutsideWindow { id, window });
    }
    if late && allocation.exceptions.is_empty() {
        return Err(ApplyError::BrokenPromise { id, promised: window.start });
    }
    ledger.check_handed_over(allocation)
}
