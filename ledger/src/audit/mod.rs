//! Checks stored allocations, including ended ones, against the guarantees.
//!
//! The audit reads only the records. It uses neither the calendar nor the rules of `apply`, so it can find their bugs.

mod completeness;
mod exclusivity;
mod promises;
mod report;
mod walk;

pub use report::{AuditReport, Violation};
pub use walk::{audit, check_bookings, check_real_use, check_record, is_holding, real_use};
