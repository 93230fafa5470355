//! `berth.v1.Fleet`.

use berth_ledger::NodeName;
use berth_planner::{NodeOperation, WriteContext};
use berth_proto::convert::{InvalidMessage, name, time};
use berth_proto::v1;
use berth_proto::v1::fleet_client::FleetClient;
use berth_proto::v1::fleet_server::Fleet;
use prost::Message;
use tonic::{Request, Response};

use super::auth::caller::Caller;
use super::service::{LeaderCall, RpcResult, Service, lead_or_forward, unexpected_outcome};
use crate::clocks;
use crate::leader::core::{Outcome, UserCommand};
use crate::query::{PAGE_BYTES, describe_node, list_nodes};

const MAX_AFFECTED_SHOWN: usize = 1000;
const MAX_REASON_BYTES: usize = 1024;

#[tonic::async_trait]
impl Fleet for Service {
    async fn list_nodes(&self, request: Request<v1::ListNodesRequest>) -> RpcResult<v1::ListNodesResponse> {
        let (caller, request) = (Caller::of(&request)?, request.into_inner());
        // Only the leader has the nodes' loads.
        let leadership = if request.stale {
            None
        } else {
            Some(lead_or_forward!(self, caller, FleetClient.list_nodes(request)).leadership)
        };
        self.catch_up_unless(request.stale).await?;
        let page = self.read(move |reader| {
            let load_of = |node: &NodeName| leadership.as_ref()?.sessions.load(node);
            Ok(list_nodes(reader.ledger(), &request, load_of, clocks::utc())?)
        });
        page.await.map(Response::new)
    }

    async fn drain(&self, request: Request<v1::DrainRequest>) -> RpcResult<v1::MaintenanceResponse> {
        let (caller, mut request) = (Caller::operator(&request)?, request.into_inner());
        if request.reason.trim().is_empty() || request.reason.len() > MAX_REASON_BYTES {
            return Err(InvalidMessage::field("reason", format!("say why, in up to {MAX_REASON_BYTES} bytes")).into());
        }
        let leader = lead_or_forward!(self, caller, FleetClient.drain(request));
        let write = caller.write("Drain", &request.key, &request)?;
        leader.to_ledger_time(request.at.iter_mut().chain(&mut request.until));
        let (gpu, reason) = (optional_gpu(request.gpu), request.reason.clone());
        let operation = match (request.at.map(|at| time("at", at)).transpose()?, request.until) {
            (start, Some(until)) => NodeOperation::DrainFor { gpu, reason, start, until: time("until", until)? },
            (Some(_), None) => {
                return Err(InvalidMessage::field("until", "a drain that starts later needs an end").into());
            }
            (None, None) => NodeOperation::Drain { gpu, reason },
        };
        self.operate_on_node(leader, caller, write, &request.node, request.reason, operation).await
    }

    async fn resume(&self, request: Request<v1::ResumeRequest>) -> RpcResult<v1::MaintenanceResponse> {
        let (caller, request) = (Caller::operator(&request)?, request.into_inner());
        let leader = lead_or_forward!(self, caller, FleetClient.resume(request));
        let (write, gpu) = (caller.write("Resume", &request.key, &request)?, optional_gpu(request.gpu));
        self.operate_on_node(leader, caller, write, &request.node, request.reason, NodeOperation::Resume { gpu }).await
    }

    async fn declare_dead(&self, request: Request<v1::DeclareDeadRequest>) -> RpcResult<v1::MaintenanceResponse> {
        let (caller, request) = (Caller::operator(&request)?, request.into_inner());
        let leader = lead_or_forward!(self, caller, FleetClient.declare_dead(request));
        let write = caller.write("DeclareDead", &request.key, &request)?;
        self.operate_on_node(leader, caller, write, &request.node, request.reason, NodeOperation::DeclareDead).await
    }

    async fn remove_node(&self, request: Request<v1::RemoveNodeRequest>) -> RpcResult<v1::MaintenanceResponse> {
        let (caller, request) = (Caller::operator(&request)?, request.into_inner());
        let leader = lead_or_forward!(self, caller, FleetClient.remove_node(request));
        let write = caller.write("RemoveNode", &request.key, &request)?;
        // The revocation comes first, so that no failure leaves a removed node with a certificate that counts.
        let node: NodeName = name("node", &request.node)?;
        let check = UserCommand::CheckNodeRemoval { write: write.clone(), node: node.clone() };
        let Outcome::RemovalChecked { is_retry } = leader.commit(check).await? else {
            return Err(unexpected_outcome());
        };
        if !is_retry {
            self.revoke_removed_node(&caller, &node).await?;
        }
        self.operate_on_node(leader, caller, write, &request.node, request.reason, NodeOperation::Remove).await
    }
}

/// An empty field means the whole node.
fn optional_gpu(field: String) -> Option<String> {
    Some(field).filter(|gpu| !gpu.is_empty())
}

impl Service {
    async fn operate_on_node(
        &self,
        mut leader: LeaderCall<'_>,
        caller: Caller,
        write: WriteContext,
        node: &str,
        reason: String,
        operation: NodeOperation,
    ) -> RpcResult<v1::MaintenanceResponse> {
        let node: NodeName = name("node", node)?;
        let (verb, gpu) = match &operation {
            NodeOperation::Drain { gpu, .. } | NodeOperation::DrainFor { gpu, .. } => ("drain", gpu.as_ref()),
            NodeOperation::Resume { gpu } => ("resume", gpu.as_ref()),
            NodeOperation::DeclareDead => ("declare dead", None),
            NodeOperation::Remove => ("remove", None),
        };
        let why = if caller.why.is_empty() { reason } else { caller.why.clone() };
        let subject = gpu.map_or(format!("node {node}"), |gpu| format!("GPU {gpu} of node {node}"));
        leader.record(Caller { why, ..caller }.action(verb, subject));
        let command = UserCommand::OperateOnNode { write, node: node.clone(), operation };
        let Outcome::NodeOperated { affected, .. } = leader.commit(command).await? else {
            return Err(unexpected_outcome());
        };
        let response = self.read(move |reader| {
            let (ledger, mut shown, mut bytes) = (reader.ledger(), Vec::new(), 0);
            for id in affected.into_iter().take(MAX_AFFECTED_SHOWN) {
                let Some(allocation) = reader.state.find(reader.tables, id)? else { continue };
                let described = shown.push_mut(reader.describe(&allocation));
                if bytes > PAGE_BYTES {
                    (described.nodes, described.request) = (Vec::new(), None);
                }
                bytes += described.encoded_len();
            }
            let node = ledger.fleet().node(node.as_str()).map(|node| describe_node(ledger, node));
            Ok(v1::MaintenanceResponse { affected: shown, node })
        });
        response.await.map(Response::new)
    }
}
