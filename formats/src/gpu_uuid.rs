//! The UUIDs of simulated GPUs, which follow from the name of the node and the index of the GPU.

use berth_ledger::{GpuUuid, NodeName};
use uuid::Uuid;

/// Ledgers hold the UUIDs made from this, so it can never change.
const GPU_NAMESPACE: Uuid = uuid::uuid!("6f1d2b8e-4c57-4a39-9e0b-b7a3c5d18f42");

pub(crate) fn simulated_gpu_uuid(node: &NodeName, index: u32) -> GpuUuid {
    let uuid = Uuid::new_v5(&GPU_NAMESPACE, format!("{node}:{index}").as_bytes());
    format!("GPU-{uuid}").parse().expect("a UUID is a short word")
}
