//! Each call of `berth.v1.Cluster`: who may make it, and where it is answered.

use berth_ledger::{Graph, Policy};
use berth_proto::convert::required;
use berth_proto::v1::cluster_client::ClusterClient;
use berth_proto::v1::cluster_server::Cluster;
use berth_proto::v1::{self, member};
use futures::StreamExt;
use tonic::{Request, Response, Status, Streaming};

use crate::api::auth::caller::Caller;
use crate::api::service::{RpcResult, Service, lead_or_forward};
use crate::group::blocking;
use crate::leader::core::UserCommand;
use crate::query::{AuditSizes, audit_tables};

#[tonic::async_trait]
impl Cluster for Service {
    async fn init(&self, request: Request<v1::InitRequest>) -> RpcResult<v1::ClusterStatus> {
        let action = Caller::operator(&request)?.action("form group", request.get_ref().addresses.join(","));
        self.form_group(request.into_inner().addresses).await?;
        self.record_action(action).await;
        self.group_status().await
    }

    async fn status(&self, request: Request<v1::StatusRequest>) -> RpcResult<v1::ClusterStatus> {
        Caller::of(&request)?;
        self.group_status().await
    }

    async fn audit(&self, request: Request<v1::AuditRequest>) -> RpcResult<v1::AuditReport> {
        let permits = self.allowances.audit_permits(&Caller::of(&request)?.user).await;
        self.catch_up_unless(request.get_ref().stale).await?;
        let replica = self.controller.replica.clone();
        let report = blocking(move || {
            let _permits = permits;
            audit_tables(&replica.store.view()?, AuditSizes::default())
        });
        report.await.map(Response::new)
    }

    async fn get_policy(&self, request: Request<v1::GetPolicyRequest>) -> RpcResult<v1::Policy> {
        Caller::of(&request)?;
        self.catch_up_unless(request.get_ref().stale).await?;
        self.policy().await
    }

    async fn set_policy(&self, request: Request<v1::SetPolicyRequest>) -> RpcResult<v1::Policy> {
        let (caller, request) = (Caller::operator(&request)?, request.into_inner());
        let mut leader = lead_or_forward!(self, caller, ClusterClient.set_policy(request));
        leader.record(caller.action("set", "the policy"));
        let write = caller.write("SetPolicy", &request.key, &request)?;
        let policy = Policy::try_from(required("policy", request.policy)?)?;
        leader.commit(UserCommand::SetPolicy { write, policy }).await?;
        self.policy().await
    }

    async fn get_graph(&self, request: Request<v1::GetGraphRequest>) -> RpcResult<v1::Graph> {
        Caller::of(&request)?;
        self.catch_up_unless(request.get_ref().stale).await?;
        self.read(|reader| Ok((&**reader.ledger().fleet().graph()).into())).await.map(Response::new)
    }

    async fn set_graph(&self, request: Request<v1::SetGraphRequest>) -> RpcResult<v1::SetGraphResponse> {
        let (caller, request) = (Caller::operator(&request)?, request.into_inner());
        let mut leader = lead_or_forward!(self, caller, ClusterClient.set_graph(request));
        leader.record(caller.action("set", "the graph"));
        let write = caller.write("SetGraph", &request.key, &request)?;
        let graph = Graph::try_from(required("graph", request.graph)?)?;
        leader.commit(UserCommand::SetGraph { write, graph }).await?;
        Ok(Response::new(v1::SetGraphResponse {}))
    }

    async fn add_member(&self, request: Request<v1::AddMemberRequest>) -> RpcResult<v1::ClusterStatus> {
        let (caller, request) = (Caller::operator(&request)?, request.into_inner());
        lead_or_forward!(self, caller, ClusterClient.add_member(request));
        self.change_members(caller.action("add member", &request.address), None, Some(request.address)).await?;
        self.group_status().await
    }

    async fn remove_member(&self, request: Request<v1::RemoveMemberRequest>) -> RpcResult<v1::ClusterStatus> {
        let (caller, request) = (Caller::operator(&request)?, request.into_inner());
        lead_or_forward!(self, caller, ClusterClient.remove_member(request));
        self.change_members(caller.action("remove member", &request.member), Some(request.member), None).await?;
        self.group_status().await
    }

    async fn replace_member(&self, request: Request<v1::ReplaceMemberRequest>) -> RpcResult<v1::ClusterStatus> {
        let (caller, request) = (Caller::operator(&request)?, request.into_inner());
        lead_or_forward!(self, caller, ClusterClient.replace_member(request));
        let action = caller.action("replace member", format!("{} by {}", request.member, request.address));
        self.change_members(action, Some(request.member), Some(request.address)).await?;
        self.group_status().await
    }

    async fn move_member(&self, request: Request<v1::MoveMemberRequest>) -> RpcResult<v1::ClusterStatus> {
        let (caller, request) = (Caller::operator(&request)?, request.into_inner());
        let member = self.find_moved(&request.member, &request.address).await?;
        lead_or_forward!(self, caller, ClusterClient.move_member(request));
        let action = caller.action("move member", format!("{} to {}", request.member, request.address));
        self.set_address(action, member, request.address).await?;
        self.status_after_move(member).await
    }

    async fn transfer_leadership(
        &self,
        request: Request<v1::TransferLeadershipRequest>,
    ) -> RpcResult<v1::ClusterStatus> {
        let (caller, request) = (Caller::operator(&request)?, request.into_inner());
        // The change of leader cuts a forwarded call off, so this controller then checks for itself whether the leader
        // has changed.
        let before = self.controller.other_leader().map(|leader| leader.id);
        let transfer = async {
            lead_or_forward!(self, caller, ClusterClient.transfer_leadership(request.clone()));
            if request.from_member.is_none_or(|from| from == self.controller.id) {
                self.transfer_to(caller.action("transfer leadership", &request.member), &request.member).await?;
            }
            self.status_with_leader().await
        };
        match transfer.await {
            Err(status) if berth_client::is_transient(&status) && request.member.is_empty() && before.is_some() => {
                let answer = self.status_with_leader().await?;
                let leader = answer.get_ref().members.iter().find(|member| member.role() == member::Role::Leader);
                if leader.map(|leader| leader.id) == before { Err(status) } else { Ok(answer) }
            }
            answer => answer,
        }
    }

    type BackupStream = futures::stream::BoxStream<'static, Result<v1::BackupChunk, Status>>;

    async fn backup(&self, request: Request<v1::BackupRequest>) -> RpcResult<Self::BackupStream> {
        let caller = Caller::operator(&request)?;
        self.catch_up_unless(request.get_ref().stale).await?;
        self.record_action(caller.action("back up", "the ledger")).await;
        Ok(Response::new(self.backup_chunks().await?.boxed()))
    }

    async fn restore(&self, request: Request<Streaming<v1::RestoreChunk>>) -> RpcResult<v1::ClusterStatus> {
        let caller = Caller::operator(&request)?;
        self.restore_group(request.into_inner()).await?;
        self.record_action(caller.action("restore", "a backup")).await;
        self.group_status().await
    }

    async fn accept_time(&self, request: Request<v1::AcceptTimeRequest>) -> RpcResult<v1::ClusterStatus> {
        let (caller, request) = (Caller::operator(&request)?, request.into_inner());
        let mut leader = lead_or_forward!(self, caller, ClusterClient.accept_time(request));
        leader.record(caller.action("accept", "the clocks' time"));
        let write = caller.write("AcceptTime", &request.key, &request)?;
        leader.commit(UserCommand::AcceptTime { write }).await?;
        self.group_status().await
    }
}

impl Service {
    async fn policy(&self) -> RpcResult<v1::Policy> {
        self.read(|reader| Ok(v1::Policy::effective(reader.ledger().policy()))).await.map(Response::new)
    }

    async fn status_with_leader(&self) -> RpcResult<v1::ClusterStatus> {
        self.await_leader().await?;
        self.group_status().await
    }
}
