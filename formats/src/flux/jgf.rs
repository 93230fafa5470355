//! Reads a resource graph in the JSON Graph Format, as Fluxion writes it.

use std::collections::{BTreeMap, BTreeSet};

use berth_ledger::{Label, Vertex, VertexPath, kinds, natural_order};
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::{Result, error_at, r};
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

/// `place` is the graph's in its document. Siblings come in the order of their edges, in which Fluxion walks them.
pub(super) fn read(jgf: &Jgf, place: &str, warnings: &mut Vec<String>) -> Result<(Vec<Vertex>, Properties)> {
    let (mut vertices, mut by_id, mut properties) = (Vec::new(), BTreeMap::new(), Properties::new());
    for (at, entry) in jgf.nodes.iter().enumerate() {
        let refuse = |(key, cause)| error_at(format_args!("{place}.nodes[{at}].{key}"), cause);
        if by_id.insert(entry.id.as_str(), at).is_some() {
            return Err(refuse(("id", format!("another vertex has the id {}", quoted(&entry.id)))));
        }
        let vertex = vertices.push_mut(vertex(entry, at).map_err(refuse)?);
        if kinds::is_node(vertex.kind.as_str()) {
            let labels = entry.metadata.properties.keys().filter_map(|name| r::property(name, warnings));
            properties.insert(vertex.path.clone(), labels.collect());
        }
    }
    let mut reached_by = vec![None; vertices.len()];
    for (at, Edge { source, target, metadata }) in jgf.edges.iter().enumerate() {
        let refuse = |cause: String| error_at(format_args!("{place}.edges[{at}]"), cause);
        let find = |id: &String| {
            by_id.get(id.as_str()).copied().ok_or_else(|| refuse(format!("no vertex has the id {}", quoted(id))))
        };
        let (source, target) = (find(source)?, find(target)?);
        let (from, to) = (&vertices[source].path, &vertices[target].path);
        match metadata.subsystem.as_deref() {
            Some(other) if other != CONTAINMENT => warnings.push(format!("the subsystem {} is ignored", quoted(other))),
            _ if to.contains(from) => return Err(refuse(format!("the edge from {from} to {to} makes a cycle"))),
            _ if to.parent().as_ref() != Some(from) => {
                return Err(refuse(format!("it leads from {from} to {to}, whose path is not directly below")));
            }
            _ => reached_by[target] = reached_by[target].or(Some(at)),
        }
    }
    let mut ordered = Vec::from_iter(reached_by.into_iter().zip(vertices));
    if let Some(at) = ordered.iter().position(|(edge, vertex)| edge.is_none() && vertex.path.parent().is_some()) {
        return Err(error_at(
            format_args!("{place}.nodes[{at}]"),
            format_args!("no edge leads to {}", ordered[at].1.path),
        ));
    }
    ordered.sort_by_key(|(edge, _)| *edge);
    Ok((ordered.into_iter().map(|(_, vertex)| vertex).collect(), properties))
}

/// The error has the key at fault.
fn vertex(Entry { id: own_id, metadata }: &Entry, at: usize) -> Result<Vertex, (&'static str, String)> {
    let kind: Label = metadata.kind.parse().map_err(|cause| ("metadata.type", format!("{cause}")))?;
    let path = metadata.paths.containment.parse().map_err(|cause| ("metadata.paths", format!("{cause}")))?;
    let serial = metadata.uniq_id.or(own_id.parse().ok()).unwrap_or(at as i64);
    let in_name = metadata.name.as_deref().filter(|_| kind.as_str() == kinds::NODE).map(|name| natural_order(name).1);
    let id = metadata.id.or(in_name).unwrap_or(serial);
    let basename = metadata.basename.as_ref().unwrap_or(&metadata.kind);
    let name =
        metadata.name.clone().unwrap_or_else(|| if id < 0 { basename.clone() } else { format!("{basename}{id}") });
    let rank = metadata.rank.filter(|&rank| rank != -1).map(u32::try_from).transpose();
    let rank = rank.map_err(|_| ("metadata.rank", "must be a rank, or -1 for none".to_owned()))?;
    let down = match metadata.status.unwrap_or(0) {
        status @ 0..=1 => status == 1,
        status => return Err(("metadata.status", format!("must be 0 for up or 1 for down, not {status}"))),
    };
    let (size, unit) = (metadata.size.unwrap_or(1), metadata.unit.clone().unwrap_or_default());
    Ok(Vertex { path, kind, name, id, serial, size, unit, rank, down })
}
