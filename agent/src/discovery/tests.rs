use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use berth_nvml_stand_in::{Driver as Gpus, StandIn, code};
use tempfile::TempDir;

use super::*;
use crate::inventory::keep_missing;

/// Two sockets of two cores of two threads, numbered as on x86.
struct Tree(TempDir);

impl Tree {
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

    fn install(&self, gpus: &Gpus) -> StandIn {
        StandIn::install(&self.0.path().join("lib"), gpus).unwrap()
    }

    fn discover(&self, library: Option<&StandIn>) -> Discovery {
        discover(Some(self.0.path()), library.map(StandIn::library)).unwrap()
    }

    fn survey(&self, driver: &Driver) -> Survey {
        survey(Some(driver), self.0.path(), &self.discover(None).spec.topology)
    }

    fn cores(&self) -> Vec<(u32, Option<u32>, Vec<u32>)> {
        self.discover(None).spec.topology.cores.iter().map(|core| (core.socket, core.numa, core.cpus.clone())).collect()
    }
}

#[test]
fn cores_come_in_socket_order_with_their_threads() {
    let tree = Tree::new();
    let expected =
        [(0, Some(0), vec![0, 4]), (0, Some(0), vec![1, 5]), (1, Some(8), vec![2, 6]), (1, Some(8), vec![3, 7])];
    assert_eq!(tree.cores(), expected);
    let found = tree.discover(None);
    assert_eq!((found.spec.memory_mib, found.spec.gpus.len(), found.driver_fault), (2048, 0, None));
}

#[test]
fn offline_cpus_and_those_outside_the_cpuset_do_not_count() {
    let tree = Tree::new();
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
    let tree = Tree::new();
    let error = |root: &Path| discover(Some(root), None).unwrap_err().to_string();
    assert!(error(&tree.0.path().join("proc")).ends_with("proc/sys/devices/system/cpu: it lists no usable CPU"));
    tree.write("sys/devices/system/cpu/online", "0-4294967295");
    assert!(error(tree.0.path()).ends_with("cpu/online: it is not a set of CPUs or nodes"));
}

#[test]
fn this_machine_has_at_least_the_cpus_that_a_thread_may_use() {
    let spec = without_gpus("here".parse().unwrap(), None).and_then(checked).unwrap();
    assert!(
        spec.topology.cpu_count(&spec.bookable_cores()) as usize >= std::thread::available_parallelism().unwrap().get()
    );
}

#[test]
fn dumps_of_real_machines_agree_with_hwloc() {
    let Some(corpus) = std::env::var_os("BERTH_CORPUS") else { return eprintln!("skipped: BERTH_CORPUS is not set") };
    let folder = Path::new(&corpus).join("topologies");
    let expected: serde_json::Value = serde_json::from_slice(&fs::read(folder.join("expected.json")).unwrap()).unwrap();
    let machines = expected["machines"].as_array().unwrap();
    assert!(!machines.is_empty());
    for machine in machines {
        let (name, unpacked) = (machine["file"].as_str().unwrap(), TempDir::new().unwrap());
        assert!(
            Command::new("tar").arg("xf").arg(folder.join(name)).current_dir(&unpacked).status().unwrap().success()
        );
        let spec = discover(Some(&unpacked.path().join(machine["root"].as_str().unwrap())), None).unwrap().spec;
        let cpus = |item: &serde_json::Value| serde_json::from_value::<Vec<u32>>(item["cpus"].clone()).unwrap();
        let cores = machine["core_list"].as_array().unwrap();
        assert_eq!(spec.topology.cores.len(), cores.len(), "{name}");
        let mut sockets = BTreeSet::new();
        for core in cores {
            let ours = spec.topology.cores.iter().find(|ours| ours.cpus == cpus(core)).expect(name);
            let node = machine["numa_nodes"].as_array().unwrap().iter().find(|node| cpus(node).contains(&ours.cpus[0]));
            assert_eq!(ours.numa.map(u64::from), node.and_then(|node| node["id"].as_u64()), "{name}");
            sockets.insert((core["package"].to_string(), ours.socket));
        }
        assert_eq!(machine["packages"], sockets.len(), "{name}");
        assert_eq!(machine["packages"], spec.topology.sockets(), "{name}");
    }
}

#[test]
fn gpus_have_their_uuid_type_minor_memory_and_near_cores() {
    let (tree, mut gpus) = (Tree::new(), Gpus::with_gpus(8));
    tree.add_pci_device("0000:3b:00.0", "0x030200");
    tree.add_pci_device("1000f:01:00.0", "0x030200");
    gpus.gpus[1].bus_id = "0001000F:01:00.0".into();
    (gpus.gpus[7].minor, gpus.gpus[7].memory_mib) = (None, None);
    let found = tree.discover(Some(&tree.install(&gpus)));
    assert_eq!(
        (found.driver_version.as_deref(), found.driver_fault, found.gpu_faults),
        (Some("570.124.06"), None, vec![])
    );
    let listed = &found.spec.gpus;
    assert_eq!(listed.iter().filter_map(|gpu| gpu.minor).collect::<Vec<_>>(), [2, 3, 0, 1, 6, 7, 4]);
    assert_eq!((listed[2].uuid.as_str(), listed[2].kind.as_str()), (gpus.gpus[2].uuid.as_str(), "h100"));
    assert_eq!((listed[0].memory_mib, listed[7].memory_mib), (Some(81_559), None));
    let near: Vec<Vec<_>> = listed[..3].iter().map(|gpu| gpu.near_cores.iter().collect()).collect();
    assert_eq!(near, [vec![2, 3], vec![2, 3], vec![]]);
}

#[test]
fn one_failing_gpu_leaves_the_others_in_service() {
    let (tree, mut gpus) = (Tree::new(), Gpus::with_gpus(8));
    gpus.gpus[1].failure = Some(code::NO_PERMISSION);
    gpus.gpus[5].query_failure = Some(code::GPU_IS_LOST);
    let found = tree.discover(Some(&tree.install(&gpus)));
    assert_eq!(found.spec.gpus.iter().map(|gpu| gpu.index).collect::<Vec<_>>(), [0, 2, 3, 4, 5, 6, 7]);
    let faults: Vec<_> = found.gpu_faults.iter().map(|fault| (fault.index, fault.uuid.is_some())).collect();
    assert_eq!((faults, found.driver_fault), (vec![(1, false), (5, true)], None));
    assert_eq!(found.gpu_faults[1].reason, nvml_wrapper::error::NvmlError::GpuLost.to_string());
}

#[test]
fn a_broken_driver_is_a_fault_and_never_zero_gpus() {
    let tree = Tree::new();
    let mut unreachable = Gpus::with_gpus(1);
    unreachable.gpus[0].failure = Some(code::GPU_IS_LOST);
    let failing = |code| Gpus { failure: Some(code), ..Gpus::with_gpus(1) };
    let library = tree.install(&unreachable);
    for gpus in [unreachable, failing(code::DRIVER_NOT_LOADED), failing(code::VERSION_MISMATCH)] {
        library.set(&gpus).unwrap();
        assert!(tree.discover(Some(&library)).driver_fault.is_some(), "{gpus:?}");
    }
    let missing = discover(Some(tree.0.path()), Some(&tree.0.path().join("absent.so"))).unwrap();
    assert!(missing.driver_fault.unwrap().contains("absent.so"));

    library.set(&Gpus::with_gpus(0)).unwrap();
    tree.add_pci_device("0000:05:00.0", "0x068000");
    assert_eq!(tree.discover(Some(&library)).driver_fault, None);
    tree.add_pci_device("0000:3b:00.0", "0x030200");
    for library in [Some(&library), None] {
        assert!(tree.discover(library).driver_fault.unwrap().contains("0000:3b:00.0"));
    }
}

#[test]
fn a_hung_or_broken_driver_returns_once_it_is_mended() {
    let tree = Tree::new();
    let library = tree.install(&Gpus { hung: true, ..Gpus::with_gpus(2) });
    let driver = Driver::start(Some(library.library())).unwrap();
    let mut hasty = driver.clone();
    hasty.deadline = Duration::from_millis(20);
    assert_eq!(tree.survey(&hasty).driver_fault.unwrap(), "NVML did not answer within 20ms");
    for failure in [None, Some(code::DRIVER_NOT_LOADED), None] {
        library.set(&Gpus { failure, ..Gpus::with_gpus(2) }).unwrap();
        let found = tree.survey(&driver);
        assert_eq!(
            (found.gpus.len(), found.driver_fault.is_some()),
            if failure.is_some() { (0, true) } else { (2, false) }
        );
    }
}

#[test]
fn a_gpu_that_drops_out_stays_listed_with_a_fault() {
    let (tree, mut gpus) = (Tree::new(), Gpus::with_gpus(3));
    let library = tree.install(&gpus);
    let driver = Driver::start(Some(library.library())).unwrap();
    let whole = tree.survey(&driver);
    gpus.gpus[0].failure = Some(code::GPU_IS_LOST);
    gpus.gpus.pop();
    library.set(&gpus).unwrap();
    let damaged = keep_missing(&whole, tree.survey(&driver));
    assert_eq!(damaged.gpus, whole.gpus);
    let faulted: Vec<_> = damaged.faults.iter().map(|fault| fault.uuid.as_ref()).collect();
    assert_eq!(faulted, [Some(&whole.gpus[0].uuid), Some(&whole.gpus[2].uuid)]);
    library.set(&Gpus::with_gpus(3)).unwrap();
    assert_eq!(keep_missing(&damaged, tree.survey(&driver)), whole);
}

#[test]
fn product_names_give_short_types() {
    let cases = [
        ("NVIDIA H100 80GB HBM3", "h100"),
        ("NVIDIA A100-SXM4-80GB", "a100"),
        ("Tesla V100-PCIE-32GB", "v100"),
        ("NVIDIA GeForce RTX 4090", "rtx4090"),
        ("NVIDIA GeForce RTX 4070 Ti SUPER", "rtx4070tisuper"),
        ("NVIDIA RTX 6000 Ada Generation", "rtx6000ada"),
        ("NVIDIA RTX A6000", "rtxa6000"),
        ("NVIDIA L40S", "l40s"),
        ("NVIDIA GB10", "gb10"),
        ("NVIDIA TITAN V", "titanv"),
        ("NVIDIA", "gpu"),
    ];
    for (product, short) in cases {
        assert_eq!(gpus::short_type(product), short);
    }
}
