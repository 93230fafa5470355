//! Shares of nodes, and claims on pools and groups.

use berth_ledger::{Binding, Claim, HeldGpu, Share, TaskGroup, Thread};

use super::{InvalidMessage, cores, decode_each, stored_name};
use crate::v1;

impl From<&Share> for v1::Share {
    fn from(share: &Share) -> Self {
        let gpu =
            |gpu: &HeldGpu| v1::HeldGpu { index: gpu.index, uuid: gpu.uuid.to_string(), r#type: gpu.kind.to_string() };
        Self {
            name: share.node.to_string(),
            tasks: share.tasks,
            cpus: share.cpus,
            cores: share.cores.iter().collect(),
            memory_mib: share.memory_mib,
            gpus: share.gpus.iter().map(gpu).collect(),
            task_groups: share.task_groups.iter().map(Into::into).collect(),
            binding: (share.binding != Binding::default()).then(|| (&share.binding).into()),
        }
    }
}

impl TryFrom<v1::Share> for Share {
    type Error = InvalidMessage;

    fn try_from(wire: v1::Share) -> Result<Self, InvalidMessage> {
        let gpu = |gpu: &v1::HeldGpu| {
            Ok(HeldGpu {
                uuid: stored_name("gpus.uuid", &gpu.uuid)?,
                kind: stored_name("gpus.type", &gpu.r#type)?,
                index: gpu.index,
            })
        };
        Ok(Self {
            node: stored_name("name", &wire.name)?,
            tasks: wire.tasks,
            cpus: wire.cpus,
            cores: cores("cores", &wire.cores)?,
            memory_mib: wire.memory_mib,
            gpus: wire.gpus.iter().map(gpu).collect::<Result<_, InvalidMessage>>()?,
            task_groups: decode_each(wire.task_groups)?,
            binding: wire.binding.unwrap_or_default().try_into()?,
        })
    }
}

impl From<&TaskGroup> for v1::TaskGroup {
    fn from(TaskGroup { command, tasks, cores, gpus }: &TaskGroup) -> Self {
        Self { command: *command, tasks: *tasks, cores: cores.iter().collect(), gpus: gpus.iter().collect() }
    }
}

impl TryFrom<v1::TaskGroup> for TaskGroup {
    type Error = InvalidMessage;

    fn try_from(wire: v1::TaskGroup) -> Result<Self, InvalidMessage> {
        let (cores, gpus) = (cores("task_groups.cores", &wire.cores)?, cores("task_groups.gpus", &wire.gpus)?);
        Ok(Self { command: wire.command, tasks: wire.tasks, cores, gpus })
    }
}

impl From<&Claim> for v1::Claim {
    fn from(Claim { path, kind, amount, exclusive }: &Claim) -> Self {
        Self { path: path.to_string(), r#type: kind.to_string(), amount: *amount, exclusive: *exclusive }
    }
}

impl TryFrom<v1::Claim> for Claim {
    type Error = InvalidMessage;

    fn try_from(v1::Claim { path, r#type, amount, exclusive }: v1::Claim) -> Result<Self, InvalidMessage> {
        Ok(Self { path: stored_name("path", &path)?, kind: stored_name("type", &r#type)?, amount, exclusive })
    }
}

impl From<&Binding> for v1::Binding {
    fn from(ours: &Binding) -> Self {
        Self {
            threads: ours.threads.iter().map(|thread| thread.0).collect(),
            threads_per_task: ours.threads_per_task,
            specialized_cores: ours.specialized_cores.iter().collect(),
        }
    }
}

impl TryFrom<v1::Binding> for Binding {
    type Error = InvalidMessage;

    fn try_from(wire: v1::Binding) -> Result<Self, InvalidMessage> {
        let threads: Vec<_> = wire.threads.into_iter().map(Thread).collect();
        cores("binding.threads", &Vec::from_iter(threads.iter().map(|thread| thread.core())))?;
        let specialized_cores = cores("binding.specialized_cores", &wire.specialized_cores)?;
        Ok(Self { threads, threads_per_task: wire.threads_per_task, specialized_cores })
    }
}
