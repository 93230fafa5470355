//! The `berth.v1` gRPC API: generated code, and conversions to and from the ledger's types.

pub mod convert;
pub mod decoded_size;
pub mod refusal;
pub mod report;

/// The generated messages, clients and servers.
pub mod v1 {
    tonic::include_proto!("berth.v1");
}

/// The compiled `.proto` files, for gRPC reflection.
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));

/// Each method's path, such as `/berth.v1.Fleet/Drain`, and whether it streams, in a compiled set of `.proto` files.
pub fn methods(descriptors: &[u8]) -> Result<Vec<(String, bool)>, prost::DecodeError> {
    let mut methods = Vec::new();
    for file in <prost_types::FileDescriptorSet as prost::Message>::decode(descriptors)?.file {
        for service in &file.service {
            methods.extend(service.method.iter().map(|method| {
                let path = format!("/{}.{}/{}", file.package(), service.name(), method.name());
                (path, method.client_streaming() || method.server_streaming())
            }));
        }
    }
    Ok(methods)
}

/// The largest request that a controller reads, unless its settings say otherwise.
pub const MAX_REQUEST_BYTES: usize = 4 << 20;
/// The largest reply that Berth's own clients read. One allocation of very many nodes can pass gRPC's usual 4 MiB.
pub const MAX_REPLY_BYTES: usize = 256 << 20;
/// The most that a job's script, arguments and environment may take together.
pub const MAX_WORK_BYTES: usize = 1 << 20;
/// How many users, names, accounts or nodes a filter may list.
pub const MAX_FILTER_NAMES: usize = 1000;
