use std::fs;
use std::os::unix::fs::symlink;
use std::os::unix::process::CommandExt;
use std::process::Command;

use berth_nvml_stand_in::{Driver as Gpus, StandIn, code};
use tempfile::TempDir;

use super::eventually;
use crate::discovery::Driver;
use crate::gate::Gate;
use crate::processes::Mark;

fn gpus(names: &[&str]) -> Vec<String> {
    berth_proto::convert::texts(names)
}

#[test]
fn a_gpu_has_one_holder_across_agents_and_a_refusal_holds_nothing() {
    let folder = TempDir::new().unwrap();
    let [ours, theirs] = [(); 2].map(|()| Gate::simulated(folder.path().join("locks")));
    let held = theirs.claim(&gpus(&["GPU-b"])).unwrap();
    let faults = ours.claim(&gpus(&["GPU-a", "GPU-b"])).unwrap_err();
    assert_eq!(faults.keys().collect::<Vec<_>>(), ["GPU-b"]);
    assert!(faults["GPU-b"].starts_with("another job holds its lock"));
    drop(held);
    // Another test's child may share the descriptors between its fork and its exec.
    assert_eq!(eventually(|| ours.claim(&gpus(&["GPU-a", "GPU-b"])).ok()).len(), 2);
}

#[test]
fn a_gpu_stays_closed_while_a_process_of_its_last_holder_lives() {
    let folder = TempDir::new().unwrap();
    let (gate, gpu, mark) = (Gate::simulated(folder.path().into()), gpus(&["GPU-a"]), Mark::mint());
    gate.claim(&gpu).unwrap()[0].sign(mark).unwrap();
    // SAFETY: `wear` makes only system calls.
    let mut survivor = unsafe { Command::new("sleep").arg("60").pre_exec(move || Ok(mark.wear()?)).spawn() }.unwrap();
    let reason = eventually(|| gate.claim(&gpu).unwrap_err().remove("GPU-a").filter(|why| why.starts_with("process")));
    assert_eq!(reason, format!("process {} of its last holder is still alive", survivor.id()));
    survivor.kill().unwrap();
    eventually(|| gate.claim(&gpu).ok());
    survivor.wait().unwrap();
}

#[test]
fn a_lock_is_never_taken_through_a_link_or_outside_its_folder() {
    let folder = TempDir::new().unwrap();
    let target = folder.path().join("precious");
    fs::write(&target, "text").unwrap();
    symlink(&target, folder.path().join("GPU-a.lock")).unwrap();
    fs::hard_link(&target, folder.path().join("GPU-b.lock")).unwrap();
    let faults = Gate::simulated(folder.path().into()).claim(&gpus(&["GPU-a", "GPU-b", "./GPU-c"])).unwrap_err();
    assert_eq!(faults.len(), 3);
}

#[test]
fn any_stranger_in_nvml_s_lists_or_any_error_keeps_a_gpu_closed() {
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
    let gate = Gate::real(folder.path().join("locks"), Driver::start(Some(library.library())).unwrap());
    let all: Vec<_> = machine.gpus.iter().map(|gpu| gpu.uuid.clone()).collect();

    let faults = gate.claim(&all).unwrap_err();
    assert!(faults.keys().eq(&all[1..]), "{faults:?}");
    assert_eq!(faults[&all[2]], "process 4294967295 is using it");
    library.set(&Gpus { failure: Some(code::DRIVER_NOT_LOADED), ..Gpus::with_gpus(5) }).unwrap();
    eventually(|| gate.claim(&all).unwrap_err().remove(&all[0]).filter(|why| why.starts_with("NVML")));
    library.set(&Gpus::with_gpus(5)).unwrap();
    assert_eq!(eventually(|| gate.claim(&all).ok()).len(), 5);
    display.wait().unwrap();
}
