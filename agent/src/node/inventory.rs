//! What the node has, kept current away from the heartbeats.

use std::net::ToSocketAddrs;
use std::sync::Arc;
use std::thread;

use berth_ledger::{NodeName, NodeSpec};
use berth_proto::convert::to_strings;
use berth_proto::v1;
use tokio::sync::{oneshot, watch};

use crate::devices::discovery::{self, GpuFault, GpuScan, NvmlThread, ScanTarget};
use crate::devices::gate::Gate;
use crate::devices::health::GpuHealth;
use crate::devices::locks::folder;
use crate::devices::monitor::{self, GpuMonitor};
use crate::isolation::{Control, Isolation};
use crate::storage::DataFolder;
use crate::{Error, NodeSource, RealNode};

type Watched = (NodeSpec, Gate, watch::Receiver<v1::Inventory>);

/// Gives the node's cores, its gate, and its inventory without the agent's identity or the keeper's findings.
pub async fn watch(
    name: NodeName,
    source: NodeSource,
    address: Option<String>,
    store: &DataFolder,
) -> Result<Watched, Error> {
    match source {
        NodeSource::Simulated(spec) if spec.name != name => {
            Err(Error::WrongNode { certified: name, simulated: spec.name })
        }
        NodeSource::Simulated(spec) => {
            let spec = discovery::validated(NodeSpec { simulated: true, ..spec })?;
            let (_, unchanging) = watch::channel(v1::Inventory {
                hardware: Some((&spec).into()),
                address: address.unwrap_or_default(),
                unenforced: to_strings(["devices", "memory", "cpus"]),
                ..Default::default()
            });
            Ok((spec, Gate::simulated(store.locks()), unchanging))
        }
        NodeSource::Real(node) => watch_real(name, node, address, store).await,
    }
}

async fn watch_real(
    name: NodeName,
    node: RealNode,
    address: Option<String>,
    store: &DataFolder,
) -> Result<Watched, Error> {
    let RealNode { reserved_cores, partitions, features, rack, .. } = node;
    let found = discovery::without_gpus(name, None)?;
    let spec = discovery::validated(NodeSpec { reserved_cores, partitions, features, rack, ..found })?;
    if let Some(folder) = &node.lock_directory {
        folder::secure(folder).map_err(Error::at("make the lock_directory", folder))?;
    }
    let wanted = if node.unconfined { &[][..] } else { &Control::ALL };
    let mut confinement = Isolation::detect(wanted, node.cgroup.as_deref(), spec.topology.cores[0].cpus[0]);
    confinement.limit_processes(node.processes_per_core, spec.topology.cores.len());
    let place = ScanTarget { root: node.sysroot.unwrap_or_else(|| "/".into()), node: spec.clone() };
    let driver = NvmlThread::start(node.nvml_library.as_deref())?;
    let gpus = Arc::new(GpuHealth::new(place, driver, node.gpu_rules, store.latches()));
    let locks = node.lock_directory.unwrap_or_else(|| folder::default(store.locks()));
    let gate = Gate::real(locks, gpus.clone(), confinement.clone());

    let (first, surveyed) = oneshot::channel();
    let (mut monitor, node) = (GpuMonitor::new(gpus, gate.clone()), spec.clone());
    let keep_watching = move || {
        let resolves = || (node.name.as_str(), 0).to_socket_addrs().is_ok().then(|| node.name.to_string());
        let address = address.or_else(resolves).unwrap_or_default();
        let describe =
            |survey: Arc<_>| v1::Inventory { address: address.clone(), ..describe(&node, &survey, &confinement) };
        let (inventory, receiver) = watch::channel(monitor.poll().map(describe).unwrap_or_default());
        let _ = first.send(receiver);
        while !inventory.is_closed() {
            thread::sleep(monitor::INTERVAL);
            if let Some(survey) = monitor.poll() {
                inventory.send_replace(describe(survey));
            }
        }
    };
    thread::Builder::new().name("monitor".into()).spawn(keep_watching).map_err(Error::system("start a thread"))?;
    let inventory = surveyed.await.map_err(Error::system("list the GPUs"))?;
    let unenforced = inventory.borrow().unenforced.join(", ");
    if !unenforced.is_empty() {
        tracing::warn!(
            "the kernel will not confine jobs' {unenforced}; that takes root, and cgroups that can be written"
        );
    }
    Ok((spec, gate, inventory))
}

fn describe(node: &NodeSpec, survey: &GpuScan, confinement: &Isolation) -> v1::Inventory {
    let by_uuid = |fault: &GpuFault| Some((fault.uuid.as_ref()?.to_string(), fault.reason.clone()));
    // A job on a GPU whose device files are unknown gets no filter.
    let all_numbered = survey.devices.iter().all(|it| !it.numbers.is_empty() || !survey.readable.contains(it.whole()));
    let enforced = [
        ("devices", confinement.enforces(Control::Devices) && all_numbered),
        ("memory", confinement.enforces(Control::Memory)),
        ("cpus", confinement.enforces(Control::Cpus)),
        // A node that cannot limit memory either is plainly unconfined already.
        ("processes", confinement.enforces(Control::Processes) || !confinement.enforces(Control::Memory)),
    ];
    v1::Inventory {
        hardware: Some((&survey.node_with_gpus(node)).into()),
        driver_fault: survey.driver_fault.clone().unwrap_or_default(),
        gpu_faults: survey.faults.iter().filter_map(by_uuid).collect(),
        unenforced: to_strings(enforced.into_iter().filter(|(_, enforced)| !enforced).map(|(what, _)| what)),
        ..v1::Inventory::default()
    }
}
