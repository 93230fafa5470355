//! What an agent tells Prometheus. docs/monitoring.md lists it.

use std::collections::BTreeMap;

use berth_client::Credentials;
use berth_daemon::metrics::{Labels, Scrape};
use berth_proto::v1;
use tokio::sync::watch;

use crate::reconciler::NodeStatus;

/// The latest of what the agent sends in its heartbeats, so a scrape touches neither the driver nor the disk.
#[derive(Clone)]
pub struct Sources {
    pub credentials: Credentials,
    pub connected: watch::Receiver<bool>,
    pub inventory: watch::Receiver<v1::Inventory>,
    pub status: watch::Receiver<NodeStatus>,
    pub gpu_loads: watch::Receiver<Vec<v1::GpuLoad>>,
}

impl Sources {
    pub fn scrape(&self) -> Scrape {
        let (inventory, status) = (self.inventory.borrow().clone(), self.status.borrow().clone());
        let loads = self.gpu_loads.borrow().clone();
        let v1::Hardware { name, gpus, .. } = inventory.hardware.unwrap_or_default();
        let node = || vec![("node", name.clone())];
        let labels = |gpu: &v1::Gpu| -> Labels {
            [node(), vec![("gpu", gpu.index.to_string()), ("uuid", gpu.uuid.clone()), ("type", gpu.r#type.clone())]]
                .concat()
        };
        let attempts = || status.report.attempts.iter().filter(|attempt| !attempt.released);
        let mut holders = BTreeMap::new();
        for attempt in attempts() {
            let held = attempt.share.iter().flat_map(|share| &share.gpus);
            holders.extend(held.map(|gpu| (&gpu.uuid, attempt.id.map_or(0, |id| id.allocation))));
        }

        let mut scrape = Scrape::new(&self.credentials);
        let mut of_node = |name, help, value| scrape.gauges(name, help, [(node(), value)]);
        of_node("agent_connected", "1 while it has a session with a controller", (*self.connected.borrow()).into());
        of_node("agent_attempts", "Allocations that hold devices here", attempts().count() as u64);
        of_node("agent_fault", "1 while the node takes no new work", status.fault.is_some().into());
        of_node("agent_driver_fault", "1 while its GPUs cannot be listed", (!inventory.driver_fault.is_empty()).into());

        let mut of_gpus = |name, help, value: &dyn Fn(&v1::Gpu) -> Option<u64>| {
            scrape.gauges(name, help, gpus.iter().filter_map(|gpu| Some((labels(gpu), value(gpu)?))));
        };
        let load = |gpu: &v1::Gpu| loads.iter().find(|load| load.uuid == gpu.uuid);
        let is_out = |uuid| inventory.gpu_faults.contains_key(uuid) || status.quarantined.contains_key(uuid);
        let faulty = Vec::from_iter(gpus.iter().map(|gpu| &gpu.uuid).filter(|uuid| is_out(*uuid)));
        of_gpus("gpu_fault", "1 while the agent keeps work off it", &|gpu| Some(faulty.contains(&&gpu.uuid).into()));
        of_gpus("gpu_allocation", "The id of its holder, or 0", &|gpu| Some(*holders.get(&gpu.uuid).unwrap_or(&0)));
        of_gpus("gpu_busy_percent", "How busy it is", &|gpu| Some(load(gpu)?.busy_percent?.into()));
        of_gpus("gpu_memory_used_bytes", "Its memory in use", &|gpu| Some(load(gpu)?.memory_used_mib? << 20));
        of_gpus("gpu_power_watts", "The power that it draws", &|gpu| Some(load(gpu)?.power_w?.into()));
        scrape
    }
}
