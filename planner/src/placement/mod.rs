//! Finds where and when one request fits. It changes nothing.
//!
//! From the outside in:
//!
//! - `placer` applies the request's options: its reservation, its dependencies, its deadline and its caps.
//! - `victims` repeats a search to stop fewer preemptible jobs, where some would have to give way.
//! - `search` chooses between `flat` for Slurm-style counts, and `nested` for jobspecs. Each of those has a `sweep`,
//!   which moves through the calendar's openings until enough is free.
//! - `topology` says which of a node's GPUs and cores go well together.
//!
//! Beside these, `conflicts` says who is in a placement's way, and `step_layout` places a step inside its allocation.

mod conflicts;
mod context;
mod error;
pub(crate) mod flat;
mod gpu_cap;
mod known_names;
mod nested;
mod placer;
mod search;
mod step_layout;
pub(crate) mod topology;
mod victims;

pub(crate) use conflicts::{blocking_allocations, conflicting_holds};
pub(crate) use context::NodeFilter;
pub use context::PlanContext;
pub use error::NeverFitsError;
pub use nested::MatchedVertex;
pub(crate) use nested::NestedSearch;
pub(crate) use placer::{Placer, blocking_cap};
pub use search::Search;
pub(crate) use search::with_advice;
pub use step_layout::{StepGpus, StepLayout, StepLayoutError, StepNeeds};
pub(crate) use topology::held_gpu;
