//! The hardware that the agent reports. On a real node a thread keeps it current, so that no heartbeat waits for a
//! driver.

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
use crate::os::threads;
use crate::storage::DataFolder;
use crate::{Error, NodeSource, RealNode};

pub struct Hardware {
    /// The node's cores and memory. A real node's GPUs are not in it, because they can change.
    pub spec: NodeSpec,
    pub gate: Gate,
    /// It lacks the agent's identity and the reconciler's faults, which the session adds.
    pub inventory: watch::Receiver<v1::Inventory>,
}

/// Finds the node's hardware, and starts to watch it.
pub async fn watch(
    name: NodeName,
    source: NodeSource,
    address: Option<String>,
    data: &DataFolder,
) -> Result<Hardware, Error> {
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
            Ok(Hardware { spec, gate: Gate::simulated(data.locks()), inventory: unchanging })
        }
        NodeSource::Real(node) => watch_real(name, node, address, data).await,
    }
}

async fn watch_real(
    name: NodeName,
    node: RealNode,
    address: Option<String>,
    data: &DataFolder,
) -> Result<Hardware, Error> {
    let RealNode { reserved_cores, partitions, features, rack, .. } = node;
    let found = discovery::without_gpus(name, None)?;
    let spec = discovery::validated(NodeSpec { reserved_cores, partitions, features, rack, ..found })?;
    if let Some(folder) = &node.lock_directory {
        folder::secure(folder).map_err(Error::file("make the lock_directory", folder))?;
    }
    let wanted = if node.unconfined { &[][..] } else { &Control::ALL };
    let mut isolation = Isolation::detect(wanted, node.cgroup.as_deref(), spec.topology.cores[0].cpus[0]);
    isolation.limit_processes(node.processes_per_core, spec.topology.cores.len());
    let target = ScanTarget { root: node.sysroot.unwrap_or_else(|| "/".into()), node: spec.clone() };
    let driver = NvmlThread::start(node.nvml_library.as_deref())?;
    let gpus = Arc::new(GpuHealth::new(target, driver, node.gpu_rules, data.latches()));
    let locks = node.lock_directory.unwrap_or_else(|| folder::default(data.locks()));
    let gate = Gate::real(locks, gpus.clone(), isolation.clone());

    let (first, first_inventory) = oneshot::channel();
    let (mut monitor, node) = (GpuMonitor::new(gpus, gate.clone()), spec.clone());
    let keep_watching = move || {
        // The name is looked up on this thread, because DNS may block.
        let resolves = || (node.name.as_str(), 0).to_socket_addrs().is_ok().then(|| node.name.to_string());
        let address = address.or_else(resolves).unwrap_or_default();
        let describe = |scan: Arc<_>| v1::Inventory { address: address.clone(), ..describe(&node, &scan, &isolation) };
        let (inventory, receiver) = watch::channel(monitor.poll().map(describe).unwrap_or_default());
        let _ = first.send(receiver);
        while !inventory.is_closed() {
            thread::sleep(monitor::INTERVAL);
            if let Some(scan) = monitor.poll() {
                inventory.send_replace(describe(scan));
            }
        }
    };
    threads::spawn("monitor", keep_watching)?;
    let inventory = first_inventory.await.map_err(Error::system("list the GPUs"))?;
    let unenforced = inventory.borrow().unenforced.join(", ");
    if !unenforced.is_empty() {
        tracing::warn!(
            "the kernel will not confine jobs' {unenforced}; that takes root, and cgroups that can be written"
        );
    }
    Ok(Hardware { spec, gate, inventory })
}

fn describe(node: &NodeSpec, scan: &GpuScan, isolation: &Isolation) -> v1::Inventory {
    let by_uuid = |fault: &GpuFault| Some((fault.uuid.as_ref()?.to_string(), fault.reason.clone()));
    // A job on a GPU whose device files are unknown gets no filter.
    let all_numbered = scan.devices.iter().all(|it| !it.numbers.is_empty() || !scan.readable.contains(it.whole()));
    let enforced = [
        ("devices", isolation.enforces(Control::Devices) && all_numbered),
        ("memory", isolation.enforces(Control::Memory)),
        ("cpus", isolation.enforces(Control::Cpus)),
        // If memory is not limited either, the node is plainly unconfined, and this is not worth listing too.
        ("processes", isolation.enforces(Control::Processes) || !isolation.enforces(Control::Memory)),
    ];
    v1::Inventory {
        hardware: Some((&scan.node_with_gpus(node)).into()),
        driver_fault: scan.driver_fault.clone().unwrap_or_default(),
        gpu_faults: scan.faults.iter().filter_map(by_uuid).collect(),
        unenforced: to_strings(enforced.into_iter().filter(|(_, enforced)| !enforced).map(|(what, _)| what)),
        ..v1::Inventory::default()
    }
}
