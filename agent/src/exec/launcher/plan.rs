//! From an attempt's record to what its supervisor is told, and what its cgroup allows.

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

pub fn plan(site: &NodeConfig, record: &AttemptRecord) -> Result<(LaunchPlan, CgroupLimits), Error> {
    let (spec, share) = (&site.spec, record.assignment.share.clone().unwrap_or_default());
    if let Some(core) = share.cores.iter().find(|&&core| core as usize >= spec.topology.cores.len()) {
        return Err(Error::NoSuchCore(*core));
    }
    let pinned: BitSet = share.cores.iter().copied().filter(|_| !spec.simulated).collect();
    let root = site.gate.gpus.as_ref().map_or(Path::new("/"), |gpus| &gpus.target.root);
    let text = |path: &PathBuf| path.display().to_string();
    let by_uuid = |uuid: &String| NamedGpu { uuid: uuid.clone(), name: uuid.clone(), is_amd: false };
    let mut plan = LaunchPlan {
        assignment: record.assignment.clone(),
        deadline_ms: record.deadline_ms,
        mark: ProcessMark::generate().0,
        cpus: spec.topology.cpus(&pinned).collect(),
        core_of_cpu: pinned
            .iter()
            .flat_map(|core| spec.topology.cores[core as usize].cpus.iter().map(move |_| core))
            .collect(),
        allowed_users: site.allowed_users.clone(),
        gpus: share.gpus.iter().map(|gpu| by_uuid(&gpu.uuid)).collect(),
        limits_folder: text(&root.join("etc/security")),
        prolog: site.scripts.prolog.as_ref().map(text),
        epilog: site.scripts.epilog.as_ref().map(text),
        script_limit_ms: site.scripts.limit.as_millis() as u64,
        socket: site.socket.clone(),
        ..LaunchPlan::default()
    };
    plan.cgroup = site.gate.isolation.cgroup(&plan.holder().cgroup_name());
    let can_filter = site.gate.isolation.enforces(Control::Devices);
    let guards = site.gate.gpus.as_ref().map(|gpus| assign_gpus(&mut plan, gpus, can_filter)).unwrap_or_default();
    let limits = CgroupLimits {
        cpus: plan.cpus.clone(),
        memory_mib: share.memory_mib,
        cores: share.cores.len() as u64,
        device_rules: guards,
    };
    Ok((plan, limits))
}

/// Under a filter a runtime sees only the job's GPUs, and counts them from 0. Numbers are used then, because some
/// programs cannot read UUIDs.
fn assign_gpus(plan: &mut LaunchPlan, gpus: &GpuHealth, can_filter: bool) -> Vec<device_filter::DeviceRule> {
    let survey = gpus.last_scan();
    let is_own = |device: &&Device| plan.gpus.iter().any(|held| held.uuid == device.gpu.uuid.as_str());
    let own: Vec<_> = survey.devices.iter().filter(is_own).collect();
    let is_filtered = can_filter && own.iter().all(|device| !device.numbers.is_empty());
    let is_amd = |device: &Device| device.vendor != Vendor::Nvidia;
    let has_mig = own.iter().any(|device| !is_amd(device) && device.gpu.parent.is_some());
    let named = |(at, device): (usize, &&Device)| {
        let ordinal = own[..at].iter().filter(|earlier| is_amd(earlier) == is_amd(device)).count().to_string();
        let uuid = device.gpu.uuid.to_string();
        let name = match &device.vendor {
            Vendor::Nvidia if !is_filtered || has_mig || gpus.rules.name_by_uuid => uuid.clone(),
            Vendor::Amd { runtime_name, .. } if !is_filtered => runtime_name.clone(),
            _ => ordinal,
        };
        NamedGpu { uuid, name, is_amd: is_amd(device) }
    };
    plan.gpus = own.iter().enumerate().map(named).collect();
    plan.node_has_amd = survey.devices.iter().any(is_amd);
    let allowed: Vec<_> = own.iter().flat_map(|device| device.numbers.clone()).collect();
    let known: Vec<_> = survey.devices.iter().flat_map(|device| device.numbers.clone()).collect();
    if is_filtered { device_filter::device_rules(&allowed, &known, &gpus.target.root) } else { Vec::new() }
}
