//! The site's policy: defaults, limits, and who may have how much.

mod error;
mod payer;
mod settings;
mod sharing;

pub use error::{InvalidPolicy, InvalidPolicyValue, TooManyPartitions};
pub use payer::{Charge, Payer};
pub use settings::{AllocationUnit, CoreOrder, DefaultMemory, MatchPolicy, Policy};
pub use sharing::{Account, Bounds, Caps, Entitlement, Partition, SharingPolicy, UserRules};
