//! Finds where and when one request fits. It changes nothing.
//!
//! A request passes through these in order:
//!
//! 1. `placer` applies its options: its reservation, its dependencies, its deadline, and with `gpu_cap`, its caps.
//! 2. `search` hands it to `flat` if it has Slurm-style counts, or to `nested` if it is a jobspec. Each checks it against
//!    the idle fleet, with `known_names`, and then moves through the calendar's openings until enough is free.
//! 3. `topology` says which of a node's GPUs and cores go well together.
//! 4. `victims` repeats the search to stop fewer preemptible jobs, if any would have to give way.
//!
//! A request that can never fit gets an `error`, which lists each `obstacle`. Apart from the search, `conflicts` says who
//! is in a placement's way, and `step_layout` places a step inside its allocation.

mod conflicts;
mod context;
pub(crate) mod effort;
mod error;
pub(crate) mod flat;
mod gpu_cap;
mod known_names;
pub mod match_error;
mod nested;
mod obstacle;
mod placer;
mod search;
mod step_layout;
pub(crate) mod topology;
mod victims;

pub(crate) use conflicts::{blocking_allocations, conflicting_holds};
pub use context::PlanContext;
pub(crate) use context::{NodeFilter, Withheld};
pub use error::NeverFitsError;
pub use nested::MatchedVertex;
pub(crate) use nested::NestedSearch;
pub(crate) use placer::{Placer, blocking_cap};
pub use search::Search;
pub(crate) use search::with_advice;
pub use step_layout::{StepGpus, StepLayout, StepLayoutError, StepNeeds};
pub(crate) use topology::held_gpu;
