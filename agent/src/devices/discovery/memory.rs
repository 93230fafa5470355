//! NUMA nodes, and the memory in those that jobs may use.

use std::path::{Path, PathBuf};
use std::{fs, io};

use sysinfo::{MemoryRefreshKind, RefreshKind, System};

use super::id_sets::{self, Ids};
use crate::Error;
use crate::os::files;

const NODES: &str = "sys/devices/system/node";

pub fn node_folder(root: &Path, node: u32) -> PathBuf {
    root.join(NODES).join(format!("node{node}"))
}

pub fn numa_ids(root: &Path) -> Result<Ids, Error> {
    Ok(files::entries(&root.join(NODES))?.iter().filter_map(|path| files::number_in_name(path, "node")).collect())
}

/// The NUMA nodes whose memory jobs may use. It leaves out those outside this process's cpuset, and those that are a
/// GPU's memory.
pub fn usable_nodes(root: &Path) -> Result<Ids, Error> {
    let of_gpu = |gpu: &PathBuf| {
        let status = fs::read_to_string(gpu.join("numa_status")).ok()?;
        files::number_after_key(&status, "Node:")?.try_into().ok()
    };
    let of_gpus: Ids = files::entries(&root.join("proc/driver/nvidia/gpus"))?.iter().filter_map(of_gpu).collect();
    let allowed = id_sets::cpuset_limit(root, "mems")?;
    let mut nodes = numa_ids(root)?;
    nodes.retain(|node| !of_gpus.contains(node) && allowed.as_ref().is_none_or(|allowed| allowed.contains(node)));
    Ok(nodes)
}

pub fn of_this_machine() -> Result<System, Error> {
    let ram = RefreshKind::nothing().with_memory(MemoryRefreshKind::nothing().with_ram());
    System::new_with_specifics(ram).map_err(Error::system("read this machine's memory"))
}

pub fn usable_mib(sysroot: Option<&Path>) -> Result<u64, Error> {
    let root = sysroot.unwrap_or(Path::new("/"));
    let total_kib = |path: PathBuf| -> Option<u64> {
        fs::read_to_string(path).ok()?.split_once("MemTotal:")?.1.split_whitespace().next()?.parse().ok()
    };
    let (all, usable) = (numa_ids(root)?, usable_nodes(root)?);
    let sizes = usable.iter().filter_map(|&node| total_kib(node_folder(root, node).join("meminfo")));
    let by_node = sizes.reduce(u64::saturating_add);
    let whole = match sysroot {
        Some(root) => total_kib(root.join("proc/meminfo")),
        None => Some(of_this_machine()?.total_memory() >> 10),
    };
    // A copy of `/sys` without `/proc` still has the total of each NUMA node.
    let kib = if usable == all { whole.or(by_node) } else { by_node.or(whole) };
    let missing =
        || Error::file("read", &root.join("proc/meminfo"))(io::Error::other("it is missing, or has no MemTotal"));
    Ok(kib.ok_or_else(missing)? >> 10)
}
