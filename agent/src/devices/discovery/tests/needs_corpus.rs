//! Dumps and figures of real machines, which are not part of the project.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::process::Command;

use berth_nvml_stand_in::NvLink;
use serde_json::Value;

use super::*;

fn topologies() -> PathBuf {
    let corpus = std::env::var_os("BERTH_CORPUS").filter(|path| !path.is_empty());
    Path::new(&corpus.expect("this test needs BERTH_CORPUS to name the corpus")).join("topologies")
}

fn read_json(path: &Path) -> Value {
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

fn items(list: &Value) -> &[Value] {
    list.as_array().unwrap()
}

fn number(value: &Value) -> u32 {
    value.as_u64().unwrap() as u32
}

fn unpack(archive: &Path) -> TempDir {
    let unpacked = TempDir::new().unwrap();
    assert!(Command::new("tar").arg("xf").arg(archive).current_dir(&unpacked).status().unwrap().success());
    unpacked
}

fn link(found: &Discovery, one: usize, other: usize) -> String {
    if one == other { "X".into() } else { found.spec.links.between(one as u32, other as u32).to_string() }
}

#[test]
#[ignore = "needs the corpus"]
fn dumps_of_real_machines_agree_with_hwloc() {
    let folder = topologies();
    let expected = read_json(&folder.join("expected.json"));
    let machines = expected["machines"].as_array().unwrap();
    assert!(!machines.is_empty());
    for machine in machines {
        let name = machine["file"].as_str().unwrap();
        let unpacked = unpack(&folder.join(name));
        let Discovery { spec, numa_nodes, .. } =
            discover(Some(&unpacked.path().join(machine["root"].as_str().unwrap())), None).unwrap();
        let kept = items(&machine["numa_nodes"]).iter().map(|node| number(&node["id"]));
        assert_eq!(numa_nodes, kept.collect(), "{name}");
        assert_eq!(machine["usable_pus"], spec.topology.cpu_count(&spec.bookable_cores()), "{name}");
        let cpus = |item: &Value| serde_json::from_value::<Vec<u32>>(item["cpus"].clone()).unwrap();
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

/// The nearest CPUs of one of a node's GPUs. Where they are not given, its NUMA node has just one.
fn near_cpus(gpu: &Value) -> id_sets::Ids {
    gpu["cpus"].as_str().map_or([number(&gpu["numa"])].into(), |list| id_sets::parse_list(list).unwrap())
}

impl FakeSysroot {
    /// The CPUs that the GPUs are near, each a core of its own.
    fn around(gpus: &[Value]) -> Self {
        let tree = Self(TempDir::new().unwrap());
        let mask = |cpus: &id_sets::Ids| {
            let word =
                |at: u32| cpus.iter().filter(|&cpu| cpu / 32 == at).fold(0_u32, |word, cpu| word | 1 << (cpu % 32));
            Vec::from_iter((0..8).rev().map(|at| format!("{:08x}", word(at)))).join(",")
        };
        tree.write("proc/meminfo", "MemTotal: 2097152 kB");
        for (numa, cpus) in BTreeMap::from_iter(gpus.iter().map(|gpu| (number(&gpu["numa"]), near_cpus(gpu)))) {
            tree.write(&format!("sys/devices/system/node/node{numa}/cpumap"), &mask(&cpus));
            for &cpu in &cpus {
                tree.write(&format!("sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings"), &mask(&[cpu].into()));
                tree.write(&format!("sys/devices/system/cpu/cpu{cpu}/topology/core_siblings"), &mask(&cpus));
            }
        }
        tree
    }

    fn add_kfd_dump(&self, archive: &Path, nodes: &str) {
        let (unpacked, topology) = (unpack(archive), self.0.path().join("sys/class/kfd/kfd/topology"));
        fs::create_dir_all(&topology).unwrap();
        fs::rename(unpacked.path().join(nodes), topology.join("nodes")).unwrap();
    }

    /// NVML is told of each link's far end, and never of the matrix.
    fn wire_nvidia(&self, node: &Value) -> StandIn {
        let (described, links) = (items(&node["gpus"]), &node["links"]);
        let mut driver = Gpus::with_gpus(described.len() as u32);
        for (gpu, described) in driver.gpus.iter_mut().zip(described) {
            match described["pci"].as_str() {
                Some(pci) => {
                    gpu.bus_id = format!("0000{}", pci.to_uppercase());
                    self.write(&format!("sys/bus/pci/devices/{pci}/numa_node"), &described["numa"].to_string());
                }
                None => gpu.cpus = near_cpus(described).into_iter().collect(),
            }
        }
        let addresses: Vec<_> = driver.gpus.iter().map(|gpu| gpu.bus_id.clone()).collect();
        let count = |word: &Value| word.as_str().unwrap().strip_prefix("NV").map_or(0, |count| count.parse().unwrap());
        for (gpu, row) in driver.gpus.iter_mut().zip(items(links)) {
            let to_switch = |link| NvLink { bus_id: Some(format!("00000000:F{:X}:00.0", link % 6)), kind: 2 };
            let to_gpu =
                |(word, address): (_, &String)| vec![NvLink { bus_id: Some(address.clone()), kind: 0 }; count(word)];
            gpu.nvlinks = match node["fabric"].as_str() {
                Some("nvswitch") => (0..count(&links[0][1])).map(to_switch).collect(),
                _ => items(row).iter().zip(&addresses).flat_map(to_gpu).collect(),
            };
        }
        self.install(&driver)
    }

    /// There is no dump of this node. Each of its packages has CPUs and a GPU, joined by xGMI.
    fn wire_mi300a(&self) {
        for package in 0..4 {
            self.add_kfd_node(package, "cpu_cores_count 48", &[]);
            let links: Vec<_> = (0..8).map(|to| (to, 11, if to == package { 13 } else { 15 })).collect();
            let own = format!("domain {package}\nunique_id {}\ndrm_render_minor {}", package + 1, 128 + package * 8);
            self.add_kfd_node(4 + package, &format!("simd_count 912\ndevice_id 29856\nlocation_id 512\n{own}"), &links);
        }
    }
}

#[test]
#[ignore = "needs the corpus"]
fn eleven_real_gpu_nodes_give_their_links_and_nearest_cpus() {
    let folder = topologies();
    let all = read_json(&folder.join("gpu-nodes.json"));
    assert_eq!(items(&all["nodes"]).len(), 11);
    for node in items(&all["nodes"]) {
        let (name, gpus) = (node["name"].as_str().unwrap(), items(&node["gpus"]));
        let (tree, mut library) = (FakeSysroot::around(gpus), None);
        match name {
            "4x-mi300a" => tree.wire_mi300a(),
            "8x-mi300x-cpx" => {
                tree.add_kfd_dump(&folder.join("amd/topo-mi300-cpx.tar.bz2"), "topo-mi300-cpx/topology/nodes")
            }
            "8x-mi210-two-hives" => {
                tree.add_kfd_dump(&folder.join("amd/topo-mi210-xgmi-pcie.tar.bz2"), "topo-mi210-xgmi-pcie/nodes")
            }
            _ => library = Some(tree.wire_nvidia(node)),
        }
        let found = tree.discover(library.as_ref());
        // Each bookable device, as the whole GPU that it is part of and its own render minor.
        let minors = |gpu: &Value| {
            gpu["render_minors"].as_array().map_or(vec![None], |all| all.iter().map(|it| Some(number(it))).collect())
        };
        let parts: Vec<_> =
            gpus.iter().enumerate().flat_map(|(at, gpu)| minors(gpu).into_iter().map(move |it| (at, it))).collect();
        assert_eq!(
            (found.devices.len(), &found.driver_fault, &found.gpu_faults),
            (parts.len(), &None, &vec![]),
            "{name}"
        );
        for (slot, (device, &(whole, minor))) in found.devices.iter().zip(&parts).enumerate() {
            let gpu = &gpus[whole];
            let near: BTreeSet<_> = found.spec.topology.cpus(&device.gpu.near_cores).collect();
            assert_eq!((device.numa, near), (Some(number(&gpu["numa"])), near_cpus(gpu)), "{name} {slot}");
            assert!(gpu["pci"].is_null() || gpu["pci"].as_str() == device.pci.as_deref(), "{name} {slot}");
            assert!(minor.is_none_or(|minor| device.numbers == [(226, minor)]), "{name} {slot}");
            if let Some(serial) = gpu["unique_id"].as_str() {
                assert_eq!(device.whole().as_str(), format!("GPU-{:016x}", serial.parse::<u64>().unwrap()));
            }
            assert_eq!(device.memory == MemoryKind::Host, name == "4x-mi300a");
            for (other_slot, &(other, _)) in parts.iter().enumerate().filter(|(_, (other, _))| *other != whole) {
                let expected = node["links"][whole][other].as_str().unwrap().replace("PCIE", "SYS");
                assert_eq!(link(&found, slot, other_slot), expected, "{name} {slot} {other_slot}");
            }
        }
    }
}

#[test]
#[ignore = "needs the corpus"]
fn a_partitioned_mi308_has_32_devices_on_8_gpus() {
    let folder = topologies();
    let tree = FakeSysroot::new();
    tree.add_kfd_dump(&folder.join("amd/topology-parsing-mi308.tar.bz2"), "topology-parsing-mi308/topology/nodes");
    let found = tree.discover(None);
    let wholes: BTreeSet<_> = found.devices.iter().map(Device::whole).collect();
    let kinds: BTreeSet<_> = found.spec.gpus.iter().map(|gpu| (gpu.kind.as_str(), gpu.memory_mib)).collect();
    // In the dump, one partition of each GPU has 16 MiB less than the other three.
    let expected = [49_136, 49_152].map(|mib| ("mi308x_20cu", Some(mib)));
    assert_eq!((found.devices.len(), wholes.len(), kinds), (32, 8, expected.into()));
    assert_eq!(found.spec.gpus.iter().filter(|gpu| gpu.memory_mib == Some(49_136)).count(), 8);
}

/// The stand-in, playing the GPUs and the NVLink bandwidths that hwloc recorded.
fn from_hwloc(xml: &str, link_bandwidth: usize) -> Gpus {
    let attribute =
        |line: &str, name: &str| Some(line.split_once(&format!(" {name}=\""))?.1.split_once('"')?.0.to_owned());
    let (mut gpus, mut ends, mut address) = (Vec::new(), BTreeMap::new(), String::new());
    for line in xml.lines() {
        address = attribute(line, "pci_busid").map_or(address, |found| format!("0000{found}"));
        let key = format!(
            "{}:{}",
            attribute(line, "type").unwrap_or_default(),
            attribute(line, "gp_index").unwrap_or_default()
        );
        match (attribute(line, "subtype").as_deref(), attribute(line, "name").as_deref(), gpus.last_mut()) {
            (_, Some(name), _) if name.starts_with("nvml") => {
                ends.insert(key.clone(), NvLink { bus_id: Some(address.clone()), kind: 0 });
                gpus.push((key, berth_nvml_stand_in::Gpu { bus_id: address.clone(), ..Default::default() }));
            }
            (Some("NVSwitch"), ..) => drop(ends.insert(key, NvLink { bus_id: Some(address.clone()), kind: 2 })),
            (_, Some("GPUModel"), Some((_, gpu))) if gpu.name.is_empty() => {
                gpu.name = attribute(line, "value").unwrap()
            }
            (_, Some("NVIDIAUUID"), Some((_, gpu))) => gpu.uuid = attribute(line, "value").unwrap(),
            _ => {}
        }
    }
    let matrix = xml.split_once("NVLinkBandwidth").unwrap().1.split_once("</distances2hetero>").unwrap().0;
    let words = |tag: &str| -> Vec<_> {
        matrix
            .lines()
            .filter(|line| line.contains(tag))
            .flat_map(|line| line.split(['>', '<']).nth(2).unwrap().split_whitespace())
            .collect()
    };
    let (objects, bandwidths) = (words("<indexes"), words("<u64values"));
    for (key, gpu) in &mut gpus {
        let row =
            bandwidths.chunks(objects.len()).nth(objects.iter().position(|object| object == key).unwrap()).unwrap();
        for (object, bandwidth) in objects.iter().zip(row).filter(|(object, _)| *object != key) {
            let end = ends.get(*object).cloned().unwrap_or(NvLink { bus_id: Some("00000008:00:00.0".into()), kind: 1 });
            gpu.nvlinks.extend(vec![end; bandwidth.parse::<usize>().unwrap() / link_bandwidth]);
        }
    }
    Gpus { gpus: gpus.into_iter().map(|(_, gpu)| gpu).collect(), ..Gpus::with_gpus(0) }
}

#[test]
#[ignore = "needs the corpus"]
fn recorded_nvlink_wiring_gives_a_dgx_2_all_pairs_and_a_power8_two() {
    let folder = topologies();
    let read = |file: &str, link_bandwidth| {
        let tree = FakeSysroot::new();
        tree.discover(Some(&tree.install(&from_hwloc(&fs::read_to_string(folder.join(file)).unwrap(), link_bandwidth))))
    };
    let dgx = read("nvidiaDGX2.xml", 25_000);
    assert_eq!((dgx.spec.gpus.len(), dgx.spec.gpus[15].kind.as_str()), (16, "v100"));
    assert_eq!(Vec::from_iter(dgx.spec.links.iter().map(|(.., link)| link.to_string())), vec!["NV6"; 120]);
    let power8 = read("power8gpudistances.xml", 20_000);
    let links: Vec<_> = power8.spec.links.iter().map(|(one, other, link)| format!("{one}-{other} {link}")).collect();
    assert_eq!((power8.spec.gpus[3].kind.as_str(), links), ("p100", vec!["0-1 NV2".to_owned(), "2-3 NV2".to_owned()]));
}
