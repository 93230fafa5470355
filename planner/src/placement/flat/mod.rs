//! Places a flat request: one that gives counts of nodes, tasks, CPUs and GPUs, as Slurm's flags do.
//!
//! 1. `demand` works out its counts, and `node_offer` and `device_set` say how much of it one node can take.
//! 2. `feasibility` checks it against the idle fleet. If that fails, `shortage` says why and `advice` says what would
//!    fit. Both name the request's parts through `request_fields`.
//! 3. `earliest_start` moves through time until `select_nodes` finds enough nodes. `locality` then looks for a choice
//!    with better linked GPUs or fewer racks.
//! 4. `distribute` spreads the GPUs and tasks over the nodes.
//! 5. `assign_devices` picks each node's GPUs, `select_cores` its cores, and `cpu_binding` the CPUs of each task.

mod advice;
mod assign_devices;
mod cpu_binding;
pub(crate) mod demand;
mod device_set;
pub(crate) mod distribute;
mod earliest_start;
mod feasibility;
mod locality;
mod node_offer;
mod request_fields;
mod select_cores;
mod select_nodes;
mod shortage;

pub(super) use advice::what_would_fit;
pub(super) use earliest_start::earliest;
pub(super) use feasibility::{SearchPlan, search_plans};
