//! The fleet file: simulated nodes, in groups of one shape, and the policy to run them under.

mod group;
mod links;
mod policy;
mod pools;

use std::collections::BTreeMap;
use std::fmt::Display;

use berth_ledger::{NodeName, NodeSpec, Policy};
use serde::Deserialize;
use toml::Spanned;

use crate::hostlist::{Hostlist, MAX_NAMES};
use crate::settings::{Document, TomlError};
use group::{Group, NodesTable, Topologies};
use policy::PolicyTable;
use pools::PoolTable;

pub const DEMO: &str = include_str!("demo.toml");

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum FleetError {
    #[error(transparent)]
    Toml(#[from] TomlError),
    #[error("the file is JSON; this release reads fleet files in TOML only, not Flux R or JGF")]
    Json,
    #[error("the file describes no nodes; add a [[nodes]] table with names, cores_per_socket and memory_mib")]
    NoNodes,
}

#[derive(Clone, Debug)]
pub struct FleetFile {
    /// `None` if the file has no `[policy]` table.
    pub policy: Option<Policy>,
    pub warnings: Vec<String>,
    groups: Vec<Group>,
    group_of: BTreeMap<NodeName, usize>,
}

impl FleetFile {
    /// In the order of the file.
    pub fn nodes(&self) -> impl Iterator<Item = NodeSpec> {
        self.groups.iter().flat_map(|group| group.names.names().map(|name| group.node(name)))
    }

    pub fn node(&self, name: &NodeName) -> Option<NodeSpec> {
        self.group_of.get(name).map(|group| self.groups[*group].node(name.clone()))
    }

    #[expect(clippy::len_without_is_empty, reason = "a fleet file has at least one node")]
    pub fn len(&self) -> usize {
        self.group_of.len()
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Tables {
    policy: Option<Spanned<PolicyTable>>,
    #[serde(default)]
    nodes: Vec<Spanned<NodesTable>>,
    #[serde(default)]
    pools: Vec<PoolTable>,
}

pub fn parse(text: &str) -> Result<FleetFile, FleetError> {
    let document = Document::new(text);
    if document.is_json() {
        return Err(FleetError::Json);
    }
    let tables: Tables = document.parse()?;
    if tables.nodes.is_empty() {
        return Err(FleetError::NoNodes);
    }
    let policy = tables.policy.map(|table| policy::read(document, &table)).transpose()?;
    let mut fleet = FleetFile { policy, warnings: Vec::new(), groups: Vec::new(), group_of: BTreeMap::new() };
    let mut topologies = Topologies::default();
    for (index, table) in tables.nodes.iter().enumerate() {
        let written = &table.get_ref().names;
        let names: Hostlist = document.read("nodes.names", written, |names| names.parse())?;
        let refuse = |cause: String| document.refuse("nodes.names", written, cause);
        if fleet.len() + names.len() > MAX_NAMES {
            return Err(refuse(format!("the fleet has more than {MAX_NAMES} nodes")).into());
        }
        for name in names.names() {
            if let Some(earlier) = fleet.group_of.insert(name.clone(), index) {
                let (line, _) = document.line_up_to(tables.nodes[earlier].get_ref().names.span().start);
                return Err(refuse(format!("node {name} is listed twice, first on line {line}")).into());
            }
        }
        fleet.groups.push(Group::read(document, table, names, &mut topologies)?);
    }
    fleet.warnings.extend(pools::check(document, &tables.pools, &fleet)?);
    Ok(fleet)
}

impl Document<'_> {
    fn refuse<T>(self, key: &str, value: &Spanned<T>, cause: impl Display) -> TomlError {
        self.error(value.span().start, key, cause)
    }

    /// Converts a value, blaming its place in the file for a failure.
    fn read<T, U, E: Display>(
        self,
        key: &str,
        value: &Spanned<T>,
        convert: impl FnOnce(&T) -> Result<U, E>,
    ) -> Result<U, TomlError> {
        convert(value.get_ref()).map_err(|cause| self.refuse(key, value, cause))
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
