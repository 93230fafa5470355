//! One `[[nodes]]` table: nodes that differ only in their names and the UUIDs of their GPUs.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use berth_ledger::{BitSet, Gpu, GpuType, Label, NodeName, NodeSpec, Topology};
use serde::Deserialize;
use toml::Spanned;

use super::error::ValueError;
use super::links::{LinksCache, LinksEntry};
use super::values::up_to;
use crate::gpu_uuid::simulated_gpu_uuid;
use crate::hostlist::Hostlist;
use crate::idset;
use crate::settings::{Document, TomlError};

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a [[nodes]] table")]
pub(super) struct NodesTable {
    pub(super) names: Spanned<String>,
    boards: Option<Spanned<i64>>,
    sockets: Option<Spanned<i64>>,
    cores_per_socket: Spanned<i64>,
    threads_per_core: Option<Spanned<i64>>,
    memory_mib: Spanned<i64>,
    rack: Option<Spanned<String>>,
    reserved_cores: Option<Spanned<String>>,
    #[serde(default)]
    partitions: Vec<Spanned<String>>,
    #[serde(default)]
    features: Vec<Spanned<String>>,
    #[serde(default)]
    gpus: Vec<GpusEntry>,
    #[serde(default)]
    links: Vec<LinksEntry>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = r#"a table such as { type = "h100", count = 4 }"#)]
struct GpusEntry {
    #[serde(rename = "type")]
    kind: Spanned<String>,
    count: Spanned<i64>,
    cores: Option<Spanned<String>>,
    memory_mib: Option<Spanned<i64>>,
}

/// Lets tables share their topologies. Even a file with a table for each node has only a few different ones.
#[derive(Default)]
pub(super) struct TopologyCache {
    /// By boards, sockets, cores and threads.
    of_cores: BTreeMap<[u32; 4], Arc<Topology>>,
    of_gpus: LinksCache,
}

#[derive(Clone, Debug)]
pub(super) struct NodeGroup {
    pub(super) names: Hostlist,
    /// The other nodes are copies of this one.
    first: NodeSpec,
}

impl NodeGroup {
    pub(super) fn read(
        document: Document,
        spanned: &Spanned<NodesTable>,
        names: Hostlist,
        topologies: &mut TopologyCache,
    ) -> Result<Self, TomlError> {
        let table = spanned.get_ref();
        let name = names
            .names()
            .next()
            .ok_or_else(|| document.error_at_value("nodes.names", &table.names, ValueError::NoNames))?;
        let topology = table.topology(document, topologies)?;
        let labels = |key, labels: &[Spanned<String>]| -> Result<BTreeSet<Label>, TomlError> {
            labels.iter().map(|label| document.read(key, label, |label| label.parse())).collect()
        };
        let gpus = table.gpus(document, &name, &topology)?;
        let first = NodeSpec {
            reserved_cores: cores(document, "nodes.reserved_cores", &table.reserved_cores, &topology)?,
            memory_mib: document.read("nodes.memory_mib", &table.memory_mib, up_to(NodeSpec::MAX_MEMORY_MIB))?,
            links: topologies.of_gpus.read(document, &table.links, gpus.len())?,
            gpus,
            partitions: labels("nodes.partitions", &table.partitions)?,
            features: labels("nodes.features", &table.features)?,
            rack: document.read_optional("nodes.rack", &table.rack, |rack| rack.parse())?,
            simulated: true,
            name,
            topology,
        };
        first.validate().map_err(|error| document.error_at_value(&format!("node {}", first.name), spanned, error))?;
        Ok(Self { names, first })
    }

    pub(super) fn node(&self, name: NodeName) -> NodeSpec {
        let mut node = NodeSpec { name, ..self.first.clone() };
        node.gpus.iter_mut().for_each(|gpu| gpu.uuid = simulated_gpu_uuid(&node.name, gpu.index));
        node
    }

    pub(super) fn rack(&self) -> Option<&Label> {
        self.first.rack.as_ref()
    }
}

impl NodesTable {
    fn topology(&self, document: Document, cache: &mut TopologyCache) -> Result<Arc<Topology>, TomlError> {
        let or_one = |key, value, max| Ok(document.read_optional(key, value, up_to(max))?.unwrap_or(1));
        let sockets = or_one("nodes.sockets", &self.sockets, NodeSpec::MAX_CORES)?;
        let boards = or_one("nodes.boards", &self.boards, sockets)?;
        let threads = or_one("nodes.threads_per_core", &self.threads_per_core, NodeSpec::MAX_THREADS_PER_CORE)?;
        let cores = document.read("nodes.cores_per_socket", &self.cores_per_socket, |&found| {
            let max = NodeSpec::MAX_CORES / sockets;
            up_to(max)(&found).map_err(|_| ValueError::CoresOutOfRange { found, max })
        })?;
        let build = || Arc::new(Topology::uniform(boards, sockets, cores, threads));
        Ok(cache.of_cores.entry([boards, sockets, cores, threads]).or_insert_with(build).clone())
    }

    fn gpus(&self, document: Document, node: &NodeName, topology: &Topology) -> Result<Vec<Gpu>, TomlError> {
        let mut gpus = Vec::new();
        for entry in &self.gpus {
            let kind: GpuType = document.read("nodes.gpus.type", &entry.kind, |kind| kind.parse())?;
            let first = gpus.len() as u32;
            let end = first + document.read("nodes.gpus.count", &entry.count, up_to(NodeSpec::MAX_GPUS))?;
            if end > NodeSpec::MAX_GPUS {
                let cause = ValueError::TooManyGpus { total: end };
                return Err(document.error_at_value("nodes.gpus.count", &entry.count, cause));
            }
            let near_cores = cores(document, "nodes.gpus.cores", &entry.cores, topology)?;
            let memory_mib =
                document.read_optional("nodes.gpus.memory_mib", &entry.memory_mib, up_to(NodeSpec::MAX_MEMORY_MIB))?;
            gpus.extend((first..end).map(|index| Gpu {
                index,
                uuid: simulated_gpu_uuid(node, index),
                kind: kind.clone(),
                parent: None,
                minor: None,
                memory_mib,
                near_cores: near_cores.clone(),
            }));
        }
        Ok(gpus)
    }
}

fn cores(
    document: Document,
    key: &str,
    value: &Option<Spanned<String>>,
    topology: &Topology,
) -> Result<BitSet, TomlError> {
    let existing = |text: &String| {
        let cores = idset::parse(text)?;
        let missing = cores.iter().find(|&core| core as usize >= topology.cores.len());
        match missing {
            Some(core) => Err(ValueError::NoSuchCore { core, last: topology.cores.len() - 1 }),
            None => Ok(cores),
        }
    };
    Ok(document.read_optional(key, value, existing)?.unwrap_or_default())
}
