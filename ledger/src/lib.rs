//! The allocation ledger: who holds which devices, and when.
//!
//! [`Ledger::apply`] is the only way to change it, and it refuses whatever would break a guarantee. This crate reads no
//! clock and does no I/O.
//!
//! `apply` and loading check only what must be true in every release. The `validate` methods add this release's limits,
//! and only admission calls them. A release can thus tighten a limit without refusing stored data.
//!
//! Each module uses only those above it in this table:
//!
//! | Module | Its job |
//! |---|---|
//! | [`work`] | Counts the work that a thread does |
//! | `base` | Names, times and sets of numbers |
//! | `model` | Nodes, the policy, requests, placements, allocations, and the changes that the log carries |
//! | `error` | Why an entry is refused |
//! | `calendar` | Which devices are held when, and where there is room |
//! | `index` | Lookup tables |
//! | `state` | The ledger, which holds all of these, and queries on it |
//! | `apply` | The rules by which the ledger changes |
//! | [`audit`] | An independent check of the guarantees, which uses only `base` and `model` |

mod apply;
pub mod audit;
mod base;
mod calendar;
mod error;
mod index;
mod model;
pub mod planted;
mod state;
pub mod work;

pub use apply::*;
pub use base::*;
pub use calendar::*;
pub use error::*;
pub use index::*;
pub use model::allocation::*;
pub use model::change::*;
pub use model::completeness::*;
pub use model::fleet::*;
pub use model::header::*;
pub use model::keys::*;
pub use model::placement::*;
pub use model::policy::*;
pub use model::request::*;
pub use model::run::*;
pub use state::*;

#[cfg(test)]
mod tests;
