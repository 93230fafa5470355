//! What users ask for, one file for each request. `submit` is the way of a new one.

mod cancel;
mod dependencies;
mod exec;
mod extend;
mod hold;
mod permissions;
mod requeue;
mod slices;
mod submit;
mod update;

pub(super) use cancel::{cancel, cancel_task};
pub(super) use exec::exec;
pub use extend::NewEnd;
pub(super) use extend::{extend, nodes_without_deadline};
pub(super) use hold::{hold, release};
pub use requeue::RequeueInput;
pub(super) use requeue::requeue;
pub(super) use submit::submit;
pub(super) use update::update;
