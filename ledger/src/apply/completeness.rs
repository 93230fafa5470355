//! G2: refuses a booking that has less than its request. The checks themselves are in `model::completeness`.

use crate::error::ApplyError;
use crate::model::allocation::{Allocation, AllocationRecord};
use crate::model::completeness::check_on_fleet;
use crate::model::fleet::Fleet;
use crate::model::placement::Placement;
use crate::model::request::Kind;

/// Runs the checks that need only the record.
pub(super) fn checked_allocation(record: AllocationRecord) -> Result<Allocation, ApplyError> {
    let id = record.id;
    Allocation::new(record).map_err(|cause| ApplyError::InvalidPlacement { id, cause })
}

/// The same checks for the next version of `current`, which need not look at what that leaves unchanged.
pub(super) fn checked_change(current: &Allocation, next: AllocationRecord) -> Result<Allocation, ApplyError> {
    current.changed_to(next).map_err(|cause| ApplyError::InvalidPlacement { id: current.id, cause })
}

/// Checks that the devices of a new booking exist, are in service and suit its request.
pub(super) fn check_fits_fleet(fleet: &Fleet, booked: &Allocation, placement: &Placement) -> Result<(), ApplyError> {
    let resources = &booked.request().resources;
    // Maintenance may be booked on hardware that is out of service.
    if booked.submission.kind != Kind::Maintenance {
        for share in &placement.shares {
            fleet.check_fit(share, resources)?;
        }
    }
    if let Some(nested) = &resources.nested {
        check_on_fleet(placement, nested, fleet)
            .map_err(|cause| ApplyError::InvalidPlacement { id: booked.id, cause })?;
    }
    Ok(())
}
