//! The gate, against real lock files and the stand-in for NVML.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;

use berth_nvml_stand_in::{Driver as Gpus, Event, StandIn, code};
use tempfile::TempDir;

use super::{ALONE, eventually};
use crate::GpuRules;
use crate::devices::discovery::{self, NvmlThread, ScanTarget};
use crate::devices::gate::Gate;
use crate::devices::locks::LockHolder;
use crate::os::processes::ProcessMark;
use crate::reconciler::LockOwner;

fn gpus(names: &[&str]) -> Vec<String> {
    berth_proto::convert::to_strings(names)
}

fn real_gate(folder: &Path, library: &StandIn, rules: GpuRules) -> Gate {
    let target =
        ScanTarget { root: folder.into(), node: discovery::without_gpus("here".parse().unwrap(), None).unwrap() };
    let driver = NvmlThread::start(Some(library.library())).unwrap();
    let gpus = Arc::new(crate::devices::health::GpuHealth::new(target, driver, rules, folder.join("faults.json")));
    gpus.rescan();
    Gate::real(folder.join("locks"), gpus, Default::default())
}

/// Why the gate is closed to one GPU, once no other test's child shares its lock.
fn refusal(gate: &Gate, gpu: &str) -> Option<String> {
    let refusal = || gate.lock(&[gpu.into()], ALONE).err().and_then(|mut faults| faults.remove(gpu));
    eventually(|| Some(refusal()).filter(|why| why.as_ref().is_none_or(|why| !why.starts_with("another job"))))
}

#[test]
fn a_gpu_has_one_holder_across_agents_and_a_refusal_holds_nothing() {
    let folder = TempDir::new().unwrap();
    let [ours, theirs] = [(); 2].map(|()| Gate::simulated(folder.path().join("locks")));
    let held = theirs.lock(&gpus(&["GPU-b"]), ALONE).unwrap();
    let faults = ours.lock(&gpus(&["GPU-a", "GPU-b"]), ALONE).unwrap_err();
    assert_eq!(faults.keys().collect::<Vec<_>>(), ["GPU-b"]);
    assert!(faults["GPU-b"].starts_with("another job holds its lock"));
    drop(held);
    // Another test's child may share the descriptors between its fork and its exec.
    assert_eq!(eventually(|| ours.lock(&gpus(&["GPU-a", "GPU-b"]), ALONE).ok()).len(), 2);
}

#[test]
fn a_gpu_stays_closed_while_a_process_of_its_last_holder_lives() {
    let folder = TempDir::new().unwrap();
    let (gate, gpu, mark) = (Gate::simulated(folder.path().into()), gpus(&["GPU-a"]), ProcessMark::generate());
    gate.lock(&gpu, ALONE).unwrap()[0].write_holder(LockHolder { mark, owner: ALONE }).unwrap();
    // SAFETY: `apply` makes only system calls.
    let mut survivor = unsafe { Command::new("sleep").arg("60").pre_exec(move || Ok(mark.apply()?)).spawn() }.unwrap();
    let reason =
        eventually(|| gate.lock(&gpu, ALONE).unwrap_err().remove("GPU-a").filter(|why| why.starts_with("process")));
    assert_eq!(reason, format!("process {} of its last holder is still alive", survivor.id()));
    survivor.kill().unwrap();
    eventually(|| gate.lock(&gpu, ALONE).ok());
    survivor.wait().unwrap();
}

#[test]
fn a_lock_is_never_taken_through_a_link_or_outside_its_folder() {
    let folder = TempDir::new().unwrap();
    let target = folder.path().join("precious");
    fs::write(&target, "text").unwrap();
    symlink(&target, folder.path().join("GPU-a.lock")).unwrap();
    fs::hard_link(&target, folder.path().join("GPU-b.lock")).unwrap();
    let faults = Gate::simulated(folder.path().into()).lock(&gpus(&["GPU-a", "GPU-b", "./GPU-c"]), ALONE).unwrap_err();
    assert_eq!(Vec::from_iter(faults.keys()), ["./GPU-c"]);
    let inode = |name| fs::symlink_metadata(folder.path().join(name)).map(|found| (found.is_file(), found.nlink()));
    assert_eq!(["GPU-a.lock", "GPU-b.lock", "precious"].map(|name| inode(name).unwrap()), [(true, 1); 3]);
    assert_eq!(fs::read_to_string(target).unwrap(), "text");
}

#[test]
fn a_lock_that_anybody_could_open_still_counts_while_its_supervisor_lives() {
    let mut node = super::test_node::TestNode::new();
    node.order(Some(&node.job("echo $$ >pid; sleep 600")));
    node.pid("pid");
    fs::set_permissions(node.path("data/locks/GPU-a.lock"), fs::Permissions::from_mode(0o666)).unwrap();
    let faults = node.gate().lock(&gpus(&["GPU-a"]), ALONE).unwrap_err();
    assert!(faults["GPU-a"].starts_with("another job holds its lock"));
}

#[test]
fn any_foreign_process_in_nvml_s_lists_or_any_error_keeps_a_gpu_closed() {
    let folder = TempDir::new().unwrap();
    symlink("/bin/sh", folder.path().join("Xorg")).unwrap();
    let mut display = Command::new(folder.path().join("Xorg")).stdin(std::process::Stdio::piped()).spawn().unwrap();
    eventually(|| fs::read_to_string(format!("/proc/{}/comm", display.id())).ok().filter(|name| name == "Xorg\n"));
    let mut machine = Gpus::with_gpus(5);
    machine.gpus[0].graphics = vec![display.id()];
    machine.gpus[1].compute = vec![std::process::id()];
    machine.gpus[2].graphics = vec![display.id(), u32::MAX];
    machine.gpus[3].mps = vec![std::process::id()];
    machine.gpus[4].query_failure = Some(code::GPU_IS_LOST);
    let library = StandIn::install(folder.path(), &machine).unwrap();
    let gate = real_gate(folder.path(), &library, GpuRules::default());
    let all: Vec<_> = machine.gpus.iter().map(|gpu| gpu.uuid.clone()).collect();

    let faults = gate.lock(&all, ALONE).unwrap_err();
    assert!(faults.keys().eq(&all[1..]), "{faults:?}");
    assert_eq!(faults[&all[2]], "process 4294967295 is using it");
    library.set(&Gpus { failure: Some(code::DRIVER_NOT_LOADED), ..Gpus::with_gpus(5) }).unwrap();
    eventually(|| gate.lock(&all, ALONE).unwrap_err().remove(&all[0]).filter(|why| why.starts_with("NVML")));
    library.set(&Gpus::with_gpus(5)).unwrap();
    assert_eq!(eventually(|| gate.lock(&all, ALONE).ok()).len(), 5);
    display.wait().unwrap();
}

#[test]
fn a_gpu_stays_closed_until_its_memory_is_back_at_rest_unless_the_kernel_manages_that() {
    let (folder, mut machine) = (TempDir::new().unwrap(), Gpus::with_gpus(3));
    machine.gpus.iter_mut().zip([40_000, 1000, 40_000]).for_each(|(gpu, mib)| gpu.used_mib = mib);
    machine.gpus[2].memory_node = Some(9);
    let gate = real_gate(folder.path(), &StandIn::install(folder.path(), &machine).unwrap(), GpuRules::default());
    let refusals: Vec<_> = machine.gpus.iter().map(|gpu| refusal(&gate, &gpu.uuid)).collect();
    assert!(
        refusals[0].as_ref().unwrap().starts_with("at least 32768 MiB") && refusals[1..] == [None, None],
        "{refusals:?}"
    );
}

#[test]
fn an_instance_and_its_parent_shut_each_other_out_and_two_instances_do_not() {
    let (folder, mut machine) = (TempDir::new().unwrap(), Gpus::with_gpus(1));
    machine.gpus[0].split(&["1g.10gb", "1g.10gb"]);
    let gate = real_gate(folder.path(), &StandIn::install(folder.path(), &machine).unwrap(), GpuRules::default());
    let instances: Vec<_> = machine.gpus[0].mig.iter().flatten().flatten().map(|it| [it.uuid.clone()]).collect();
    let (earlier_agent, parent) = (Gate::simulated(folder.path().join("locks")), [machine.gpus[0].uuid.clone()]);
    let whole = earlier_agent.lock(&parent, ALONE).unwrap();
    assert!(gate.lock(&instances[0], ALONE).is_err());
    drop(whole);
    let _both = eventually(|| gate.lock(&instances[0], ALONE).ok().zip(gate.lock(&instances[1], ALONE).ok()));
    assert!(earlier_agent.lock(&parent, ALONE).is_err());
}

#[test]
fn events_and_recovery_fields_close_a_gpu_with_the_reason_and_an_applications_own_xid_does_not() {
    type Damage = fn(&mut berth_nvml_stand_in::Gpu);
    let cases: [(Damage, Option<&str>); 14] = [
        (|gpu| gpu.events = [13, 31, 43, 45, 63, 92, 94, 154].map(Event::Xid).into(), None),
        (|gpu| gpu.events = [13, 48, 45, 119].map(Event::Xid).into(), Some("Xid 48")),
        (|gpu| gpu.events = [119, 79].map(Event::Xid).into(), Some("Xid 79")),
        (|gpu| gpu.events = vec![Event::Xid(149)], Some("NVLink")),
        (|gpu| gpu.events = vec![Event::Xid(109)], Some("this site")),
        (|gpu| gpu.events = vec![Event::Xid(74)], None),
        (|gpu| gpu.events = vec![Event::DoubleBitError], Some("double-bit")),
        (|gpu| gpu.fields = vec![(230, 2)], Some("reboot")),
        (|gpu| gpu.fields = vec![(230, 4)], Some("reset")),
        (|gpu| gpu.fields = vec![(230, 0), (144, 1)], Some("waits for a reset")),
        (|gpu| gpu.fields = vec![(145, 1)], Some("could not be remapped")),
        (|gpu| gpu.uncorrected_errors = 1, Some("uncorrectable")),
        (|gpu| (gpu.uncorrected_errors, gpu.fields) = (1, vec![(230, 0), (144, 0), (145, 0)]), None),
        (|gpu| gpu.pages_to_retire = true, Some("retired")),
    ];
    let (folder, mut machine) = (TempDir::new().unwrap(), Gpus::with_gpus(cases.len() as u32));
    let library = StandIn::install(folder.path(), &machine).unwrap();
    let rules = GpuRules { fatal_xids: vec![109], harmless_xids: vec![74], ..GpuRules::default() };
    let gate = real_gate(folder.path(), &library, rules);
    assert!(machine.gpus.iter().all(|gpu| refusal(&gate, &gpu.uuid).is_none()));
    machine.gpus.iter_mut().zip(cases).for_each(|(gpu, (damage, _))| damage(gpu));
    library.set(&machine).unwrap();
    for (gpu, (_, expected)) in machine.gpus.iter().zip(cases) {
        let found = refusal(&gate, &gpu.uuid);
        assert!(
            expected.map_or(found.is_none(), |words| found.as_ref().is_some_and(|it| it.contains(words))),
            "{found:?}"
        );
    }
}

#[test]
fn a_fatal_xid_outlasts_the_agent_and_ends_with_a_reset_or_a_reboot() {
    let (folder, mut machine) = (TempDir::new().unwrap(), Gpus::with_gpus(2));
    let (library, uuids) =
        (StandIn::install(folder.path(), &machine).unwrap(), [0, 1].map(|at| machine.gpus[at].uuid.clone()));
    let start = || real_gate(folder.path(), &library, GpuRules::default());
    let closed = |gate: &Gate| uuids.each_ref().map(|gpu| refusal(gate, gpu).is_some());
    let gate = start();
    assert_eq!(closed(&gate), [false, false]);
    machine.gpus.iter_mut().for_each(|gpu| gpu.events = vec![Event::Xid(119)]);
    for (recovery, expected) in [(1, [true, true]), (0, [false, true])] {
        machine.gpus[0].fields = vec![(230, recovery)];
        library.set(&machine).unwrap();
        assert_eq!((closed(&gate), closed(&start())), (expected, expected));
    }
    let (path, boot) =
        (folder.path().join("faults.json"), fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap());
    fs::write(&path, fs::read_to_string(&path).unwrap().replace(boot.trim(), "an earlier boot")).unwrap();
    assert_eq!(closed(&start()), [false, false]);
}

#[test]
fn a_reservation_and_one_job_inside_it_share_a_gpu_and_keep_all_others_off() {
    let (folder, mut machine) = (TempDir::new().unwrap(), Gpus::with_gpus(1));
    let (library, gpu) = (StandIn::install(folder.path(), &machine).unwrap(), [machine.gpus[0].uuid.clone()]);
    let gate = real_gate(folder.path(), &library, GpuRules::default());
    let [reservation, job, sibling, outsider, outsiders_job] =
        [(1, 0), (2, 1), (3, 1), (4, 0), (5, 4)].map(|(allocation, within)| LockOwner { allocation, within });
    for (first, second) in [(reservation, job), (job, reservation)] {
        let (mark, held) = (ProcessMark::generate(), eventually(|| gate.lock(&gpu, first).ok()));
        held[0].write_holder(LockHolder { mark, owner: first }).unwrap();
        // SAFETY: `apply` makes only system calls.
        let mut task = unsafe { Command::new("sleep").arg("60").pre_exec(move || Ok(mark.apply()?)).spawn() }.unwrap();
        machine.gpus[0].compute = vec![task.id()];
        library.set(&machine).unwrap();
        assert!([outsider, outsiders_job].iter().all(|&other| gate.lock(&gpu, other).is_err()));
        let _both = eventually(|| gate.lock(&gpu, second).ok());
        assert!(gate.lock(&gpu, sibling).is_err());
        task.kill().and_then(|()| task.wait()).unwrap();
        library.set(&Gpus::with_gpus(1)).unwrap();
    }
}
