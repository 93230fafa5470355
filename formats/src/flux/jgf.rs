//! Reads a resource graph in the JSON Graph Format, as Fluxion writes it.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;

use berth_ledger::{Label, Vertex, VertexPath, kinds, natural_order};
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::error::{FluxError, Result, error_at};
use super::r;
use crate::text::quoted;

const CONTAINMENT: &str = "containment";

#[derive(Deserialize)]
#[serde(expecting = "a map with nodes and edges")]
pub(super) struct Jgf {
    nodes: Vec<Entry>,
    edges: Vec<Edge>,
}

#[derive(Deserialize)]
#[serde(expecting = "a map with id and metadata")]
struct Entry {
    id: String,
    metadata: Metadata,
}

#[derive(Deserialize)]
#[serde(expecting = "a map with type and paths")]
struct Metadata {
    #[serde(rename = "type")]
    kind: String,
    paths: Paths,
    basename: Option<String>,
    name: Option<String>,
    id: Option<i64>,
    uniq_id: Option<i64>,
    rank: Option<i64>,
    size: Option<u64>,
    unit: Option<String>,
    status: Option<u8>,
    #[serde(default)]
    properties: BTreeMap<String, IgnoredAny>,
}

#[derive(Deserialize)]
#[serde(expecting = "a map with containment")]
struct Paths {
    containment: String,
}

#[derive(Deserialize)]
#[serde(expecting = "a map with source and target")]
struct Edge {
    source: String,
    target: String,
    #[serde(default)]
    metadata: EdgeMetadata,
}

#[derive(Default, Deserialize)]
#[serde(expecting = "a map")]
struct EdgeMetadata {
    subsystem: Option<String>,
}

/// The properties of nodes.
pub(super) type Properties = BTreeMap<VertexPath, BTreeSet<Label>>;

/// `location` is the graph's path in its document, for errors. Siblings come out in the order of their edges, since
/// Fluxion walks them in that order.
pub(super) fn read(jgf: &Jgf, location: &str, warnings: &mut Vec<String>) -> Result<(Vec<Vertex>, Properties)> {
    let (mut vertices, mut by_id, mut properties) = (Vec::new(), BTreeMap::new(), Properties::new());
    for (index, entry) in jgf.nodes.iter().enumerate() {
        let error = |key: &str, cause: &dyn Display| error_at(format_args!("{location}.nodes[{index}].{key}"), cause);
        if by_id.insert(entry.id.as_str(), index).is_some() {
            return Err(error("id", &format_args!("another vertex has the id {}", quoted(&entry.id))));
        }
        let vertex = vertices.push_mut(vertex(entry, index, &error)?);
        if kinds::is_node(vertex.kind.as_str()) {
            let labels = entry.metadata.properties.keys().filter_map(|name| r::property(name, warnings));
            properties.insert(vertex.path.clone(), labels.collect());
        }
    }
    let mut first_edge_to = vec![None; vertices.len()];
    for (index, Edge { source, target, metadata }) in jgf.edges.iter().enumerate() {
        let error = |cause: String| error_at(format_args!("{location}.edges[{index}]"), cause);
        let find = |id: &String| {
            by_id.get(id.as_str()).copied().ok_or_else(|| error(format!("no vertex has the id {}", quoted(id))))
        };
        let (source, target) = (find(source)?, find(target)?);
        let (from, to) = (&vertices[source].path, &vertices[target].path);
        match metadata.subsystem.as_deref() {
            Some(other) if other != CONTAINMENT => warnings.push(format!("the subsystem {} is ignored", quoted(other))),
            _ if to.contains(from) => return Err(error(format!("the edge from {from} to {to} makes a cycle"))),
            _ if to.parent().as_ref() != Some(from) => {
                return Err(error(format!("it leads from {from} to {to}, whose path is not directly below")));
            }
            _ => first_edge_to[target] = first_edge_to[target].or(Some(index)),
        }
    }
    let mut ordered = Vec::from_iter(first_edge_to.into_iter().zip(vertices));
    if let Some(index) = ordered.iter().position(|(edge, vertex)| edge.is_none() && vertex.path.parent().is_some()) {
        return Err(error_at(
            format_args!("{location}.nodes[{index}]"),
            format_args!("no edge leads to {}", ordered[index].1.path),
        ));
    }
    ordered.sort_by_key(|(edge, _)| *edge);
    Ok((ordered.into_iter().map(|(_, vertex)| vertex).collect(), properties))
}

/// `error` makes an error of the key at fault and the cause.
fn vertex(entry: &Entry, index: usize, error: &dyn Fn(&str, &dyn Display) -> FluxError) -> Result<Vertex> {
    let metadata = &entry.metadata;
    let kind: Label = metadata.kind.parse().map_err(|cause| error("metadata.type", &cause))?;
    let path = metadata.paths.containment.parse().map_err(|cause| error("metadata.paths", &cause))?;
    // Fluxion leaves out what follows from the rest, so the ids and the name each have a fallback.
    let serial = metadata.uniq_id.or(entry.id.parse().ok()).unwrap_or(index as i64);
    let node_name = metadata.name.as_deref().filter(|_| kind.as_str() == kinds::NODE);
    let id = metadata.id.or(node_name.map(|name| natural_order(name).1)).unwrap_or(serial);
    let basename = metadata.basename.as_ref().unwrap_or(&metadata.kind);
    let name = match &metadata.name {
        Some(name) => name.clone(),
        None if id < 0 => basename.clone(),
        None => format!("{basename}{id}"),
    };
    let rank = metadata.rank.filter(|&rank| rank != -1).map(u32::try_from).transpose();
    let rank = rank.map_err(|_| error("metadata.rank", &"must be a rank, or -1 for none"))?;
    let down = match metadata.status.unwrap_or(0) {
        status @ 0..=1 => status == 1,
        status => return Err(error("metadata.status", &format_args!("must be 0 for up or 1 for down, not {status}"))),
    };
    let (size, unit) = (metadata.size.unwrap_or(1), metadata.unit.clone().unwrap_or_default());
    Ok(Vertex { path, kind, name, id, serial, size, unit, rank, down })
}
