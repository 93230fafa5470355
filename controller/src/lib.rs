//! Berth's controller: one replica of the ledger, kept by openraft over RocksDB and served over gRPC.

mod api;
mod clocks;
mod daemon;
mod group;
mod leader;
mod meters;
mod metrics;
mod notices;
mod query;
mod raft;
pub mod sessions;
mod settings;
pub mod state;
mod storage;

pub use api::auth::allowances::Limits;
pub use daemon::{ControllerError, Exit, Settings, run};
pub use notices::{Notice, NoticeEvent, NoticeHandler};
pub use settings::tuning::Tuning;
pub use storage::OpenError;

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
