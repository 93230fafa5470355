//! What a session reads from the committed state before it replies.

use std::io;

use berth_ledger::{Epoch, Ledger, NodeName, Time};
use berth_proto::v1;

use super::orders::Assignments;
use super::resumed_gpus::{Resume, pending_resumes};
use crate::state::Tables;

pub struct NodeQuery {
    pub(super) node: NodeName,
    /// The agent's latest report, if its orders are to be worked out.
    pub(super) report: Option<v1::Report>,
}

pub struct NodeState {
    /// The session that speaks for the node. `None` if the ledger does not list the node.
    pub(super) session: Option<u64>,
    pub(super) resumes: Vec<Resume>,
    pub(super) orders: Option<CommittedOrders>,
}

pub(super) struct CommittedOrders {
    pub epoch: Epoch,
    /// The log index and the ledger time of the last entry applied.
    pub index: u64,
    pub time: Time,
    pub assignments: Assignments,
    pub clash: Option<String>,
}

impl NodeQuery {
    /// `ledger` and `tables` must hold committed entries only, up to the log index `index`.
    pub fn run(self, ledger: &Ledger, tables: &impl Tables, index: u64) -> io::Result<NodeState> {
        let condition = ledger.fleet().node(self.node.as_str()).map(|node| &node.condition);
        let orders = match &self.report {
            None => None,
            Some(report) => Some(CommittedOrders {
                epoch: ledger.header().epoch,
                index,
                time: ledger.header().time,
                assignments: Assignments::for_node(ledger, tables, &self.node, report)?,
                clash: condition.and_then(|condition| condition.clash.clone()),
            }),
        };
        let session = condition.map(|condition| condition.session);
        Ok(NodeState { session, resumes: condition.map(pending_resumes).unwrap_or_default(), orders })
    }
}
