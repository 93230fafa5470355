//! Berth's controller: one replica of the ledger, kept by openraft over RocksDB and served over gRPC.

mod clocks;
mod controller;
mod daemon;
pub mod exchange;
mod integrity;
mod leader;
mod limits;
mod metrics;
mod notices;
mod raft;
mod read_rounds;
mod registrar;
mod renewal;
mod service;
pub mod state;
mod store;
mod tuning;
mod upgrade;
mod vigil;

pub use daemon::{ControllerError, Exit, Settings, run};
pub use limits::Limits;
pub use notices::{Notice, NoticeEvent, NoticeHandler};
pub use store::OpenError;
pub use tuning::Tuning;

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
