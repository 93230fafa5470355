//! Cores, sockets and NUMA nodes from sysfs, counting only the CPUs that this process may use.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::{fs, io};

use berth_ledger::{Core, Topology};

use super::id_sets::{Ids, cpuset_limit, parse_list, parse_mask, read};
use super::memory;
use crate::Error;
use crate::os::files;

pub fn topology(sysroot: Option<&Path>) -> Result<Topology, Error> {
    let root = sysroot.unwrap_or(Path::new("/"));
    let mut cpus = online_cpus(root)?;
    let affinity = sysroot.is_none().then(affinity).flatten();
    for limit in [cpuset_limit(root, "cpus")?, affinity].into_iter().flatten() {
        cpus.retain(|cpu| limit.contains(cpu));
    }
    if cpus.is_empty() {
        return Err(Error::file("read", &cpu_folder(root))(io::Error::other("it lists no usable CPU")));
    }
    let nodes = numa_nodes(root)?;

    // Packages and cores are identified by their sets of CPUs, because core ids repeat, and package ids may be sparse,
    // huge or -1.
    let mut packages = BTreeMap::<Ids, BTreeSet<Ids>>::new();
    for &cpu in &cpus {
        let siblings = |name: &str| -> Result<Ids, Error> {
            let path = cpu_folder(root).join(format!("cpu{cpu}/topology/{name}"));
            let siblings =
                read(&path, parse_mask)?.ok_or_else(|| Error::file("read", &path)(io::ErrorKind::NotFound))?;
            Ok(siblings.intersection(&cpus).copied().chain([cpu]).collect())
        };
        packages.entry(siblings("core_siblings")?).or_default().insert(siblings("thread_siblings")?);
    }
    let core = |socket, threads: Ids| Core {
        socket,
        numa: nodes.iter().find(|(_, cpus)| !cpus.is_disjoint(&threads)).map(|(node, _)| *node),
        cpus: threads.into_iter().collect(),
    };
    let by_socket = (0..).zip(packages.into_values());
    let cores = by_socket.flat_map(|(socket, cores)| cores.into_iter().map(move |threads| core(socket, threads)));
    Ok(Topology { boards: 1, cores: cores.collect() })
}

fn cpu_folder(root: &Path) -> PathBuf {
    root.join("sys/devices/system/cpu")
}

fn online_cpus(root: &Path) -> Result<Ids, Error> {
    let folder = cpu_folder(root);
    let listed = read(&folder.join("online"), parse_list)?;
    let online = |path: PathBuf| {
        let cpu = files::number_in_name(&path, "cpu")?;
        let switched_off = fs::read_to_string(path.join("online")).is_ok_and(|text| text.trim() == "0");
        let is_listed = listed.as_ref().is_none_or(|listed| listed.contains(&cpu));
        (is_listed && !switched_off && path.join("topology").is_dir()).then_some(cpu)
    };
    Ok(files::entries(&folder)?.into_iter().filter_map(online).collect())
}

fn affinity() -> Option<Ids> {
    let status = fs::read_to_string("/proc/self/status").ok()?;
    parse_list(status.lines().find_map(|line| line.strip_prefix("Cpus_allowed_list:"))?.trim())
}

fn numa_nodes(root: &Path) -> Result<BTreeMap<u32, Ids>, Error> {
    let cpus =
        |node| Ok((node, read(&memory::node_folder(root, node).join("cpumap"), parse_mask)?.unwrap_or_default()));
    memory::usable_nodes(root)?.into_iter().map(cpus).collect()
}
