//! The fleet file: simulated nodes, in groups of one shape, and the policy to run them under. Flux's R and
//! JGF serve as fleet files too.

mod links;
mod nodes;
mod policy;
mod pools;

use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::Arc;

use berth_ledger::{Graph, MatchPolicy, NodeName, NodeSpec, Policy, Span};
use serde::Deserialize;
use toml::Spanned;

use crate::flux::{self, FluxError};
use crate::hostlist::{Hostlist, MAX_NAMES};
use crate::settings::{Document, TomlError};
pub(crate) use nodes::gpu_uuid;
use nodes::{NodeGroup, NodesTable, TopologyCache};
use policy::PolicyTable;
pub use policy::{PolicyChange, parse_policy, policy_changes, policy_text, policy_tree};
use pools::PoolTable;
pub use pools::Racks;

pub const DEMO: &str = include_str!("demo.toml");

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum FleetError {
    #[error(transparent)]
    Toml(#[from] TomlError),
    #[error(transparent)]
    Flux(#[from] FluxError),
    #[error("the file describes no nodes; add a [[nodes]] table with names, cores_per_socket and memory_mib")]
    NoNodes,
}

#[derive(Clone, Debug, Default)]
pub struct FleetFile {
    /// `None` if the file has no `[policy]` table.
    pub policy: Option<Policy>,
    pub graph: Arc<Graph>,
    pub warnings: Vec<String>,
    /// The nodes of R or JGF. A TOML file has groups instead.
    listed: Vec<NodeSpec>,
    groups: Vec<NodeGroup>,
    group_of: BTreeMap<NodeName, usize>,
}

impl FleetFile {
    /// In the order of the file.
    pub fn nodes(&self) -> impl Iterator<Item = NodeSpec> {
        let grouped = self.groups.iter().flat_map(|group| group.names.names().map(|name| group.node(name)));
        grouped.chain(self.listed.iter().cloned())
    }

    pub fn node(&self, name: &NodeName) -> Option<NodeSpec> {
        let listed = || self.listed.iter().find(|node| node.name == *name).cloned();
        self.group_of.get(name).map(|group| self.groups[*group].node(name.clone())).or_else(listed)
    }

    #[expect(clippy::len_without_is_empty, reason = "a fleet file has at least one node")]
    pub fn len(&self) -> usize {
        self.group_of.len() + self.listed.len()
    }

    /// The policy that `berth plan` uses. On R and JGF it has no margin, so that its times are Fluxion's.
    pub fn offline_policy(&self) -> Policy {
        let policy = self.policy.clone().unwrap_or_default();
        if self.listed.is_empty() { policy } else { Policy { handover: Span::ZERO, ..policy } }
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Tables {
    policy: Option<PolicyTable>,
    #[serde(default)]
    nodes: Vec<Spanned<NodesTable>>,
    #[serde(default)]
    pools: Vec<PoolTable>,
}

pub fn parse(text: &str) -> Result<FleetFile, FleetError> {
    let document = Document::new(text);
    if document.is_json() {
        let (mut warnings, policy) = (Vec::new(), Policy { match_policy: MatchPolicy::First, ..Policy::default() });
        let (listed, graph) = flux::read_fleet(text, &mut warnings)?;
        return Ok(FleetFile { policy: Some(policy), graph: graph.into(), warnings, listed, ..FleetFile::default() });
    }
    let tables: Tables = document.parse()?;
    if tables.nodes.is_empty() {
        return Err(FleetError::NoNodes);
    }
    let policy = tables.policy.map(|table| policy::read(document, &table)).transpose()?;
    let mut fleet = FleetFile { policy, ..FleetFile::default() };
    let mut topologies = TopologyCache::default();
    for (index, table) in tables.nodes.iter().enumerate() {
        let written = &table.get_ref().names;
        let names: Hostlist = document.read("nodes.names", written, |names| names.parse())?;
        let refuse = |cause: String| document.error_at_value("nodes.names", written, cause);
        if fleet.len() + names.len() > MAX_NAMES {
            return Err(refuse(format!("the fleet has more than {MAX_NAMES} nodes")).into());
        }
        for name in names.names() {
            if let Some(earlier) = fleet.group_of.insert(name.clone(), index) {
                let (line, _) = document.line_up_to(tables.nodes[earlier].get_ref().names.span().start);
                return Err(refuse(format!("node {name} is listed twice, first on line {line}")).into());
            }
        }
        fleet.groups.push(NodeGroup::read(document, table, names, &mut topologies)?);
    }
    if !tables.pools.is_empty() {
        let racks = fleet.group_of.iter().map(|(name, &group)| (name, fleet.groups[group].rack())).collect();
        fleet.graph = pools::graph(document, &tables.pools, &racks)?.into();
    }
    Ok(fleet)
}

/// The graph of a file that has only `[[pools]]`, for nodes that are known from elsewhere.
pub fn parse_pools(text: &str, nodes: &Racks) -> Result<Graph, TomlError> {
    let document = Document::new(text);
    pools::graph(document, &document.parse::<Tables>()?.pools, nodes)
}

impl Document<'_> {
    fn error_at_value<T>(self, key: &str, value: &Spanned<T>, cause: impl Display) -> TomlError {
        self.error(value.span().start, key, cause)
    }

    /// Converts a value, blaming its place in the file for a failure.
    fn read<T, U, E: Display>(
        self,
        key: &str,
        value: &Spanned<T>,
        convert: impl FnOnce(&T) -> Result<U, E>,
    ) -> Result<U, TomlError> {
        convert(value.get_ref()).map_err(|cause| self.error_at_value(key, value, cause))
    }

    fn read_optional<T, U, E: Display>(
        self,
        key: &str,
        value: &Option<Spanned<T>>,
        convert: impl FnOnce(&T) -> Result<U, E>,
    ) -> Result<Option<U>, TomlError> {
        value.as_ref().map(|value| self.read(key, value, convert)).transpose()
    }
}

/// Counts are read as TOML's own integers, so that a negative one gets the same message as a huge one.
fn up_to<T: Copy + Display + From<u8> + PartialOrd + TryFrom<i64>>(most: T) -> impl Fn(&i64) -> Result<T, String> {
    move |found| {
        let count = T::try_from(*found).ok().filter(|count| (T::from(1)..=most).contains(count));
        count.ok_or_else(|| format!("must be between 1 and {most}, not {found}"))
    }
}
