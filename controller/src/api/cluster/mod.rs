//! `berth.v1.Cluster`.

pub mod backup;
pub mod membership;
pub mod rebuild;
pub mod rpc;
pub mod status;
