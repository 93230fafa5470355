//! How orders and reports name one attempt on one node.

use berth_ledger::{Allocation, NodeName, Run};
use berth_proto::v1;

pub fn attempt_id(allocation: &Allocation, run: &Run, node: &NodeName) -> v1::AttemptId {
    v1::AttemptId { epoch: run.epoch.0, allocation: allocation.id.0, number: allocation.attempt_on(node) }
}
