//! From an attempt's record to what its supervisor is told, and what its cgroup allows.

use std::path::{Path, PathBuf};

use berth_ledger::BitSet;

use super::Site;
use crate::Error;
use crate::confinement::{Control, Limits, devices};
use crate::discovery::{Device, Maker};
use crate::health::Gpus;
use crate::keeper::Record;
use crate::processes::Mark;
use crate::store::{NamedGpu, Plan};

pub fn plan(site: &Site, record: &Record) -> Result<(Plan, Limits), Error> {
    let (spec, share) = (&site.spec, record.assignment.share.clone().unwrap_or_default());
    if let Some(core) = share.cores.iter().find(|&&core| core as usize >= spec.topology.cores.len()) {
        return Err(Error::system("give the job its cores")(format!("this node has no core {core}")));
    }
    let pinned: BitSet = share.cores.iter().copied().filter(|_| !spec.simulated).collect();
    let root = site.gate.gpus.as_ref().map_or(Path::new("/"), |gpus| &gpus.place.root);
    let text = |path: &PathBuf| path.display().to_string();
    let by_uuid = |uuid: &String| NamedGpu { uuid: uuid.clone(), name: uuid.clone(), is_amd: false };
    let mut plan = Plan {
        assignment: record.assignment.clone(),
        deadline_ms: record.deadline_ms,
        mark: Mark::mint().0,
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
        ..Plan::default()
    };
    plan.cgroup = site.gate.confinement.cgroup(&plan.holder().cgroup_name());
    let can_filter = site.gate.confinement.enforces(Control::Devices);
    let guards = site.gate.gpus.as_ref().map(|gpus| give_gpus(&mut plan, gpus, can_filter)).unwrap_or_default();
    let limits =
        Limits { cpus: plan.cpus.clone(), memory_mib: share.memory_mib, cores: share.cores.len() as u64, guards };
    Ok((plan, limits))
}

/// Under a filter a runtime sees only the job's GPUs, and counts them from 0. Numbers are used then, because some
/// programs cannot read UUIDs.
fn give_gpus(plan: &mut Plan, gpus: &Gpus, can_filter: bool) -> Vec<devices::Guard> {
    let survey = gpus.survey();
    let is_own = |device: &&Device| plan.gpus.iter().any(|held| held.uuid == device.gpu.uuid.as_str());
    let own: Vec<_> = survey.devices.iter().filter(is_own).collect();
    let is_filtered = can_filter && own.iter().all(|device| !device.numbers.is_empty());
    let is_amd = |device: &Device| device.maker != Maker::Nvidia;
    let has_mig = own.iter().any(|device| !is_amd(device) && device.gpu.parent.is_some());
    let named = |(at, device): (usize, &&Device)| {
        let ordinal = own[..at].iter().filter(|earlier| is_amd(earlier) == is_amd(device)).count().to_string();
        let uuid = device.gpu.uuid.to_string();
        let name = match &device.maker {
            Maker::Nvidia if !is_filtered || has_mig || gpus.rules.name_by_uuid => uuid.clone(),
            Maker::Amd { runtime_name, .. } if !is_filtered => runtime_name.clone(),
            _ => ordinal,
        };
        NamedGpu { uuid, name, is_amd: is_amd(device) }
    };
    plan.gpus = own.iter().enumerate().map(named).collect();
    plan.node_has_amd = survey.devices.iter().any(is_amd);
    let allowed: Vec<_> = own.iter().flat_map(|device| device.numbers.clone()).collect();
    let known: Vec<_> = survey.devices.iter().flat_map(|device| device.numbers.clone()).collect();
    if is_filtered { devices::guards(&allowed, &known, &gpus.place.root) } else { Vec::new() }
}
