//! The `[[pools]]` tables, as a graph of the pools and of what they hang on.

use std::collections::{BTreeMap, BTreeSet};

use berth_ledger::kinds::{self, CLUSTER, CORE, GPU, MEMORY, NODE, RACK, SLOT, SOCKET};
use berth_ledger::{Graph, Label, NodeName, Vertex, VertexPath, natural_order};
use serde::Deserialize;
use toml::Spanned;

use super::up_to;
use crate::settings::{Document, TomlError};
use crate::text::quoted;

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

/// Empty if there are no pools. A pool is numbered among those of its type in its place.
pub(super) fn graph(document: Document, pools: &[PoolTable], nodes: &Racks) -> Result<Graph, TomlError> {
    let Some(first) = pools.first() else { return Ok(Graph::default()) };
    let racks: BTreeSet<&str> = nodes.values().flatten().map(|rack| rack.as_str()).collect();
    let rack_of: BTreeMap<&str, _> = nodes.iter().map(|(name, rack)| (name.as_str(), rack)).collect();
    let root = Graph::default().root_path();
    let (mut vertices, mut places) = (vec![Vertex::new(root.clone(), CLUSTER, 0)], BTreeSet::new());
    let (mut numbers, mut total) = (BTreeMap::<(VertexPath, Label), i64>::new(), 0);
    for pool in pools {
        let kind = document.read("pools.type", &pool.kind, |kind| pool_type(kind, pool.node.is_some()))?;
        let size = document.read("pools.size", &pool.size, up_to(Vertex::MAX_SIZE))?;
        let count = document.read_optional("pools.count", &pool.count, up_to(MAX_POOLS))?.unwrap_or(1);
        total += count;
        if total > MAX_POOLS {
            return Err(document.error_at_value(
                "pools",
                &pool.kind,
                format!("a fleet may have up to {MAX_POOLS} pools"),
            ));
        }
        let (rack, node) = match (&pool.rack, &pool.node) {
            (Some(_), Some(node)) => {
                return Err(document.error_at_value("pools.node", node, "a pool is on a rack or on a node, not both"));
            }
            (Some(rack), None) => {
                let missing = |name: &String| format!("no node is in a rack named {}", quoted(name));
                let known = |name: &String| racks.get(name.as_str()).copied().ok_or_else(|| missing(name));
                (Some(document.read("pools.rack", rack, known)?), None)
            }
            (None, Some(node)) => {
                let missing = |name: &String| format!("no node is named {}", quoted(name));
                let known = |name: &String| rack_of.get(name.as_str()).ok_or_else(|| missing(name));
                (document.read("pools.node", node, known)?.map(Label::as_str), Some(node.get_ref().as_str()))
            }
            (None, None) => (None, None),
        };
        let mut parent = root.clone();
        for (kind, name) in [(RACK, rack), (NODE, node)].into_iter().filter_map(|(kind, name)| Some((kind, name?))) {
            parent = parent.child(name);
            if places.insert((parent.clone(), kind)) {
                vertices.push(Vertex::new(parent.clone(), kind, natural_order(name).1));
            }
        }
        let number = numbers.entry((parent.clone(), kind.clone())).or_default();
        for id in (*number..).take(count as usize) {
            vertices.push(Vertex { size, ..Vertex::new(parent.child(&format!("{kind}{id}")), kind.as_str(), id) });
        }
        *number += count as i64;
    }
    Graph::new(vertices).map_err(|cause| document.error_at_value("pools", &first.kind, cause))
}

fn pool_type(text: &str, is_on_a_node: bool) -> Result<Label, String> {
    match text {
        MEMORY if is_on_a_node => Err("a node's memory is its memory_mib, not a pool".into()),
        _ if kinds::is_node(text) || [CLUSTER, RACK, SOCKET, CORE, GPU, SLOT].contains(&text) => {
            Err(format!("a {text} cannot be a pool"))
        }
        _ => text.parse().map_err(|cause| format!("{cause}")),
    }
}
