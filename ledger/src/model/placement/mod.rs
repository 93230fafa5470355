//! The devices and the window that an allocation is given.

mod kept_gpus;
mod shares;

pub use kept_gpus::{MILLI_PER_GPU, gpu_ms, max_milli_gpus_under_cap};
pub use shares::{Binding, Claim, Claims, HeldGpu, Placement, Share, TaskGroup, Thread};
