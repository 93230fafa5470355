//! Discovery of cores and memory, from trees that stand in for `/sys` and `/proc`.

mod gpus;
mod needs_corpus;

use std::fs;
use std::path::Path;

use berth_nvml_stand_in::{Driver as Gpus, StandIn};
use tempfile::TempDir;

use super::*;

/// Two sockets of two cores of two threads, numbered as on x86.
struct FakeSysroot(TempDir);

impl FakeSysroot {
    fn new() -> Self {
        let tree = Self(TempDir::new().unwrap());
        tree.write("proc/meminfo", "MemTotal:       2097152 kB");
        for cpu in 0..8 {
            let folder = format!("sys/devices/system/cpu/cpu{cpu}/topology");
            tree.write(&format!("{folder}/thread_siblings"), &format!("00000000,{:08x}", 0x11 << (cpu % 4)));
            tree.write(&format!("{folder}/core_siblings"), if cpu % 4 < 2 { "33" } else { "cc" });
        }
        tree.write("sys/devices/system/node/node0/cpumap", "33");
        tree.write("sys/devices/system/node/node8/cpumap", "cc");
        tree
    }

    fn write(&self, path: &str, line: &str) {
        let path = self.0.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, format!("{line}\n")).unwrap();
    }

    fn add_pci_device(&self, address: &str, class: &str) {
        for (file, line) in [("vendor", "0x10de"), ("class", class), ("local_cpulist", "2-3,6-7")] {
            self.write(&format!("sys/bus/pci/devices/{address}/{file}"), line);
        }
    }

    /// Each link is the node that it leads to, its type and its weight.
    fn add_kfd_node(&self, node: u32, properties: &str, links: &[(u32, u32, u32)]) {
        let folder = format!("sys/class/kfd/kfd/topology/nodes/{node}");
        self.write(&format!("{folder}/properties"), properties);
        for (number, (to, kind, weight)) in links.iter().enumerate() {
            self.write(
                &format!("{folder}/io_links/{number}/properties"),
                &format!("type {kind}\nnode_to {to}\nweight {weight}"),
            );
        }
    }

    fn install(&self, gpus: &Gpus) -> StandIn {
        StandIn::install(&self.0.path().join("lib"), gpus).unwrap()
    }

    fn discover(&self, library: Option<&StandIn>) -> Discovery {
        discover(Some(self.0.path()), library.map(StandIn::library)).unwrap()
    }

    fn scan(&self, driver: &NvmlThread) -> GpuScan {
        GpuScan::run(Some(driver), &ScanTarget { root: self.0.path().into(), node: self.discover(None).spec })
    }

    fn cores(&self) -> Vec<(u32, Option<u32>, Vec<u32>)> {
        self.discover(None).spec.topology.cores.iter().map(|core| (core.socket, core.numa, core.cpus.clone())).collect()
    }
}

#[test]
fn cores_come_in_socket_order_with_their_threads() {
    let tree = FakeSysroot::new();
    let expected =
        [(0, Some(0), vec![0, 4]), (0, Some(0), vec![1, 5]), (1, Some(8), vec![2, 6]), (1, Some(8), vec![3, 7])];
    assert_eq!(tree.cores(), expected);
    let found = tree.discover(None);
    assert_eq!((found.spec.memory_mib, found.spec.gpus.len(), found.driver_fault), (2048, 0, None));
}

#[test]
fn offline_cpus_and_those_outside_the_cpuset_do_not_count() {
    let tree = FakeSysroot::new();
    tree.write("sys/devices/system/cpu/online", "0-6");
    tree.write("sys/devices/system/cpu/cpu2/online", "0");
    tree.write("proc/self/cgroup", "0::/slice");
    tree.write("proc/mounts", "none /groups cgroup2 rw 0 0");
    tree.write("groups/slice/cpuset.cpus.effective", "2-3,6-7");
    tree.write("groups/slice/cpuset.mems.effective", "0");
    assert_eq!(tree.cores(), [(0, None, vec![3]), (0, None, vec![6])]);
}

#[test]
fn a_damaged_or_empty_tree_is_an_error_that_names_the_place() {
    let tree = FakeSysroot::new();
    let error = |root: &Path| discover(Some(root), None).unwrap_err().to_string();
    assert!(error(&tree.0.path().join("proc")).ends_with("proc/sys/devices/system/cpu: it lists no usable CPU"));
    tree.write("sys/devices/system/cpu/online", "0-4294967295");
    assert!(error(tree.0.path()).ends_with("cpu/online: it is not a set of CPUs or nodes"));
}

#[test]
fn this_machine_has_at_least_the_cpus_that_a_thread_may_use() {
    let spec = without_gpus("here".parse().unwrap(), None).and_then(validated).unwrap();
    assert!(
        spec.topology.cpu_count(&spec.bookable_cores()) as usize >= std::thread::available_parallelism().unwrap().get()
    );
}

#[test]
fn memory_outside_the_cpuset_or_on_a_gpu_is_not_the_nodes() {
    let tree = FakeSysroot::new();
    for (node, kib) in [(0, 524_288), (8, 524_288), (255, 1_048_576)] {
        tree.write(&format!("sys/devices/system/node/node{node}/meminfo"), &format!("Node {node} MemTotal: {kib} kB"));
    }
    let found = || Some(tree.discover(None)).map(|it| (it.spec.memory_mib, Vec::from_iter(it.numa_nodes))).unwrap();
    assert_eq!(found(), (2048, vec![0, 8, 255]));
    tree.write("proc/driver/nvidia/gpus/0004:05:00.0/numa_status", "Node:      255\nStatus:    online");
    assert_eq!(found(), (1024, vec![0, 8]));
    tree.write("proc/self/cpuset", "/");
    tree.write("proc/mounts", "none /sets cpuset rw 0 0");
    tree.write("sets/mems", "8,255");
    assert_eq!(found(), (512, vec![8]));
}
