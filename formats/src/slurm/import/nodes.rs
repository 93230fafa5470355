//! `NodeName` lines and `gres.conf`, as `[[nodes]]` tables.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::rc::Rc;

use berth_ledger::{GpuType, Label, NodeName, NodeSpec};

use super::error::{ImportError, LineError};
use super::lines::{Line, lines_about};
use super::skipped::SkippedSettings;
use crate::hostlist::{self, Hostlist, MAX_NAMES};
use crate::idset::{self, IdsetError};
use crate::text::InvalidValue;

/// The keys of a `NodeName` line that the fleet file has a place for.
const CARRIED: &str = "nodename cpus procs boards sockets socketsperboard corespersocket threadspercore realmemory \
    memspeclimit corespeccount cpuspeclist feature features gres";
const ONLY_GPUS: &str = "Berth books no generic resource but gpu";

pub(super) struct Node {
    pub name: NodeName,
    pub features: Rc<Vec<Label>>,
    /// The text of its `[[nodes]]` table, without the names.
    table: Rc<str>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Gpus {
    kind: Option<GpuType>,
    count: u32,
    cores: Option<String>,
}

pub(super) fn read(slurm: &[Line], gres: &[Line], skipped: &mut SkippedSettings) -> Result<Vec<Node>, ImportError> {
    for line in slurm.iter().filter(|line| line.leading_value("NodeName").is_some()) {
        skipped.add_all_except(line, CARRIED);
    }
    let GresConf { common, by_node } = read_gres_conf(gres, skipped)?;
    let (mut nodes, mut seen) = (Vec::new(), BTreeSet::new());
    for line in lines_about(slurm, "NodeName") {
        let names = line.read("NodeName", str::parse::<Hostlist>)?.unwrap_or_default();
        if nodes.len() + names.len() > MAX_NAMES {
            return Err(line.error(LineError::TooManyNodes));
        }
        let features = Rc::new(features(&line, skipped));
        let (keys, declared) = (table_keys(&line, &features, skipped)?, declared_gpus(&line, skipped)?);
        let mut tables = BTreeMap::<&[Gpus], Rc<str>>::new();
        for name in names.names() {
            if !seen.insert(name.clone()) {
                return Err(line.error(LineError::DuplicateNode(name)));
            }
            let found = by_node.get(&name).unwrap_or(&common).as_slice();
            if !tables.contains_key(found) {
                let table = keys.clone() + &gpu_list(&line, &declared, found, skipped);
                let alone = crate::fleet::parse(&format!("[[nodes]]\nnames = \"{name}\"\n{table}"));
                alone.map_err(|cause| line.error(LineError::InvalidNodes(cause)))?;
                tables.insert(found, table.into());
            }
            nodes.push(Node { name, features: features.clone(), table: tables[found].clone() });
        }
    }
    if nodes.is_empty() { Err(ImportError::NoNodes) } else { Ok(nodes) }
}

/// Neighbours that are alike share a table.
pub(super) fn tables(nodes: &[Node]) -> String {
    let table = |alike: &[Node]| {
        let names = hostlist::compress(alike.iter().map(|node| node.name.as_str()));
        format!("\n[[nodes]]\nnames = \"{names}\"\n{}", alike[0].table)
    };
    nodes.chunk_by(|one, other| one.table == other.table).map(table).collect()
}

fn features(line: &Line, skipped: &mut SkippedSettings) -> Vec<Label> {
    let names = line.get("Features").or(line.get("Feature")).unwrap_or_default().split(',');
    let mut features = Vec::new();
    for name in names.filter(|name| !name.is_empty()) {
        match name.parse() {
            Ok(feature) => features.push(feature),
            Err(_) => skipped.add(line, format!("Features={name}"), "a feature's name is one plain word"),
        }
    }
    features
}

/// The keys of a `[[nodes]]` table, apart from its names and its GPUs.
fn table_keys(line: &Line, features: &[Label], skipped: &mut SkippedSettings) -> Result<String, ImportError> {
    let size = |key| Ok::<_, ImportError>(line.count(key)?.map(|count| u64::from(count).clamp(1, 1 << 16)));
    let (boards, cores, threads) =
        (size("Boards")?.unwrap_or(1), size("CoresPerSocket")?.unwrap_or(1), size("ThreadsPerCore")?.unwrap_or(1));
    let cpus = size("CPUs")?.or(size("Procs")?);
    let sockets = size("SocketsPerBoard")?.map(|each| each * boards).or(size("Sockets")?);
    let sockets = sockets.unwrap_or_else(|| (cpus.unwrap_or(1) / (cores * threads)).max(boards));
    // Slurm believes the count of CPUs where no cores are given.
    let cores = match (cpus, line.get("CoresPerSocket")) {
        (Some(cpus), None) => (cpus / (sockets * threads)).max(1),
        _ => cores,
    };
    let all_cores = (sockets * cores).min(NodeSpec::MAX_CORES.into());
    if let Some(cpus) = cpus.filter(|&cpus| cpus != sockets * cores * threads) {
        skipped.add(
            line,
            format!("CPUs={cpus}"),
            "a CPU is a hardware thread, so sockets, cores and threads give the count",
        );
    }
    let memory = line.count("RealMemory")?.unwrap_or(1).saturating_sub(line.count("MemSpecLimit")?.unwrap_or(0));
    if line.get("RealMemory").is_none() {
        skipped.add(line, "RealMemory".into(), "it is not given, so the node has 1 MiB; set memory_mib");
    }
    // Slurm reserves the last core of the last socket, then that of the socket before it, and so on.
    let nth_reserved = |n: u64| {
        let (socket, core) = (sockets - 1 - n % sockets, cores - 1 - n / sockets);
        (socket * cores + core) as u32
    };
    let counted = (0..u64::from(line.count("CoreSpecCount")?.unwrap_or(0)).min(all_cores)).map(nth_reserved);
    let listed = line.read("CpuSpecList", indices)?.unwrap_or_default();
    let reserved = idset::format(counted.chain(listed.into_iter().map(|cpu| cpu / threads as u32)));

    let mut table = format!(
        "sockets = {sockets}\ncores_per_socket = {cores}\nthreads_per_core = {threads}\nmemory_mib = {memory}\n"
    );
    if boards > 1 {
        _ = writeln!(table, "boards = {boards}");
    }
    if !reserved.is_empty() {
        _ = writeln!(table, "reserved_cores = \"{reserved}\"");
    }
    if !features.is_empty() {
        _ = writeln!(table, "features = {:?}", Vec::from_iter(features.iter().map(Label::as_str)));
    }
    Ok(table)
}

/// `0-3,8`, in any order.
fn indices(text: &str) -> Result<Vec<u32>, IdsetError> {
    let mut all = BTreeSet::new();
    for run in text.trim_matches(['[', ']']).split(',') {
        let run = idset::runs(run)?;
        all.extend(run.into_iter().flat_map(|(first, last)| first..=last.min(first + NodeSpec::MAX_CORES)));
    }
    Ok(all.into_iter().collect())
}

/// `Gres=gpu:h100:4,...`
fn declared_gpus(line: &Line, skipped: &mut SkippedSettings) -> Result<Vec<Gpus>, ImportError> {
    let mut all = Vec::new();
    for item in line.get("Gres").unwrap_or_default().split(',').filter(|item| !item.is_empty()) {
        let invalid = || line.value_error("Gres", InvalidValue::new(item, "of the form gpu[:TYPE][:COUNT]"));
        let without_sockets = item.split('(').next().unwrap_or(item);
        let parts = Vec::from_iter(without_sockets.split(':').filter(|part| *part != "no_consume"));
        let (kind, count) = match *parts {
            [name, ..] if !name.eq_ignore_ascii_case("gpu") => {
                skipped.add(line, format!("Gres={item}"), ONLY_GPUS);
                continue;
            }
            [_] => (None, "1"),
            [_, count] if count.parse::<u32>().is_ok() => (None, count),
            [_, kind] => (Some(kind), "1"),
            [_, kind, count] => (Some(kind), count),
            _ => return Err(invalid()),
        };
        let kind = kind.map(str::parse::<GpuType>).transpose().map_err(|_| invalid())?;
        let count = count.parse::<u32>().map_err(|_| invalid())?;
        all.extend((count > 0).then_some(Gpus { kind, count, cores: None }));
    }
    Ok(all)
}

/// What `gres.conf` says.
struct GresConf {
    /// The GPUs of every node that `by_node` lacks.
    common: Vec<Gpus>,
    by_node: BTreeMap<NodeName, Vec<Gpus>>,
}

fn read_gres_conf(gres: &[Line], skipped: &mut SkippedSettings) -> Result<GresConf, ImportError> {
    let (mut common, mut by_node, mut listed) = (Vec::new(), BTreeMap::<NodeName, Vec<Gpus>>::new(), 0);
    for line in gres {
        if let Some(name) = line.get("Name").filter(|name| !name.eq_ignore_ascii_case("gpu")) {
            skipped.add(line, format!("Name={name}"), ONLY_GPUS);
            continue;
        }
        // Agents always detect their GPUs.
        skipped.add_all_except(line, "nodename name type file count cores cpus autodetect");
        // Only the number of files matters, so a path such as /dev/nvidia[0-3] is counted as a hostlist.
        let files =
            line.read("File", |files| files.replace('/', "x").parse::<Hostlist>().map(|list| list.len() as u32))?;
        let Some(count) = line.count("Count")?.or(files).filter(|_| line.get("Name").is_some()) else { continue };
        let cores = line.read("Cores", indices)?.or(line.read("CPUs", indices)?).map(idset::format);
        let gpus = Gpus { kind: line.read("Type", str::parse::<GpuType>)?, count, cores };
        let Some(names) = line.read("NodeName", str::parse::<Hostlist>)? else {
            common.push(gpus);
            continue;
        };
        listed += names.len();
        if listed > 16 * MAX_NAMES {
            return Err(line.error(LineError::TooManyGresNodes));
        }
        names.names().for_each(|name| by_node.entry(name).or_default().push(gpus.clone()));
    }
    Ok(GresConf { common, by_node })
}

/// `slurm.conf` says how many there are. `gres.conf` adds their cores and types, if it has as many.
fn gpu_list(line: &Line, declared: &[Gpus], found: &[Gpus], skipped: &mut SkippedSettings) -> String {
    let total = |all: &[Gpus]| all.iter().map(|gpus| u64::from(gpus.count)).sum::<u64>();
    if declared.is_empty() {
        return String::new();
    } else if !found.is_empty() && total(found) != total(declared) {
        skipped.add(line, "its lines in gres.conf".into(), "they count other GPUs than its Gres does");
    }
    let only_kind = if let [only] = declared { only.kind.as_ref() } else { None };
    let entry = |gpus: &Gpus| {
        let kind = gpus.kind.as_ref().or(only_kind).map_or("gpu", GpuType::as_str);
        let cores = gpus.cores.as_ref().map(|cores| format!(", cores = \"{cores}\"")).unwrap_or_default();
        format!("{{ type = \"{kind}\", count = {}{cores} }}", gpus.count)
    };
    let chosen = if total(found) == total(declared) { found } else { declared };
    format!("gpus = [{}]\n", Vec::from_iter(chosen.iter().map(entry)).join(", "))
}
