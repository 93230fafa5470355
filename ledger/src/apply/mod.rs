//! Applies an entry to the ledger, or refuses it whole.
//!
//! `transaction` takes each change, and `transitions` says which action is legal in which phase. The guarantees each
//! have a file: `exclusivity` and `claims` (G1), `completeness` (G2), `keys` (G3) and `promises` (G4).
//!
//! Every replica must reach the same result, so these rules read nothing but the ledger and the change.

mod applied;
mod arrays;
mod booking;
mod charges;
mod claims;
mod completeness;
mod dependency_results;
mod exclusivity;
mod keys;
mod load;
mod nodes;
mod preemption;
mod promises;
mod recovery;
mod reservations;
mod transaction;
mod transitions;
mod undo_log;

pub use applied::{AllocationDiff, Applied};
pub use load::StoredLedger;
pub use preemption::Victims;
pub use transaction::Transaction;
