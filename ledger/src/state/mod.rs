//! The [`Ledger`] itself, and the questions that can be asked of it. Only `apply` changes it.

mod circles;
mod dependencies;
mod derived_fleet;
mod holdings;
mod ledger;
mod lookups;
mod scope;

pub use circles::{Circle, CircleSearch};
pub use dependencies::Readiness;
pub use derived_fleet::DerivedFleet;
pub(crate) use holdings::{held_claims_on_cluster, holdings_on_cluster};
pub use ledger::Ledger;
pub use scope::Scope;
