//! Steps, and their parts of each node.

use berth_ledger::{NodeName, Step, StepShare, Thread};

use super::{InvalidMessage, cores, decode_each, stored_name};
use crate::v1::{self, step};

pub fn step_parts(tasks: &[(NodeName, u32)]) -> Vec<step::Part> {
    tasks.iter().map(|(node, tasks)| step::Part { node: node.to_string(), tasks: *tasks }).collect()
}

pub fn step_tasks(parts: &[step::Part]) -> Result<Vec<(NodeName, u32)>, InvalidMessage> {
    parts.iter().map(|part| Ok((stored_name("node", &part.node)?, part.tasks))).collect()
}

impl From<&Step> for v1::Step {
    fn from(step: &Step) -> Self {
        let shares = step.shares.iter().map(Into::into).collect();
        Self {
            number: step.number,
            parts: step_parts(&step.tasks),
            portions: shares,
            work_bytes: step.work_bytes,
            ..Self::default()
        }
    }
}

impl TryFrom<v1::Step> for Step {
    type Error = InvalidMessage;

    fn try_from(wire: v1::Step) -> Result<Self, InvalidMessage> {
        Ok(Self {
            number: wire.number,
            tasks: step_tasks(&wire.parts)?,
            shares: decode_each(wire.portions)?,
            cancelled: false,
            work_bytes: wire.work_bytes,
        })
    }
}

impl v1::StepOrder {
    pub fn spans_nodes(&self) -> bool {
        self.total_tasks as usize > self.tasks.len()
    }
}

impl From<&StepShare> for step::Portion {
    fn from(StepShare { threads, gpus, gpus_per_task, exclusive }: &StepShare) -> Self {
        let threads = threads.iter().map(|thread| thread.0).collect();
        Self { threads, gpus: gpus.iter().collect(), gpus_per_task: *gpus_per_task, exclusive: *exclusive }
    }
}

impl TryFrom<step::Portion> for StepShare {
    type Error = InvalidMessage;

    fn try_from(
        step::Portion { threads, gpus, gpus_per_task, exclusive }: step::Portion,
    ) -> Result<Self, InvalidMessage> {
        let threads = threads.into_iter().map(Thread).collect();
        Ok(Self { threads, gpus: cores("portions.gpus", &gpus)?, gpus_per_task, exclusive })
    }
}
