//! What operators ask for: changes to the policy and the graph, and operations on nodes.

mod maintenance;
mod nodes;
mod operation;
mod policy;
mod progress;
mod resume;

pub(super) use nodes::{check_removal, confirm_resume, operate_on_node};
pub use operation::NodeOperation;
pub(super) use policy::{set_graph, set_policy};
pub use progress::{Progress, Task};
pub(super) use resume::resume;
