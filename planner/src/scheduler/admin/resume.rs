//! Hands an unfinished command back to the module that began it.

use super::progress::{Progress, Rest, Task};
use super::{nodes, policy};
use crate::error::SchedulerError;
use crate::scheduler::sessions::NodeSessions;
use crate::scheduler::view::LedgerView;

pub fn resume(view: &mut LedgerView, sessions: &mut NodeSessions, task: Task) -> Result<Progress, SchedulerError> {
    match task.rest {
        Rest::Partitions { after } => Ok(policy::update_next_node(view, sessions, task.write, after)),
        Rest::Node(rest) => nodes::take_step(view, sessions, task.write, *rest),
    }
}
