//! Places a flat request: one that gives counts of nodes, tasks, CPUs and GPUs, as Slurm's flags do.
//!
//! 1. `demand` does the request's arithmetic, and `offer` and `device_set` say how much of it one node can take.
//! 2. `feasibility` checks it against the idle fleet. If that fails, `never_fits` says why and `advice` what would fit,
//!    in the words of `fields`.
//! 3. `sweep` moves through time until `select` finds enough nodes, and `prefer` looks for better ones close by.
//! 4. `distribute` spreads the GPUs and tasks over them.
//! 5. `pick` names each node's GPUs and `cores`, and `bind` gives each task its own.

mod advice;
mod bind;
mod cores;
pub(crate) mod demand;
mod device_set;
pub(crate) mod distribute;
mod feasibility;
mod fields;
mod never_fits;
mod offer;
mod pick;
mod prefer;
mod select;
mod sweep;

pub(super) use advice::what_would_fit;
pub(super) use feasibility::{SearchPlan, search_plans};
pub(super) use sweep::earliest;
