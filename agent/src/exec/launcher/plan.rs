//! Works out what an attempt's supervisor is told, and what its cgroup allows.

use std::path::{Path, PathBuf};

use berth_ledger::BitSet;

use super::config::NodeConfig;
use crate::Error;
use crate::devices::discovery::{Device, Vendor};
use crate::devices::health::GpuHealth;
use crate::isolation::{CgroupLimits, Control, device_filter};
use crate::os::processes::ProcessMark;
use crate::reconciler::AttemptRecord;
use crate::storage::{LaunchPlan, NamedGpu};

pub fn plan_launch(config: &NodeConfig, record: &AttemptRecord) -> Result<(LaunchPlan, CgroupLimits), Error> {
    let (spec, share) = (&config.spec, record.assignment.share.clone().unwrap_or_default());
    if let Some(core) = share.cores.iter().find(|&&core| core as usize >= spec.topology.cores.len()) {
        return Err(Error::NoSuchCore(*core));
    }
    // A simulated node's cores are not this machine's, so its tasks are not pinned.
    let pinned: BitSet = if spec.simulated { BitSet::default() } else { share.cores.iter().copied().collect() };
    let core_of_cpu = pinned.iter().flat_map(|core| spec.topology.cores[core as usize].cpus.iter().map(move |_| core));
    let root = config.gate.gpus.as_ref().map_or(Path::new("/"), |gpus| &gpus.target.root);
    let path_text = |path: &PathBuf| path.display().to_string();
    let by_uuid = |uuid: &String| NamedGpu { uuid: uuid.clone(), name: uuid.clone(), is_amd: false };
    let mut plan = LaunchPlan {
        assignment: record.assignment.clone(),
        deadline_ms: record.deadline_ms,
        mark: ProcessMark::generate().0,
        cpus: spec.topology.cpus(&pinned).collect(),
        core_of_cpu: core_of_cpu.collect(),
        allowed_users: config.allowed_users.clone(),
        gpus: share.gpus.iter().map(|gpu| by_uuid(&gpu.uuid)).collect(),
        limits_folder: path_text(&root.join("etc/security")),
        prolog: config.scripts.prolog.as_ref().map(path_text),
        epilog: config.scripts.epilog.as_ref().map(path_text),
        script_limit_ms: config.scripts.limit.as_millis() as u64,
        socket: config.socket.clone(),
        ..LaunchPlan::default()
    };
    plan.cgroup = config.gate.isolation.cgroup(&plan.holder().cgroup_name());
    let can_filter = config.gate.isolation.enforces(Control::Devices);
    let device_rules =
        config.gate.gpus.as_ref().map(|gpus| assign_gpus(&mut plan, gpus, can_filter)).unwrap_or_default();
    let limits = CgroupLimits {
        cpus: plan.cpus.clone(),
        memory_mib: share.memory_mib,
        cores: share.cores.len() as u64,
        device_rules,
    };
    Ok((plan, limits))
}

/// Puts the names of the job's GPUs in its plan, and returns the rules of its device filter. Under a filter, a runtime
/// sees only the job's GPUs and counts them from 0. They are then named by number, because some programs cannot read
/// UUIDs.
fn assign_gpus(plan: &mut LaunchPlan, gpus: &GpuHealth, can_filter: bool) -> Vec<device_filter::DeviceRule> {
    let scan = gpus.last_scan();
    let is_own = |device: &&Device| plan.gpus.iter().any(|held| held.uuid == device.gpu.uuid.as_str());
    let own: Vec<_> = scan.devices.iter().filter(is_own).collect();
    let is_filtered = can_filter && own.iter().all(|device| !device.numbers.is_empty());
    let is_amd = |device: &Device| device.vendor != Vendor::Nvidia;
    let has_mig = own.iter().any(|device| !is_amd(device) && device.gpu.parent.is_some());
    let named = |(position, device): (usize, &&Device)| {
        let ordinal = own[..position].iter().filter(|earlier| is_amd(earlier) == is_amd(device)).count().to_string();
        let uuid = device.gpu.uuid.to_string();
        let name = match &device.vendor {
            Vendor::Nvidia if !is_filtered || has_mig || gpus.rules.name_by_uuid => uuid.clone(),
            Vendor::Amd { runtime_name, .. } if !is_filtered => runtime_name.clone(),
            _ => ordinal,
        };
        NamedGpu { uuid, name, is_amd: is_amd(device) }
    };
    plan.gpus = own.iter().enumerate().map(named).collect();
    plan.node_has_amd = scan.devices.iter().any(is_amd);
    let allowed: Vec<_> = own.iter().flat_map(|device| device.numbers.clone()).collect();
    let known: Vec<_> = scan.devices.iter().flat_map(|device| device.numbers.clone()).collect();
    if is_filtered { device_filter::device_rules(&allowed, &known, &gpus.target.root) } else { Vec::new() }
}
