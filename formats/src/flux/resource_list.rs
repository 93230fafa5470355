//! How many nodes, cores and GPUs are free, allocated and down, as `flux resource list` counts them.

use std::collections::{BTreeMap, BTreeSet};

use berth_ledger::{BitSet, Calendar, Fleet, Label, Node, NodeName, Time};
use serde::Deserialize;

use super::error::{Result, error_at, parse_json};
use super::r::{self, Execution, Host, Hosts};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum ResourceState {
    Free,
    Allocated,
    Down,
    Up,
    All,
}

/// Three sets of R, by rank.
#[derive(Clone, Debug, Default)]
pub struct ResourceList {
    all: Hosts,
    allocated: Hosts,
    down: Hosts,
}

/// The nodes that share a set of properties and have some device in the state asked for.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ResourceListRow {
    pub properties: BTreeSet<Label>,
    pub nodes: Vec<NodeName>,
    pub cores: u64,
    pub gpus: u64,
}

#[derive(Deserialize)]
#[serde(expecting = "a map with all, allocated and down")]
struct Status {
    all: Document,
    allocated: Option<Document>,
    down: Option<Document>,
}

#[derive(Deserialize)]
#[serde(expecting = "an R document")]
struct Document {
    version: Option<u64>,
    execution: Execution,
}

impl ResourceList {
    /// Reads the `{all, allocated, down}` that a Flux scheduler reports.
    pub fn parse(text: &str, warnings: &mut Vec<String>) -> Result<Self> {
        let Status { all, allocated, down } = parse_json(text)?;
        let mut read = |key: &str, document: Option<Document>| match document {
            Some(Document { version, execution }) => {
                r::read(version, &execution, warnings).map_err(|cause| error_at(key, cause))
            }
            None => Ok(Hosts::new()),
        };
        Ok(Self { all: read("all", Some(all))?, allocated: read("allocated", allocated)?, down: read("down", down)? })
    }

    pub fn from_fleet(fleet: &Fleet, calendar: &Calendar, now: Time) -> Self {
        let (mut list, ranks) = (Self::default(), fleet.ranks());
        for node in fleet.nodes() {
            let Node { spec, condition } = &**node;
            let (name, properties) = (spec.name.clone(), &spec.partitions | &spec.features);
            let all =
                Host { name, properties, cores: spec.bookable_cores(), gpus: BitSet::first_n(spec.gpus.len() as u32) };
            let holds = calendar.timeline(&spec.name).into_iter().flat_map(|timeline| timeline.holds());
            let held = holds.filter(|hold| hold.window.contains(now)).map(|hold| &hold.devices);
            let cores =
                held.clone().flat_map(|held| held.cores.iter()).filter(|&core| all.cores.contains(core)).collect();
            let allocated = Host { cores, gpus: held.flat_map(|held| held.gpus.iter()).collect(), ..all.clone() };
            let is_faulty = |&slot: &u32| fleet.gpu_fault(node, &spec.gpus[slot as usize].uuid).is_some();
            let faulty = all.gpus.iter().filter(is_faulty).collect();
            let down = match condition.takes_work() {
                true => Host { cores: BitSet::default(), gpus: faulty, ..all.clone() },
                false => all.clone(),
            };
            let rank = ranks[&spec.name];
            list.allocated.insert(rank, allocated);
            list.down.insert(rank, down);
            list.all.insert(rank, all);
        }
        list
    }

    /// The rows are in the order of their first ranks. A state with nothing in it has one row, of zeros.
    pub fn rows(&self, state: ResourceState) -> Vec<ResourceListRow> {
        let (hosts, subtracted): (_, &[&Hosts]) = match state {
            ResourceState::Free => (&self.all, &[&self.down, &self.allocated]),
            ResourceState::Up => (&self.all, &[&self.down]),
            ResourceState::All => (&self.all, &[]),
            ResourceState::Allocated => (&self.allocated, &[]),
            ResourceState::Down => (&self.down, &[]),
        };
        let (mut rows, mut row_of) = (Vec::new(), BTreeMap::new());
        for (rank, host) in hosts {
            let (mut cores, mut gpus) = (host.cores.clone(), host.gpus.clone());
            for other in subtracted.iter().filter_map(|hosts| hosts.get(rank)) {
                cores.subtract(&other.cores);
                gpus.subtract(&other.gpus);
            }
            if cores.is_empty() && gpus.is_empty() {
                continue;
            }
            let Host { name, properties, .. } = self.all.get(rank).unwrap_or(host);
            let index = *row_of.entry(properties).or_insert_with(|| {
                rows.push(ResourceListRow { properties: properties.clone(), ..ResourceListRow::default() });
                rows.len() - 1
            });
            rows[index].nodes.push(name.clone());
            rows[index].cores += u64::from(cores.len());
            rows[index].gpus += u64::from(gpus.len());
        }
        if rows.is_empty() { vec![ResourceListRow::default()] } else { rows }
    }
}
