//! The tasks of an operator, and `berth dev`.

mod dev_cluster;
mod nodes;
mod notifications;
#[cfg(feature = "planted-faults")]
mod planted_stall;
mod policy;
