//! Tells an agent of the GPUs that an operator has resumed.
//!
//! A resume stays in the ledger, and is sent once in each session, until the agent's inventory shows that it has
//! heard. It must not stay longer, or it would excuse the GPU's next failure.

use std::collections::BTreeMap;

use berth_ledger::{GpuUuid, NodeCondition, NodeName, Time};
use tonic::Status;

use crate::group::controller::Controller;
use crate::leader::Leadership;

/// The heartbeat after a reply may have crossed it.
const HEARTBEATS_TO_CONFIRM: u64 = 2;

/// What one session has sent.
#[derive(Default)]
pub struct ResumedGpus(BTreeMap<(GpuUuid, Time), Sent>);

struct Sent {
    /// The GPU's at that moment.
    fault: Option<String>,
    heartbeat: u64,
}

impl ResumedGpus {
    /// The GPUs to name in the reply to `heartbeat`. A resume wakes the session, which then passes `is_woken`.
    pub async fn due(
        &mut self,
        (controller, leadership): (&Controller, &Leadership),
        node: &NodeName,
        heartbeat: u64,
        is_woken: bool,
    ) -> Result<Vec<String>, Status> {
        if !is_woken && self.0.is_empty() {
            return Ok(Vec::new());
        }
        let name = node.clone();
        let known = controller.read(move |it, _| Ok(it.state.ledger.fleet().node(name.as_str()).cloned())).await?;
        let Some(known) = known else { return Ok(Vec::new()) };
        let NodeCondition { resumed_gpus, gpu_faults, driver_fault, .. } = &known.condition;
        self.0.retain(|(gpu, at), _| resumed_gpus.get(gpu) == Some(at));
        let mut due = Vec::new();
        // Without its driver, an agent may not know which GPU is meant.
        for (gpu, &at) in resumed_gpus.iter().filter(|_| driver_fault.is_none()) {
            let fault = gpu_faults.get(gpu).cloned();
            match self.0.get(&(gpu.clone(), at)) {
                None => {
                    self.0.insert((gpu.clone(), at), Sent { fault, heartbeat });
                    due.push(gpu.to_string());
                }
                Some(sent)
                    if sent.fault != fault
                        || fault.is_none() && heartbeat >= sent.heartbeat + HEARTBEATS_TO_CONFIRM =>
                {
                    let (node, gpu) = (node.clone(), gpu.clone());
                    leadership.tell(move |scheduler| scheduler.confirm_resume(&node, &gpu, at)).await?;
                }
                Some(_) => {}
            }
        }
        Ok(due)
    }
}
