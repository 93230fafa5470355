//! G2: refuses a booking that has less than its request.

use crate::error::ApplyError;
use crate::model::allocation::{Allocation, AllocationRecord};

pub(super) fn checked_allocation(record: AllocationRecord) -> Result<Allocation, ApplyError> {
    let id = record.id;
    Allocation::new(record).map_err(|cause| ApplyError::InvalidPlacement { id, cause })
}
