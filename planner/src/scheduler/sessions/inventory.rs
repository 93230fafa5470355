//! What an agent says about itself and its node.

use std::collections::BTreeMap;

use berth_ledger::{GpuUuid, NodeSpec};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Inventory {
    pub machine: String,
    /// Rises each time that the agent starts.
    pub incarnation: u64,
    /// The session that it came by. No two have the same number, whichever controllers hold them. 0 names none.
    pub session: u64,
    /// Identifies its data folder in this boot. Empty if the agent does not say.
    pub instance: String,
    /// The instances that this one came from, by a reboot or a copy.
    pub earlier_instances: Vec<String>,
    pub spec: NodeSpec,
    pub fault: Option<String>,
    pub address: String,
    pub driver_fault: Option<String>,
    pub gpu_faults: BTreeMap<GpuUuid, String>,
    pub unenforced: Vec<String>,
    /// The agent was told to stop, and this is its last heartbeat.
    pub stopping: bool,
}

impl Inventory {
    /// The inventory of a made-up node with no fault.
    pub fn of(spec: NodeSpec) -> Self {
        Self {
            machine: spec.name.to_string(),
            incarnation: 1,
            session: 0,
            instance: String::new(),
            earlier_instances: Vec::new(),
            spec,
            fault: None,
            address: String::new(),
            driver_fault: None,
            gpu_faults: BTreeMap::new(),
            unenforced: Vec::new(),
            stopping: false,
        }
    }
}
