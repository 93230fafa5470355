//! A node's hardware.

use std::sync::Arc;

use berth_ledger::{Core, Gpu, GpuLink, NodeSpec, Topology};

use super::{InvalidMessage, cores, optional_stored_name, stored_name, stored_names, to_strings};
use crate::v1;

impl From<&NodeSpec> for v1::Hardware {
    fn from(spec: &NodeSpec) -> Self {
        let core = |core: &Core| v1::Core { socket: core.socket, numa: core.numa, cpus: core.cpus.clone() };
        let gpu = |gpu: &Gpu| v1::Gpu {
            index: gpu.index,
            uuid: gpu.uuid.to_string(),
            r#type: gpu.kind.to_string(),
            parent: gpu.parent.as_ref().map(ToString::to_string).unwrap_or_default(),
            minor: gpu.minor,
            memory_mib: gpu.memory_mib,
            near_cores: gpu.near_cores.iter().collect(),
        };
        let link = |(first, second, link): (u32, u32, GpuLink)| v1::GpuLink { first, second, link: link.to_string() };
        Self {
            name: spec.name.to_string(),
            cores: spec.topology.cores.iter().map(core).collect(),
            boards: spec.topology.boards,
            reserved_cores: spec.reserved_cores.iter().collect(),
            memory_mib: spec.memory_mib,
            gpus: spec.gpus.iter().map(gpu).collect(),
            links: spec.links.iter().map(link).collect(),
            partitions: to_strings(&spec.partitions),
            features: to_strings(&spec.features),
            rack: spec.rack.as_ref().map(ToString::to_string).unwrap_or_default(),
            simulated: spec.simulated,
        }
    }
}

impl TryFrom<v1::Hardware> for NodeSpec {
    type Error = InvalidMessage;

    fn try_from(wire: v1::Hardware) -> Result<Self, InvalidMessage> {
        let core = |v1::Core { socket, numa, cpus }| Core { socket, numa, cpus };
        let gpu = |gpu: &v1::Gpu| {
            Ok(Gpu {
                index: gpu.index,
                uuid: stored_name("gpus.uuid", &gpu.uuid)?,
                kind: stored_name("gpus.type", &gpu.r#type)?,
                parent: optional_stored_name("gpus.parent", &gpu.parent)?,
                minor: gpu.minor,
                memory_mib: gpu.memory_mib,
                near_cores: cores("gpus.near_cores", &gpu.near_cores)?,
            })
        };
        let link = |v1::GpuLink { first, second, link }: &v1::GpuLink| {
            Ok((*first, *second, link.parse().map_err(|cause| InvalidMessage::field("links.link", cause))?))
        };
        let spec = Self {
            name: stored_name("name", &wire.name)?,
            topology: Arc::new(Topology { boards: wire.boards, cores: wire.cores.into_iter().map(core).collect() }),
            reserved_cores: cores("reserved_cores", &wire.reserved_cores)?,
            memory_mib: wire.memory_mib,
            gpus: wire.gpus.iter().map(gpu).collect::<Result<_, InvalidMessage>>()?,
            links: wire.links.iter().map(link).collect::<Result<_, InvalidMessage>>()?,
            partitions: stored_names("partitions", &wire.partitions)?,
            features: stored_names("features", &wire.features)?,
            rack: optional_stored_name("rack", &wire.rack)?,
            simulated: wire.simulated,
        };
        spec.check_structure().map_err(|cause| InvalidMessage::field(&format!("node {:.253}", spec.name), cause))?;
        Ok(spec)
    }
}

/// A warning about a node whose clock is `offset_ms` ahead of the cluster's. `None` if the difference is small.
pub fn clock_skew_warning(offset_ms: i64) -> Option<String> {
    const TOLERANCE_MS: u64 = 30_000;
    let size = berth_ledger::Span::from_secs((offset_ms.unsigned_abs() + 30_000) / 60_000 * 60);
    let way = if offset_ms > 0 { "ahead of" } else { "behind" };
    (offset_ms.unsigned_abs() > TOLERANCE_MS).then(|| format!("clock is {size} {way} the cluster's"))
}
