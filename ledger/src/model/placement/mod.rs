//! The devices and the window that an allocation is given.

mod kept_gpus;
mod proposal;
mod share_list;
mod shares;

pub use proposal::{Claim, Claims, Placement};
pub use share_list::Shares;
pub use shares::{Binding, HeldGpu, Share, TaskGroup, Thread};
