//! Plans one request against a described fleet, with no cluster running.

mod existing;
mod plan;

pub use existing::{ExistingAllocation, ExistingClaim, ExistingShare, GpuRef, InvalidExisting};
pub use plan::{OfflinePlan, PlanError, Snapshot, as_newly_joined, plan};
