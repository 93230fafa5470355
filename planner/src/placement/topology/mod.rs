//! Says which of a node's GPUs go well together, and which cores go with them. Flat and nested placement both use it.
//!
//! 1. `link_weights` scores each pair of GPUs, and groups the GPUs that are interchangeable.
//! 2. `combinations` lists the distinct sets that those groups allow, and `select_gpus` picks the best of them.
//! 3. `local_cores` orders the free cores by how near they are to that set. `sockets` groups cores by socket.

mod combinations;
mod link_weights;
mod local_cores;
mod select_gpus;
mod sockets;

pub(super) use combinations::combinations;
pub(super) use local_cores::{cores_evenly_near, cores_near, near_any};
pub(crate) use select_gpus::{best_connected, held_gpu};
pub(super) use sockets::{Sockets, alternate_sockets, by_socket};
