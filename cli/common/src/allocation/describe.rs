//! Describes an allocation's state in one sentence.

use berth_proto::v1::{self, State};

use super::state::job_options;
use crate::text::enum_name;
use crate::text::time::local;

/// The allocation's kind and id, such as `job 7`.
pub fn title(allocation: &v1::Allocation) -> String {
    format!("{} {}", enum_name(allocation.kind().as_str_name()), display_id(allocation))
}

/// A task of an array is shown as `7_3`, which every command accepts as an id.
pub fn display_id(allocation: &v1::Allocation) -> String {
    task_name(allocation).unwrap_or_else(|| allocation.id.to_string())
}

/// The allocation's state as a sentence, with its nodes and times.
pub fn status_sentence(allocation: &v1::Allocation) -> String {
    format!("{} {}", title(allocation), describe_state(allocation))
}

pub fn describe_state(allocation: &v1::Allocation) -> String {
    let nodes = node_list(allocation);
    let sentence = match allocation.state() {
        State::Unspecified => "is in a state that this release does not know".to_owned(),
        State::Queued if allocation.kind() == v1::Kind::Array => "has not ended".to_owned(),
        State::Queued => "is queued, with no window yet".to_owned(),
        State::Booked => format!("is booked on {nodes} for {}", local(allocation.start)),
        State::Running => format!("is running on {nodes} until {}", local(allocation.end)),
        State::Releasing => format!("is releasing {nodes}"),
        State::Completed => "has completed".to_owned(),
        State::Failed => match (allocation.signal, allocation.exit_code) {
            (Some(signal), _) => format!("was ended by signal {signal}"),
            (None, Some(code)) => format!("has failed with status {code}"),
            (None, None) => "has failed".to_owned(),
        },
        State::Cancelled => "was cancelled".to_owned(),
        State::Timeout => "was stopped (timeout)".to_owned(),
        State::OutOfMemory => "ran out of memory".to_owned(),
        State::NodeFail => "was lost with a node (node_fail)".to_owned(),
    };
    if allocation.reason.is_empty() { sentence } else { format!("{sentence}: {}", allocation.reason) }
}

pub fn node_list(allocation: &v1::Allocation) -> String {
    berth_formats::hostlist::compress(allocation.nodes.iter().map(|share| share.name.as_str()))
}

/// The name of an array's task, such as `7_3`.
pub fn task_name(allocation: &v1::Allocation) -> Option<String> {
    job_options(allocation).task.map(|task| format!("{}_{}", task.array, task.index))
}
