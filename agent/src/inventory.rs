//! What the node has and what is wrong with it, kept current away from the heartbeats.

use std::path::Path;
use std::thread;
use std::time::Duration;

use berth_ledger::{NodeName, NodeSpec};
use berth_proto::{convert::texts, v1};
use tokio::sync::{oneshot, watch};

use crate::discovery::{self, Driver, GpuFault, Survey};
use crate::gate::Gate;
use crate::store::Store;
use crate::{Error, NodeSource, RealNode};

const SURVEY_INTERVAL: Duration = Duration::from_secs(3);
const HOST_LOCKS: &str = "/run/lock/berth";

/// Gives the node's cores, its gate, and its inventory without the agent's identity or the gate's faults.
pub async fn watch(
    name: NodeName,
    source: NodeSource,
    store: &Store,
) -> Result<(NodeSpec, Gate, watch::Receiver<v1::Inventory>), Error> {
    match source {
        NodeSource::Simulated(spec) if spec.name != name => {
            Err(Error::WrongNode { certified: name, simulated: spec.name })
        }
        NodeSource::Simulated(spec) => {
            let spec = discovery::checked(NodeSpec { simulated: true, ..spec })?;
            let (_, unchanging) =
                watch::channel(describe(&spec, &Survey { gpus: spec.gpus.clone(), ..Survey::default() }));
            Ok((spec, Gate::simulated(store.locks()), unchanging))
        }
        NodeSource::Real(RealNode { nvml_library, lock_directory, reserved_cores, partitions, features, rack }) => {
            let found = discovery::without_gpus(name, None)?;
            let spec = discovery::checked(NodeSpec { reserved_cores, partitions, features, rack, ..found })?;
            let driver = Driver::start(nvml_library.as_deref())?;
            let gate = Gate::real(lock_directory.unwrap_or_else(|| HOST_LOCKS.into()), driver.clone());
            let (first, surveyed) = oneshot::channel();
            let surveyor = thread::Builder::new().name("survey".into());
            let node = spec.clone();
            surveyor.spawn(move || keep_surveying(&node, &driver, first)).map_err(Error::system("start a thread"))?;
            Ok((spec, gate, surveyed.await.map_err(Error::system("list the GPUs"))?))
        }
    }
}

fn keep_surveying(spec: &NodeSpec, driver: &Driver, first: oneshot::Sender<watch::Receiver<v1::Inventory>>) {
    let look = |before: &Survey| {
        let survey = keep_missing(before, discovery::survey(Some(driver), Path::new("/"), &spec.topology));
        log_changes(before, &survey);
        survey
    };
    let mut survey = look(&Survey::default());
    let (inventory, receiver) = watch::channel(describe(spec, &survey));
    let _ = first.send(receiver);
    while !inventory.is_closed() {
        thread::sleep(SURVEY_INTERVAL);
        survey = look(&survey);
        let latest = describe(spec, &survey);
        inventory.send_if_modified(|known| std::mem::replace(known, latest.clone()) != latest);
    }
}

/// A GPU that has dropped out stays listed with a fault, so that people see where it went.
pub fn keep_missing(before: &Survey, mut now: Survey) -> Survey {
    for gpu in &before.gpus {
        if now.gpus.iter().any(|listed| listed.uuid == gpu.uuid) {
            continue;
        }
        let uuid = Some(gpu.uuid.clone());
        match now.faults.iter_mut().find(|fault| fault.index == gpu.index && fault.uuid.is_none()) {
            Some(fault) => fault.uuid = uuid,
            None if now.driver_fault.is_some() => {}
            None => now.faults.push(GpuFault { index: gpu.index, uuid, reason: "NVML no longer lists it".into() }),
        }
        now.gpus.push(gpu.clone());
    }
    now.gpus.sort_by_key(|gpu| gpu.index);
    now
}

fn log_changes(before: &Survey, now: &Survey) {
    if now.driver_fault != before.driver_fault {
        match &now.driver_fault {
            Some(fault) => tracing::warn!("the GPUs cannot be listed: {fault}"),
            None => tracing::info!("the GPU driver answers again"),
        }
    }
    for GpuFault { index, reason, .. } in now.faults.iter().filter(|fault| !before.faults.contains(fault)) {
        tracing::warn!("GPU {index} takes no work: {reason}");
    }
}

fn describe(spec: &NodeSpec, survey: &Survey) -> v1::Inventory {
    let by_uuid = |fault: &GpuFault| Some((fault.uuid.as_ref()?.to_string(), fault.reason.clone()));
    v1::Inventory {
        hardware: Some((&NodeSpec { gpus: survey.gpus.clone(), ..spec.clone() }).into()),
        driver_fault: survey.driver_fault.clone().unwrap_or_default(),
        gpu_faults: survey.faults.iter().filter_map(by_uuid).collect(),
        unenforced: texts(["devices", "memory"].into_iter().chain(spec.simulated.then_some("cpus"))),
        ..v1::Inventory::default()
    }
}
