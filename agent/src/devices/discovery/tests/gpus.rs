//! Discovery of GPUs, through the stand-in for NVML and a made-up KFD topology.

use std::time::Duration;

use berth_nvml_stand_in::{NvLink, code};

use super::*;

#[test]
fn gpus_have_their_uuid_type_minor_memory_and_near_cores() {
    let (tree, mut gpus) = (FakeSysroot::new(), Gpus::with_gpus(8));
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
    let (tree, mut gpus) = (FakeSysroot::new(), Gpus::with_gpus(8));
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
    let tree = FakeSysroot::new();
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
    let tree = FakeSysroot::new();
    let library = tree.install(&Gpus { hung: true, ..Gpus::with_gpus(2) });
    let driver = NvmlThread::start(Some(library.library())).unwrap();
    let mut short_timeout = driver.clone();
    short_timeout.timeout = Duration::from_millis(20);
    assert_eq!(tree.scan(&short_timeout).driver_fault.unwrap(), "NVML did not answer within 20ms");
    for failure in [None, Some(code::DRIVER_NOT_LOADED), None] {
        library.set(&Gpus { failure, ..Gpus::with_gpus(2) }).unwrap();
        let found = tree.scan(&driver);
        assert_eq!(
            (found.devices.len(), found.driver_fault.is_some()),
            if failure.is_some() { (0, true) } else { (2, false) }
        );
    }
}

#[test]
fn a_gpu_that_drops_out_stays_listed_with_a_fault() {
    let (tree, mut gpus) = (FakeSysroot::new(), Gpus::with_gpus(3));
    let library = tree.install(&gpus);
    let driver = NvmlThread::start(Some(library.library())).unwrap();
    let whole = tree.scan(&driver);
    gpus.gpus[0].failure = Some(code::GPU_IS_LOST);
    gpus.gpus.pop();
    library.set(&gpus).unwrap();
    let damaged = tree.scan(&driver).keeping_missing(&whole);
    assert_eq!(damaged.devices, whole.devices);
    let faulted: Vec<_> = damaged.faults.iter().map(|fault| fault.uuid.as_ref()).collect();
    assert_eq!(faulted, [Some(&whole.devices[0].gpu.uuid), Some(&whole.devices[2].gpu.uuid)]);
    library.set(&Gpus::with_gpus(3)).unwrap();
    assert_eq!(tree.scan(&driver).keeping_missing(&damaged), whole);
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
        assert_eq!(nvidia::short_type(product), short);
    }
}

#[test]
fn a_driver_too_old_to_list_processes_is_a_fault() {
    let tree = FakeSysroot::new();
    let library = tree.install(&Gpus::with_gpus(1));
    for (version, is_too_old) in [("470.256.02", true), ("535.98", true), ("535.104.05", false), ("1000.1", false)] {
        library.set(&Gpus { version: version.into(), ..Gpus::with_gpus(1) }).unwrap();
        assert_eq!(tree.discover(Some(&library)).driver_fault.is_some(), is_too_old, "{version}");
    }
}

#[test]
fn a_gpu_without_memory_of_its_own_shares_the_hosts_and_adds_none() {
    let (tree, mut gpus) = (FakeSysroot::new(), Gpus::with_gpus(3));
    (gpus.gpus[0].memory_mib, gpus.gpus[1].memory_node) = (None, Some(255));
    let found = tree.discover(Some(&tree.install(&gpus)));
    let kinds: Vec<_> = found.devices.iter().map(|device| device.memory).collect();
    assert_eq!((kinds, found.spec.memory_mib), (vec![MemoryKind::Host, MemoryKind::NumaNode, MemoryKind::Own], 2048));
}

#[test]
fn links_to_a_cpu_join_nothing_and_links_to_the_unknown_are_a_switch() {
    let (tree, mut gpus) = (FakeSysroot::new(), Gpus::with_gpus(4));
    for (gpu, kind) in gpus.gpus.iter_mut().zip([1, 1, 255, 255]) {
        (gpu.nvlinks, gpu.pcie_levels) = (vec![NvLink { bus_id: None, kind }; 20], vec![0, 20, 30, 40]);
    }
    let links = tree.discover(Some(&tree.install(&gpus))).spec.links;
    let words = [(0, 1), (0, 2), (1, 3), (2, 3)].map(|(one, other)| links.between(one, other).to_string());
    assert_eq!(words, ["PXB", "PHB", "NODE", "NV20"]);
}

#[test]
fn mig_instances_take_their_parents_place_and_give_it_back() {
    let (tree, mut gpus) = (FakeSysroot::new(), Gpus::with_gpus(2));
    tree.write("proc/devices", "Character devices:\n195 nvidia\n508 nvidia-caps-imex-channels\n509 nvidia-caps");
    tree.write("proc/driver/nvidia-caps/mig-minors", "config 1\ngpu2/gi1/access 282\ngpu2/gi1/ci0/access 283");
    let library = tree.install(&gpus);
    let driver = NvmlThread::start(Some(library.library())).unwrap();
    let whole = tree.scan(&driver);
    let mut look = |profiles: &[&str]| {
        gpus.gpus[0].split(profiles);
        library.set(&gpus).unwrap();
        tree.scan(&driver).keeping_missing(&whole)
    };
    let (split, empty) = (look(&["1g.10gb", "1g.10gb+me"]), look(&[]));
    let listed =
        split.devices.iter().map(|it| (it.gpu.index, it.gpu.kind.as_str(), it.gpu.parent.is_some(), &it.numbers[..]));
    let expected = [
        (0, "h100_1g.10gb", true, &[(195, 2), (509, 282), (509, 283)][..]),
        (1, "h100_1g.10gb_me", true, &[]),
        (2, "h100", false, &[(195, 3)]),
    ];
    assert_eq!((Vec::from_iter(listed), &split.faults), (expected.to_vec(), &vec![]));
    assert_eq!((empty.devices.len(), empty.faults[0].reason.as_str()), (1, "MIG is on, and it has no instance"));
    library.set(&Gpus::with_gpus(2)).unwrap();
    assert_eq!(tree.scan(&driver).keeping_missing(&split), whole);
}

#[test]
fn amd_gpus_without_a_serial_number_still_differ_and_a_missing_driver_is_a_fault() {
    let tree = FakeSysroot::new();
    tree.write("sys/bus/pci/devices/0000:03:00.0/vendor", "0x1002");
    tree.write("sys/bus/pci/devices/0000:03:00.0/class", "0x120000");
    assert!(tree.discover(None).driver_fault.unwrap().contains("0000:03:00.0"));
    tree.add_kfd_node(0, "cpu_cores_count 4", &[]);
    tree.add_kfd_node(1, "cpu_cores_count 4", &[]);
    for (node, bus) in [(9, 3), (10, 4)] {
        let properties = format!(
            "simd_count 8\ngfx_target_version 90010\nlocation_id {}\ndrm_render_minor {}",
            bus << 8,
            120 + node
        );
        tree.add_kfd_node(node, &properties, &[(1, 2, 20)]);
    }
    let found = tree.discover(None);
    let [one, other] = &found.devices[..] else { panic!("{found:?}") };
    assert!(found.driver_fault.is_none() && one.gpu.uuid != other.gpu.uuid);
    assert_eq!(
        (one.gpu.kind.as_str(), one.numa, &one.numbers, &other.numbers),
        ("gfx90a", Some(8), &vec![(226, 129)], &vec![(226, 130)])
    );
    assert!(matches!(&other.vendor, Vendor::Amd { runtime_name, .. } if runtime_name == "1"));
}
