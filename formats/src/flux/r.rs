//! R, version 1 (RFC 20): sets of cores and GPUs, by rank.

use std::collections::{BTreeMap, BTreeSet};

use berth_ledger::{BitSet, Label, NodeName, NodeSpec, Resources, Window};
use serde::Deserialize;
use serde_json::{Value, json};

use super::error::{Result, error_at};
use crate::hostlist::{self, Hostlist};
use crate::idset;
use crate::text::quoted;

const MAX_RANKS: u64 = Resources::MAX_NODES as u64;
/// The most GPUs, and the most properties of ranks, that one document may expand to.
const MAX_ITEMS: u64 = Resources::MAX_GPUS as u64;

#[derive(Deserialize)]
#[serde(expecting = "a map with R_lite and nodelist")]
pub(super) struct Execution {
    #[serde(rename = "R_lite")]
    entries: Vec<Entry>,
    nodelist: Option<Vec<String>>,
    #[serde(default)]
    properties: BTreeMap<String, String>,
    starttime: Option<f64>,
    expiration: Option<f64>,
    nslots: Option<u64>,
}

#[derive(Deserialize)]
#[serde(expecting = "a map with rank and children")]
struct Entry {
    rank: String,
    /// The node's name, in a document that has no nodelist.
    node: Option<String>,
    children: Children,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a map with core and perhaps gpu")]
struct Children {
    core: String,
    #[serde(default)]
    gpu: String,
}

/// One rank, with its cores and GPUs by their ids.
#[derive(Clone, Debug)]
pub(super) struct Host {
    pub name: NodeName,
    pub cores: BitSet,
    pub gpus: BitSet,
    pub properties: BTreeSet<Label>,
}

pub(super) type Hosts = BTreeMap<u32, Host>;

pub(super) fn read(version: Option<u64>, execution: &Execution, warnings: &mut Vec<String>) -> Result<Hosts> {
    let is_set = |time: &f64| *time != 0.0;
    let times = execution.starttime.filter(is_set).zip(execution.expiration.filter(is_set));
    if version != Some(1) {
        return Err(error_at("version", "must be 1"));
    } else if times.is_some_and(|(start, end)| end <= start) {
        return Err(error_at("execution.expiration", "must be later than starttime"));
    } else if execution.nslots == Some(0) {
        return Err(error_at("execution.nslots", "must be above 0"));
    }
    let mut hosts = read_entries(&execution.entries)?;
    if let Some(nodelist) = &execution.nodelist {
        name_hosts(nodelist, &mut hosts)?;
    }
    add_properties(&execution.properties, &mut hosts, warnings)?;
    Ok(hosts)
}

fn id_count(runs: &[(u32, u32)]) -> u64 {
    runs.iter().map(|(first, last)| u64::from(last - first) + 1).sum()
}

fn read_entries(entries: &[Entry]) -> Result<Hosts> {
    let (mut hosts, mut all_gpus) = (Hosts::new(), 0);
    for (index, entry) in entries.iter().enumerate() {
        let location = |key: &str| format!("execution.R_lite[{index}].{key}");
        let runs = |key, text| idset::runs(text).map_err(|cause| error_at(location(key), cause));
        let ids = |key, text, limit: u32| match runs(key, text)? {
            runs if runs.last().is_some_and(|run| run.1 >= limit) => {
                Err(error_at(location(key), format_args!("ids go up to {}", limit - 1)))
            }
            runs => Ok(BitSet::from_iter(runs.into_iter().flat_map(|(first, last)| first..=last))),
        };
        let ranks = runs("rank", &entry.rank)?;
        let cores = ids("children.core", &entry.children.core, NodeSpec::MAX_CORES)?;
        let gpus = ids("children.gpu", &entry.children.gpu, NodeSpec::MAX_GPUS)?;
        all_gpus += id_count(&ranks) * u64::from(gpus.len());
        if hosts.len() as u64 + id_count(&ranks) > MAX_RANKS || all_gpus > MAX_ITEMS {
            return Err(error_at(
                location("rank"),
                format_args!("R may have up to {MAX_RANKS} ranks and {MAX_ITEMS} GPUs"),
            ));
        }
        for rank in ranks.into_iter().flat_map(|(first, last)| first..=last) {
            let name = entry.node.clone().unwrap_or_else(|| format!("node{rank}"));
            let name = name.parse().map_err(|cause| error_at(location("node"), cause))?;
            let host = Host { name, cores: cores.clone(), gpus: gpus.clone(), properties: BTreeSet::new() };
            if hosts.insert(rank, host).is_some() {
                return Err(error_at(location("rank"), format_args!("rank {rank} is listed twice")));
            }
        }
    }
    Ok(hosts)
}

fn name_hosts(nodelist: &[String], hosts: &mut Hosts) -> Result<()> {
    let parse = |(index, text): (usize, &String)| {
        text.parse::<Hostlist>().map_err(|cause| error_at(format_args!("execution.nodelist[{index}]"), cause))
    };
    let lists = nodelist.iter().enumerate().map(parse).collect::<Result<Vec<_>>>()?;
    let (names, ranks) = (lists.iter().map(Hostlist::len).sum::<usize>(), hosts.len());
    if names != ranks {
        return Err(error_at("execution.nodelist", format_args!("it has {names} names, but R_lite has {ranks} ranks")));
    }
    hosts.values_mut().zip(lists.iter().flat_map(Hostlist::names)).for_each(|(host, name)| host.name = name);
    Ok(())
}

fn add_properties(properties: &BTreeMap<String, String>, hosts: &mut Hosts, warnings: &mut Vec<String>) -> Result<()> {
    let mut given = 0;
    for (name, ranks) in properties {
        let location = format!("execution.properties.{}", quoted(name));
        let ranks = idset::runs(ranks).map_err(|cause| error_at(&location, cause))?;
        given += id_count(&ranks);
        if name.contains(['!', '&', '\'', '"', '^', '`', '|', '(', ')']) {
            return Err(error_at(location, "a property's name may not have any of ! & ' \" ^ ` | ( )"));
        } else if given > MAX_ITEMS {
            return Err(error_at(location, format_args!("ranks may have up to {MAX_ITEMS} properties in all")));
        }
        let label = property(name, warnings);
        for rank in ranks.into_iter().flat_map(|(first, last)| first..=last) {
            let host =
                hosts.get_mut(&rank).ok_or_else(|| error_at(&location, format_args!("R_lite has no rank {rank}")))?;
            host.properties.extend(label.clone());
        }
    }
    Ok(())
}

/// A leading `+` is dropped. To Flux it means only that the property is left out of a job's R.
pub(super) fn property(name: &str, warnings: &mut Vec<String>) -> Option<Label> {
    let label = name.strip_prefix('+').unwrap_or(name).parse();
    label.map_err(|cause| warnings.push(format!("a property is left out: {cause}"))).ok()
}

pub(super) fn write(hosts: &Hosts, window: Option<Window>) -> Value {
    let (mut shapes, mut properties) = (BTreeMap::<_, Vec<u32>>::new(), BTreeMap::<_, Vec<u32>>::new());
    for (&rank, host) in hosts {
        shapes.entry((&host.cores, &host.gpus)).or_default().push(rank);
        host.properties.iter().for_each(|name| properties.entry(name.as_str()).or_default().push(rank));
    }
    let mut shapes = Vec::from_iter(shapes);
    shapes.sort_by_key(|(_, ranks)| ranks[0]);
    let entry = |((cores, gpus), ranks): ((&BitSet, &BitSet), Vec<u32>)| {
        let mut children = json!({"core": idset::format(cores.iter())});
        if !gpus.is_empty() {
            children["gpu"] = idset::format(gpus.iter()).into();
        }
        json!({"rank": idset::format(ranks), "children": children})
    };
    let [start, end] =
        window.map_or([0.0; 2], |window| [window.start, window.end].map(|time| time.millis() as f64 / 1e3));
    let mut execution = json!({
        "R_lite": Value::from_iter(shapes.into_iter().map(entry)),
        "nodelist": [hostlist::compress(hosts.values().map(|host| host.name.as_str()))],
        "starttime": start,
        "expiration": end,
    });
    for (name, ranks) in properties {
        execution["properties"][name] = idset::format(ranks).into();
    }
    json!({"version": 1, "execution": execution})
}
