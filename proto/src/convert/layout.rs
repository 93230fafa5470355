//! How a request's tasks are distributed.

use berth_ledger::{Distribution, SocketOrder, TaskLayout};

use super::node_lists::{encode_ranges, node_list};
use super::{InvalidMessage, mirror_enum};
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
                    let list = task_layout::NodeList { nodes: Vec::new(), ranges: encode_ranges(list) };
                    Some(task_layout::Distribution::Arbitrary(list))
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
                    Distribution::Arbitrary(node_list("layout.arbitrary", &list.nodes, &list.ranges)?)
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
