//! `berth.v1.Fleet`.

use std::io;

use berth_ledger::{DeviceHold, Kind, Ledger, Node, NodeName};
use berth_planner::{NodeOperation, WriteContext};
use berth_proto::convert::{InvalidMessage, name, time, timestamp};
use berth_proto::v1::fleet_client::FleetClient;
use berth_proto::v1::fleet_server::Fleet;
use berth_proto::v1::{self, node};
use prost::Message;
use tonic::{Request, Response};

use super::allocations::create::rejection_status;
use super::allocations::list::{PAGE_BYTES, describe};
use super::auth::caller::Caller;
use super::service::routing::lead_or_forward;
use super::{RpcResult, Service, page_size};
use crate::leader::Leadership;

const MAX_AFFECTED_SHOWN: usize = 1000;
const MAX_REASON_BYTES: usize = 1024;

#[tonic::async_trait]
impl Fleet for Service {
    async fn list_nodes(&self, request: Request<v1::ListNodesRequest>) -> RpcResult<v1::ListNodesResponse> {
        let (caller, request) = (Caller::of(&request)?, request.into_inner());
        // Only the leader has the nodes' loads.
        let leadership =
            if request.stale { None } else { Some(lead_or_forward!(self, caller, FleetClient.list_nodes(request))) };
        let _turn = self.allowances.costly_call_permit(&caller.user).await;
        self.catch_up_unless(request.stale).await?;
        let page = self.controller.read(move |committed, _| {
            let ledger = &committed.state.ledger;
            let (mut page, mut bytes) = (v1::ListNodesResponse::default(), 0);
            for node in ledger.fleet().nodes_after(&request.page_token) {
                if page.nodes.len() == page_size(request.page_size) || bytes > PAGE_BYTES {
                    let last = page.nodes.last().and_then(|last| last.hardware.as_ref());
                    page.next_page_token = last.map(|hardware| hardware.name.clone()).unwrap_or_default();
                    break;
                }
                let session = leadership.as_ref().and_then(|leadership| leadership.sessions.get(&node.spec.name));
                let load = session.and_then(|session| session.load.lock().expect("no panic under this lock").clone());
                bytes += page.nodes.push_mut(v1::Node { load, ..describe_node(ledger, node) }).encoded_len();
            }
            Ok(page)
        });
        page.await.map(Response::new)
    }

    async fn drain(&self, request: Request<v1::DrainRequest>) -> RpcResult<v1::MaintenanceResponse> {
        let (caller, mut request) = (Caller::operator(&request)?, request.into_inner());
        if request.reason.trim().is_empty() || request.reason.len() > MAX_REASON_BYTES {
            return Err(InvalidMessage::field("reason", format!("say why, in up to {MAX_REASON_BYTES} bytes")).into());
        }
        let leadership = lead_or_forward!(self, caller, FleetClient.drain(request));
        let write = caller.write("Drain", &request.key, &request)?;
        crate::query::times::to_ledger(&leadership, request.at.iter_mut().chain(&mut request.until));
        let (gpu, reason) = (gpu(request.gpu), request.reason.clone());
        let order = match (request.at.map(|at| time("at", at)).transpose()?, request.until) {
            (start, Some(until)) => NodeOperation::DrainFor { gpu, reason, start, until: time("until", until)? },
            (Some(_), None) => {
                return Err(InvalidMessage::field("until", "a drain that starts later needs an end").into());
            }
            (None, None) => NodeOperation::Drain { gpu, reason },
        };
        self.maintain(&leadership, caller, write, &request.node, request.reason, order).await
    }

    async fn resume(&self, request: Request<v1::ResumeRequest>) -> RpcResult<v1::MaintenanceResponse> {
        let (caller, request) = (Caller::operator(&request)?, request.into_inner());
        let leadership = lead_or_forward!(self, caller, FleetClient.resume(request));
        let (write, gpu) = (caller.write("Resume", &request.key, &request)?, gpu(request.gpu));
        self.maintain(&leadership, caller, write, &request.node, request.reason, NodeOperation::Resume { gpu }).await
    }

    async fn declare_dead(&self, request: Request<v1::DeclareDeadRequest>) -> RpcResult<v1::MaintenanceResponse> {
        let (caller, request) = (Caller::operator(&request)?, request.into_inner());
        let leadership = lead_or_forward!(self, caller, FleetClient.declare_dead(request));
        let write = caller.write("DeclareDead", &request.key, &request)?;
        self.maintain(&leadership, caller, write, &request.node, request.reason, NodeOperation::DeclareDead).await
    }

    async fn remove_node(&self, request: Request<v1::RemoveNodeRequest>) -> RpcResult<v1::MaintenanceResponse> {
        let (caller, request) = (Caller::operator(&request)?, request.into_inner());
        let leadership = lead_or_forward!(self, caller, FleetClient.remove_node(request));
        let write = caller.write("RemoveNode", &request.key, &request)?;
        // The revocation comes first, so that no failure leaves a removed node with a certificate that counts.
        let (node, asked): (NodeName, _) = (name("node", &request.node)?, write.clone());
        let check =
            move |scheduler: &mut berth_planner::Scheduler| Ok(scheduler.check_removal(&asked, &node)?.then_some(node));
        if let Some(node) = self.commit(&leadership, None, check).await?.map_err(rejection_status)? {
            self.revoke_removed_node(&caller, &node).await?;
        }
        self.maintain(&leadership, caller, write, &request.node, request.reason, NodeOperation::Remove).await
    }
}

fn gpu(field: String) -> Option<String> {
    Some(field).filter(|gpu| !gpu.is_empty())
}

impl Service {
    async fn maintain(
        &self,
        leadership: &Leadership,
        caller: Caller,
        write: WriteContext,
        node: &str,
        reason: String,
        order: NodeOperation,
    ) -> RpcResult<v1::MaintenanceResponse> {
        let node: NodeName = name("node", node)?;
        let (verb, gpu) = match &order {
            NodeOperation::Drain { gpu, .. } | NodeOperation::DrainFor { gpu, .. } => ("drain", gpu.as_ref()),
            NodeOperation::Resume { gpu } => ("resume", gpu.as_ref()),
            NodeOperation::DeclareDead => ("declare dead", None),
            NodeOperation::Remove => ("remove", None),
        };
        let why = if caller.why.is_empty() { reason } else { caller.why.clone() };
        let subject = gpu.map_or(format!("node {node}"), |gpu| format!("GPU {gpu} of node {node}"));
        Caller { why, ..caller }.intends(verb, subject);
        let named = node.clone();
        let ids = self
            .commit(leadership, None, move |scheduler| scheduler.operate_on_node(&write, &named, order))
            .await?
            .map_err(rejection_status)?;
        let response = self.controller.read(move |committed, tables| {
            let ledger = &committed.state.ledger;
            let found =
                ids.into_iter().take(MAX_AFFECTED_SHOWN).filter_map(|id| committed.state.find(tables, id).transpose());
            let affected = found.map(|allocation| Ok(describe(ledger, &*allocation?))).collect::<io::Result<_>>()?;
            let node = ledger.fleet().node(node.as_str()).map(|node| describe_node(ledger, node));
            Ok(v1::MaintenanceResponse { affected, node })
        });
        response.await.map(Response::new)
    }
}

pub fn describe_node(ledger: &Ledger, node: &Node) -> v1::Node {
    let Node { spec, condition } = node;
    let holds = ledger.calendar().timeline(&spec.name).map_or(&[][..], |timeline| timeline.holds());
    let (started, booked) = holds.split_at(holds.partition_point(|hold| hold.started));
    let in_utc = |time| ledger.header().clock_offset.to_utc(time);
    let maintenance = |hold: &DeviceHold| {
        let window = ledger.allocation(hold.holder).filter(|holder| holder.submission.kind == Kind::Maintenance)?;
        let (start, end) = (in_utc(hold.window.start), in_utc(hold.window.end));
        Some(format!("maintenance from {start} until {end}: {}", window.submission.name))
    };
    let of_whole_node =
        |holds: &[DeviceHold]| holds.iter().filter(|hold| !hold.devices.cores.is_empty()).find_map(maintenance);
    let (present_maintenance, next_maintenance) = (of_whole_node(started), of_whole_node(booked));
    let booking = |holds: &[DeviceHold], slot| {
        let allocation = ledger.allocation(holds.iter().find(|hold| hold.devices.gpus.contains(slot))?.holder)?;
        let window = allocation.visible_window()?;
        let (start, end) = (Some(timestamp(in_utc(window.start))), Some(timestamp(in_utc(window.end))));
        Some(v1::Booking { allocation: allocation.id.0, user: allocation.submission.user.to_string(), start, end })
    };
    let gpu_status = |(slot, gpu): (u32, &berth_ledger::Gpu)| {
        let stray = || {
            condition
                .strays
                .gpus
                .contains(&gpu.uuid)
                .then(|| "still in use by work that the ledger gave up on".to_owned())
        };
        let serviced = || started.iter().filter(|hold| hold.devices.gpus.contains(slot)).find_map(maintenance);
        let fault = ledger.fleet().gpu_fault(node, &gpu.uuid).or_else(stray).or_else(serviced).unwrap_or_default();
        v1::GpuStatus { fault, current: booking(started, slot), next: booking(booked, slot) }
    };
    let (state, reason) = match condition.drain.as_ref().or(condition.fault.as_ref()).or(present_maintenance.as_ref()) {
        _ if condition.dead => (node::State::Dead, "an operator declared it dead"),
        _ if condition.lost => (node::State::Silent, "it is lost: its agent has been silent for too long"),
        _ if condition.silent => (node::State::Silent, "its agent has stopped sending heartbeats"),
        Some(reason) if started.iter().all(|hold| maintenance(hold).is_some()) => {
            (node::State::Drained, reason.as_str())
        }
        Some(reason) => (node::State::Draining, reason.as_str()),
        None => (node::State::Up, next_maintenance.as_deref().unwrap_or_default()),
    };
    v1::Node {
        hardware: Some(spec.into()),
        state: state.into(),
        reason: reason.to_owned(),
        driver_fault: condition.driver_fault.clone().unwrap_or_default(),
        unenforced: condition.unenforced.clone(),
        cores_in_use: started.iter().map(|hold| hold.devices.cores.len()).sum::<u32>() + condition.strays.cores.len(),
        memory_in_use_mib: started
            .iter()
            .map(|hold| hold.devices.memory_mib)
            .fold(condition.strays.memory_mib, u64::saturating_add),
        gpus: (0..).zip(&spec.gpus).map(gpu_status).collect(),
        load: None,
        fault: condition.fault.clone().unwrap_or_default(),
        clash: condition.clash.clone().unwrap_or_default(),
    }
}
