use berth_ledger::{Binding, Distribution, SocketOrder, TaskLayout, Thread};

use super::{InvalidMessage, cores, mirror_enum, stored_names, to_strings};
use crate::v1::{self, task_layout};

mirror_enum!(SocketOrder, task_layout::SocketOrder, Block, Cyclic, FullCyclic);

impl From<&TaskLayout> for v1::TaskLayout {
    fn from(ours: &TaskLayout) -> Self {
        Self {
            distribution: match &ours.distribution {
                Distribution::Block => None,
                Distribution::Cyclic => Some(task_layout::Distribution::Cyclic(true)),
                Distribution::Plane(size) => Some(task_layout::Distribution::Plane(*size)),
                Distribution::Arbitrary(list) => {
                    Some(task_layout::Distribution::Arbitrary(task_layout::NodeList { nodes: to_strings(list) }))
                }
            },
            socket_order: ours.socket_order.map(task_layout::SocketOrder::from).unwrap_or_default().into(),
            tasks_per_socket: ours.tasks_per_socket,
            tasks_per_core: ours.tasks_per_core,
            tasks_per_gpu: ours.tasks_per_gpu,
            sockets_per_node: ours.sockets_per_node,
            cores_per_socket: ours.cores_per_socket,
            threads_per_core: ours.threads_per_core,
            overcommit: ours.overcommit,
            core_spec: ours.core_spec,
        }
    }
}

impl TryFrom<v1::TaskLayout> for TaskLayout {
    type Error = InvalidMessage;

    fn try_from(wire: v1::TaskLayout) -> Result<Self, InvalidMessage> {
        Ok(Self {
            distribution: match wire.distribution {
                None | Some(task_layout::Distribution::Cyclic(false)) => Distribution::Block,
                Some(task_layout::Distribution::Cyclic(true)) => Distribution::Cyclic,
                Some(task_layout::Distribution::Plane(size)) => Distribution::Plane(size),
                Some(task_layout::Distribution::Arbitrary(list)) => {
                    Distribution::Arbitrary(stored_names("layout.arbitrary", &list.nodes)?)
                }
            },
            socket_order: task_layout::SocketOrder::decode("layout.socket_order", wire.socket_order)?,
            tasks_per_socket: wire.tasks_per_socket,
            tasks_per_core: wire.tasks_per_core,
            tasks_per_gpu: wire.tasks_per_gpu,
            sockets_per_node: wire.sockets_per_node,
            cores_per_socket: wire.cores_per_socket,
            threads_per_core: wire.threads_per_core,
            overcommit: wire.overcommit,
            core_spec: wire.core_spec,
        })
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
