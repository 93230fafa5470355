//! The `berth.v1` gRPC API: generated code, conversions to and from the ledger's types, and a client.

mod client;
pub mod convert;
pub mod refusal;
mod trust;

pub use client::{CallError, Client, describe, is_transient};
pub use trust::{Address, BadAddress, CONTROLLER_DNS_NAME, Credentials, Identity, Role, TrustError};

/// The generated messages, clients and servers.
pub mod v1 {
    tonic::include_proto!("berth.v1");
}

/// The compiled `.proto` files, for gRPC reflection.
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));

/// The largest request that a controller reads.
pub const MAX_REQUEST_BYTES: usize = 4 << 20;
/// The largest reply that Berth's own clients read. One allocation of very many nodes can pass gRPC's usual 4 MiB.
pub const MAX_REPLY_BYTES: usize = 256 << 20;
/// The most that a job's script, arguments and environment may take together.
pub const MAX_WORK_BYTES: usize = 1 << 20;
