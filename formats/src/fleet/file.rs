//! A whole fleet file, read from TOML, R or JGF.

use std::collections::BTreeMap;
use std::sync::Arc;

use berth_ledger::{Graph, MatchPolicy, NodeName, NodeSpec, Policy, Span};
use serde::Deserialize;
use toml::Spanned;

use super::error::{FleetError, ValueError};
use super::nodes::{NodeGroup, NodesTable, TopologyCache};
use super::policy::{self, PolicyTable};
use super::pools::{self, PoolTable, Racks};
use crate::flux;
use crate::hostlist::{Hostlist, MAX_NAMES};
use crate::settings::{Document, TomlError};

#[derive(Clone, Debug, Default)]
pub struct FleetFile {
    /// `None` if the file has no `[policy]` table.
    pub policy: Option<Policy>,
    pub graph: Arc<Graph>,
    pub warnings: Vec<String>,
    /// The nodes of R or JGF. A TOML file has groups instead.
    listed: Vec<NodeSpec>,
    groups: Vec<NodeGroup>,
    /// The index in `groups` of each node.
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

    /// The policy that `berth plan` uses. On R and JGF it has no handover margin, so that its times are Fluxion's.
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
        return parse_flux(text);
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
        let error = |cause: ValueError| document.error_at_value("nodes.names", written, cause);
        if fleet.len() + names.len() > MAX_NAMES {
            return Err(error(ValueError::TooManyNodes).into());
        }
        for name in names.names() {
            if let Some(earlier) = fleet.group_of.insert(name.clone(), index) {
                let (first_line, _) = document.line_up_to(tables.nodes[earlier].get_ref().names.span().start);
                return Err(error(ValueError::DuplicateNode { name, first_line }).into());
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

fn parse_flux(text: &str) -> Result<FleetFile, FleetError> {
    let mut warnings = Vec::new();
    let (listed, graph) = flux::read_fleet(text, &mut warnings)?;
    let policy = Policy { match_policy: MatchPolicy::First, ..Policy::default() };
    Ok(FleetFile { policy: Some(policy), graph: graph.into(), warnings, listed, ..FleetFile::default() })
}

/// The graph of a file that has only `[[pools]]`, for nodes that are known from elsewhere.
pub fn parse_pools(text: &str, nodes: &Racks) -> Result<Graph, TomlError> {
    let document = Document::new(text);
    pools::graph(document, &document.parse::<Tables>()?.pools, nodes)
}
