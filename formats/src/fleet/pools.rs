//! The `[[pools]]` tables, as a graph of the pools and of the racks and nodes that they are on.

use std::collections::{BTreeMap, BTreeSet};

use berth_ledger::kinds::{self, CLUSTER, CORE, GPU, MEMORY, NODE, RACK, SLOT, SOCKET};
use berth_ledger::{Graph, Label, NodeName, Vertex, VertexPath, natural_order};
use serde::Deserialize;
use toml::Spanned;

use super::error::ValueError;
use super::values::up_to;
use crate::settings::{Document, TomlError};

const MAX_POOLS: u64 = 200_000;

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a [[pools]] table")]
pub(super) struct PoolTable {
    #[serde(rename = "type")]
    kind: Spanned<String>,
    size: Spanned<i64>,
    count: Option<Spanned<i64>>,
    rack: Option<Spanned<String>>,
    node: Option<Spanned<String>>,
}

/// Each node's rack.
pub type Racks<'a> = BTreeMap<&'a NodeName, Option<&'a Label>>;

/// The graph is empty if there are no pools. Pools of one type under one parent are numbered from 0.
pub(super) fn graph(document: Document, pools: &[PoolTable], nodes: &Racks) -> Result<Graph, TomlError> {
    let Some(first) = pools.first() else { return Ok(Graph::default()) };
    let racks: BTreeSet<&str> = nodes.values().flatten().map(|rack| rack.as_str()).collect();
    let rack_of: BTreeMap<&str, _> =
        nodes.iter().map(|(name, rack)| (name.as_str(), rack.map(Label::as_str))).collect();
    let root = Graph::default().root_path();
    let (mut vertices, mut added_parents) = (vec![Vertex::new(root.clone(), CLUSTER, 0)], BTreeSet::new());
    let (mut next_ids, mut total) = (BTreeMap::<(VertexPath, Label), i64>::new(), 0);
    for pool in pools {
        let kind = document.read("pools.type", &pool.kind, |kind| pool_type(kind, pool.node.is_some()))?;
        let size = document.read("pools.size", &pool.size, up_to(Vertex::MAX_SIZE))?;
        let count = document.read_optional("pools.count", &pool.count, up_to(MAX_POOLS))?.unwrap_or(1);
        total += count;
        if total > MAX_POOLS {
            return Err(document.error_at_value("pools", &pool.kind, ValueError::TooManyPools { max: MAX_POOLS }));
        }
        let (rack, node) = pool.location(document, &racks, &rack_of)?;
        let mut parent = root.clone();
        for (kind, name) in [(RACK, rack), (NODE, node)].into_iter().filter_map(|(kind, name)| Some((kind, name?))) {
            parent = parent.child(name);
            if added_parents.insert((parent.clone(), kind)) {
                vertices.push(Vertex::new(parent.clone(), kind, natural_order(name).1));
            }
        }
        let next_id = next_ids.entry((parent.clone(), kind.clone())).or_default();
        for id in (*next_id..).take(count as usize) {
            vertices.push(Vertex { size, ..Vertex::new(parent.child(&format!("{kind}{id}")), kind.as_str(), id) });
        }
        *next_id += count as i64;
    }
    Graph::new(vertices).map_err(|cause| document.error_at_value("pools", &first.kind, cause))
}

impl PoolTable {
    /// The names of the rack and the node that the pool is on. A pool on a node is in that node's rack too.
    fn location<'a>(
        &'a self,
        document: Document,
        racks: &BTreeSet<&'a str>,
        rack_of: &BTreeMap<&str, Option<&'a str>>,
    ) -> Result<(Option<&'a str>, Option<&'a str>), TomlError> {
        match (&self.rack, &self.node) {
            (Some(_), Some(node)) => Err(document.error_at_value("pools.node", node, ValueError::PoolOnRackAndNode)),
            (Some(rack), None) => {
                let find = |name: &String| racks.get(name.as_str()).ok_or_else(|| ValueError::NoSuchRack(name.clone()));
                Ok((Some(*document.read("pools.rack", rack, find)?), None))
            }
            (None, Some(node)) => {
                let find =
                    |name: &String| rack_of.get(name.as_str()).ok_or_else(|| ValueError::NoSuchNode(name.clone()));
                Ok((*document.read("pools.node", node, find)?, Some(node.get_ref().as_str())))
            }
            (None, None) => Ok((None, None)),
        }
    }
}

fn pool_type(text: &str, is_on_a_node: bool) -> Result<Label, ValueError> {
    match text {
        MEMORY if is_on_a_node => Err(ValueError::NodeMemoryPool),
        _ if kinds::is_node(text) || [CLUSTER, RACK, SOCKET, CORE, GPU, SLOT].contains(&text) => {
            Err(ValueError::NotAPoolType(text.to_owned()))
        }
        _ => Ok(text.parse()?),
    }
}
