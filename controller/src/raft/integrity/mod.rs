//! Members check each other through the header of every message: ids, versions, digests, and what each has synced.

mod fitness;
mod reachability;
mod rollback;

pub use fitness::{Fitness, Integrity};
pub use rollback::MessageKind;
