//! Berth's controller: one replica of the ledger, kept by openraft over RocksDB and served over gRPC.
//!
//! A write comes in through `api`, which checks the caller and hands a command to [`leader`]. Its proposal is
//! replicated by `raft` and kept by `storage`, and each replica applies it to its [`state`]. From there [`sessions`]
//! sends each node its orders, and `query` answers reads. `group` is this controller as a member among the others.
//!
//! [`leader::core`], [`sessions::core`] and [`state`] are pure, and are public so that the simulator can drive them.

mod api;
mod clocks;
mod counters;
mod daemon;
mod group;
pub mod leader;
mod metrics;
mod notifications;
mod query;
mod raft;
pub mod sessions;
mod settings;
pub mod state;
mod storage;
mod upkeep;

pub use clocks::LeaderClock;
pub use daemon::{ControllerError, Exit, Settings, run};
pub use notifications::{Notice, NoticeEvent, NoticeHandler};
pub use settings::{InvalidSetting, Limits, Tuning};
pub use storage::{Damage, OpenError};

/// The compiled `.proto` files of the protocol between controllers, with those of `berth.v1` that they import.
pub const PEER_DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));

/// The generated messages of the stored format and of the protocol between controllers.
#[allow(clippy::large_enum_variant, reason = "generated code")]
mod schema {
    pub mod store {
        tonic::include_proto!("berth.store");
    }
    pub mod peer {
        tonic::include_proto!("berth.raft");
    }
}

#[cfg(test)]
mod tests;
