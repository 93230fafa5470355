//! Tells an agent of the GPUs that an operator has resumed.
//!
//! A resume stays in the ledger, and is sent once in each session, until the agent's inventory shows that it has
//! heard. It must not stay longer, or it would excuse the GPU's next failure.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use berth_ledger::{GpuUuid, NodeCondition, Time};

/// The first heartbeat after a reply may have crossed it on the way.
const HEARTBEATS_TO_CONFIRM: u64 = 2;

/// A GPU, and the time at which it was resumed.
type ResumeId = (GpuUuid, Time);

pub(super) struct Resume {
    id: ResumeId,
    /// What the agent last reported of the GPU.
    fault: Option<String>,
    /// Without its driver, an agent may not know which GPU is meant.
    has_driver: bool,
}

pub(super) fn pending_resumes(condition: &NodeCondition) -> Vec<Resume> {
    let resume = |(gpu, &at): (&GpuUuid, &Time)| Resume {
        id: (gpu.clone(), at),
        fault: condition.gpu_faults.get(gpu).cloned(),
        has_driver: condition.driver_fault.is_none(),
    };
    condition.resumed_gpus.iter().map(resume).collect()
}

/// The resumes that one session has sent.
#[derive(Default)]
pub(super) struct SentResumes(BTreeMap<ResumeId, Sent>);

struct Sent {
    /// The GPU's fault when the resume was sent.
    fault: Option<String>,
    /// The heartbeat whose reply carried it.
    heartbeat: u64,
}

#[derive(Default)]
pub(super) struct ResumeUpdate {
    pub to_send: Vec<String>,
    pub confirmed: Vec<ResumeId>,
}

impl SentResumes {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// `heartbeat` is the one being answered.
    pub fn update(&mut self, pending: Vec<Resume>, heartbeat: u64) -> ResumeUpdate {
        self.0.retain(|id, _| pending.iter().any(|resume| resume.id == *id));
        let mut update = ResumeUpdate::default();
        for Resume { id, fault, .. } in pending.into_iter().filter(|resume| resume.has_driver) {
            match self.0.entry(id) {
                Entry::Vacant(unsent) => {
                    update.to_send.push(unsent.key().0.to_string());
                    unsent.insert(Sent { fault, heartbeat });
                }
                Entry::Occupied(sent) => {
                    let fault_has_changed = sent.get().fault != fault;
                    let had_time_to_hear = heartbeat >= sent.get().heartbeat + HEARTBEATS_TO_CONFIRM;
                    if fault_has_changed || fault.is_none() && had_time_to_hear {
                        update.confirmed.push(sent.key().clone());
                    }
                }
            }
        }
        update
    }
}
