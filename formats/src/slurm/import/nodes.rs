//! `NodeName` lines and `gres.conf`, as `[[nodes]]` tables.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::rc::Rc;

use berth_ledger::{GpuType, Label, NodeName, NodeSpec};

use super::{Line, SkippedSettings, with_defaults};
use crate::hostlist::{self, Hostlist, MAX_NAMES};
use crate::idset;
use crate::text::quoted;

const CARRIED: &str = "nodename cpus procs boards sockets socketsperboard corespersocket threadspercore realmemory \
    memspeclimit corespeccount cpuspeclist feature features gres";
const ONLY_GPUS: &str = "Berth books no generic resource but gpu";

pub(super) struct Node {
    pub name: NodeName,
    pub features: Rc<Vec<Label>>,
    /// Its table, without the names.
    table: Rc<str>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Gpus {
    kind: Option<GpuType>,
    count: u32,
    cores: Option<String>,
}

pub(super) fn read(slurm: &[Line], gres: &[Line], notes: &mut SkippedSettings) -> Result<Vec<Node>, String> {
    for line in slurm.iter().filter(|line| line.leading_value("NodeName").is_some()) {
        notes.add_all_except(line, CARRIED);
    }
    let (common, own) = devices(gres, notes)?;
    let (mut nodes, mut seen) = (Vec::new(), BTreeSet::new());
    for line in with_defaults(slurm, "NodeName") {
        let names = line.read("NodeName", str::parse::<Hostlist>)?.unwrap_or_default();
        if nodes.len() + names.len() > MAX_NAMES {
            return Err(format!("{}: there are more than {MAX_NAMES} nodes", line.location));
        }
        let features = Rc::new(features(&line, notes));
        let (shape, declared) = (shape(&line, &features, notes)?, declared(&line, notes)?);
        let mut tables = BTreeMap::<&[Gpus], Rc<str>>::new();
        for name in names.names() {
            if !seen.insert(name.clone()) {
                return Err(format!("{}: node {name} is described twice", line.location));
            }
            let found = own.get(&name).unwrap_or(&common).as_slice();
            if !tables.contains_key(found) {
                let table = shape.clone() + &gpu_list(&line, &declared, found, notes);
                let alone = crate::fleet::parse(&format!("[[nodes]]\nnames = \"{name}\"\n{table}"));
                alone.map_err(|cause| format!("{}: as a fleet file's table, {cause}", line.location))?;
                tables.insert(found, table.into());
            }
            nodes.push(Node { name, features: features.clone(), table: tables[found].clone() });
        }
    }
    if nodes.is_empty() { Err("it has no NodeName line".into()) } else { Ok(nodes) }
}

/// Neighbours that are alike share a table.
pub(super) fn tables(nodes: &[Node]) -> String {
    let table = |alike: &[Node]| {
        let names = hostlist::compress(alike.iter().map(|node| node.name.as_str()));
        format!("\n[[nodes]]\nnames = \"{names}\"\n{}", alike[0].table)
    };
    nodes.chunk_by(|one, other| one.table == other.table).map(table).collect()
}

fn features(line: &Line, notes: &mut SkippedSettings) -> Vec<Label> {
    let names = line.get("Features").or(line.get("Feature")).unwrap_or_default().split(',');
    let mut features = Vec::new();
    for name in names.filter(|name| !name.is_empty()) {
        match name.parse() {
            Ok(feature) => features.push(feature),
            Err(_) => notes.add(line, format!("Features={name}"), "a feature's name is one plain word"),
        }
    }
    features
}

fn shape(line: &Line, features: &[Label], notes: &mut SkippedSettings) -> Result<String, String> {
    let size = |key| Ok::<_, String>(line.count(key)?.map(|count| u64::from(count).clamp(1, 1 << 16)));
    let (boards, cores, threads) =
        (size("Boards")?.unwrap_or(1), size("CoresPerSocket")?.unwrap_or(1), size("ThreadsPerCore")?.unwrap_or(1));
    let cpus = size("CPUs")?.or(size("Procs")?);
    let sockets = size("SocketsPerBoard")?.map(|each| each * boards).or(size("Sockets")?);
    let sockets = sockets.unwrap_or_else(|| (cpus.unwrap_or(1) / (cores * threads)).max(boards));
    // Slurm believes the count of CPUs where no cores are given.
    let cores =
        cpus.filter(|_| line.get("CoresPerSocket").is_none()).map_or(cores, |cpus| (cpus / (sockets * threads)).max(1));
    let all_cores = (sockets * cores).min(NodeSpec::MAX_CORES.into());
    if let Some(cpus) = cpus.filter(|&cpus| cpus != sockets * cores * threads) {
        notes.add(
            line,
            format!("CPUs={cpus}"),
            "a CPU is a hardware thread, so sockets, cores and threads give the count",
        );
    }
    let memory = line.count("RealMemory")?.unwrap_or(1).saturating_sub(line.count("MemSpecLimit")?.unwrap_or(0));
    if line.get("RealMemory").is_none() {
        notes.add(line, "RealMemory".into(), "it is not given, so the node has 1 MiB; set memory_mib");
    }
    // Slurm keeps the last core of the last socket, then that of the one before, and so on.
    let kept = (0..u64::from(line.count("CoreSpecCount")?.unwrap_or(0)).min(all_cores))
        .map(|at| ((sockets - 1 - at % sockets) * cores + cores - 1 - at / sockets) as u32);
    let listed = line.read("CpuSpecList", indices)?.unwrap_or_default();
    let reserved = idset::format(kept.chain(listed.into_iter().map(|cpu| cpu / threads as u32)));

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
fn indices(text: &str) -> Result<Vec<u32>, String> {
    let mut all = BTreeSet::new();
    for run in text.trim_matches(['[', ']']).split(',') {
        let run = idset::runs(run).map_err(|cause| cause.to_string())?;
        all.extend(run.into_iter().flat_map(|(first, last)| first..=last.min(first + NodeSpec::MAX_CORES)));
    }
    Ok(all.into_iter().collect())
}

/// `Gres=gpu:h100:4,...`
fn declared(line: &Line, notes: &mut SkippedSettings) -> Result<Vec<Gpus>, String> {
    let mut all = Vec::new();
    for item in line.get("Gres").unwrap_or_default().split(',').filter(|item| !item.is_empty()) {
        let bad = || format!("{}: Gres: {} is not of the form gpu[:TYPE][:COUNT]", line.location, quoted(item));
        let parts =
            Vec::from_iter(item.split('(').next().unwrap_or(item).split(':').filter(|part| *part != "no_consume"));
        let (kind, count) = match *parts {
            [name, ..] if !name.eq_ignore_ascii_case("gpu") => {
                notes.add(line, format!("Gres={item}"), ONLY_GPUS);
                continue;
            }
            [_] => (None, "1"),
            [_, count] if count.parse::<u32>().is_ok() => (None, count),
            [_, kind] => (Some(kind), "1"),
            [_, kind, count] => (Some(kind), count),
            _ => return Err(bad()),
        };
        let (kind, count) =
            (kind.map(str::parse::<GpuType>).transpose().map_err(|_| bad())?, count.parse::<u32>().map_err(|_| bad())?);
        all.extend((count > 0).then_some(Gpus { kind, count, cores: None }));
    }
    Ok(all)
}

type Devices = (Vec<Gpus>, BTreeMap<NodeName, Vec<Gpus>>);

/// The GPUs of any node, and those of the nodes that `gres.conf` names.
fn devices(gres: &[Line], notes: &mut SkippedSettings) -> Result<Devices, String> {
    let (mut common, mut own, mut listed) = (Vec::new(), BTreeMap::<NodeName, Vec<Gpus>>::new(), 0);
    for line in gres {
        if let Some(name) = line.get("Name").filter(|name| !name.eq_ignore_ascii_case("gpu")) {
            notes.add(line, format!("Name={name}"), ONLY_GPUS);
            continue;
        }
        // Agents always detect their GPUs.
        notes.add_all_except(line, "nodename name type file count cores cpus autodetect");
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
            return Err(format!("{}: the file names too many nodes", line.location));
        }
        names.names().for_each(|name| own.entry(name).or_default().push(gpus.clone()));
    }
    Ok((common, own))
}

/// `slurm.conf` says how many there are. `gres.conf` adds their cores and types, if it has as many.
fn gpu_list(line: &Line, declared: &[Gpus], found: &[Gpus], notes: &mut SkippedSettings) -> String {
    let total = |all: &[Gpus]| all.iter().map(|gpus| u64::from(gpus.count)).sum::<u64>();
    if declared.is_empty() {
        return String::new();
    } else if !found.is_empty() && total(found) != total(declared) {
        notes.add(line, "its lines in gres.conf".into(), "they count other GPUs than its Gres does");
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
