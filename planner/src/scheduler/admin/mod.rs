//! What operators ask for: changes to the policy and the graph, and operations on nodes.

mod maintenance;
mod nodes;
mod policy;

pub use nodes::NodeOperation;
pub(super) use nodes::{check_removal, confirm_resume, operate_on_node};
pub(super) use policy::{set_graph, set_policy};
