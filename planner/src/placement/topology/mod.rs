//! Which of a node's GPUs go well together, and which cores go with them.

mod best_set;
mod choices;
mod closeness;
mod near;
mod sockets;

pub(crate) use best_set::{best_connected, held_gpu};
pub(super) use choices::choices;
pub(super) use near::{cores_evenly_near, cores_near, near_any};
pub(super) use sockets::{Sockets, by_socket, in_turn};
