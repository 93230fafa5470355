//! Each call of `berth.v1.Allocations`: who may make it, and where it is answered.

use std::sync::atomic::{AtomicUsize, Ordering};

use berth_client::is_transient;
use berth_ledger::AllocationId;
use berth_planner::{SchedulerError, WriteContext};
use berth_proto::v1::allocations_client::AllocationsClient;
use berth_proto::v1::allocations_server::Allocations;
use berth_proto::v1::batch_create_response::result::Outcome;
use berth_proto::v1::{self, batch_create_response};
use tonic::{Request, Response, Status};

use super::cancel_matching::CancelOutcomes;
use super::create::describe_refusal;
use super::watch::WatchEvents;
use crate::api::auth::caller::Caller;
use crate::api::service::{LeaderCall, ReplyStream, RpcResult, Service, lead_or_forward};
use crate::clocks;
use crate::leader::core::UserCommand;
use crate::leader::runtime::rejection_status;

/// A batch's reply describes no more than this many nodes. Each takes some hundreds of bytes.
const MAX_NODES_PER_BATCH_REPLY: usize = 32_768;

#[tonic::async_trait]
impl Allocations for Service {
    async fn create(&self, request: Request<v1::CreateRequest>) -> RpcResult<v1::Allocation> {
        let (caller, request) = (Caller::of(&request)?, request.into_inner());
        let leader = lead_or_forward!(self, caller, AllocationsClient.create(request));
        Ok(Response::new(*self.create_here(&leader, &caller, request)?.await?))
    }

    async fn batch_create(&self, request: Request<v1::BatchCreateRequest>) -> RpcResult<v1::BatchCreateResponse> {
        let (caller, batch) = (Caller::of(&request)?, request.into_inner());
        let leader = lead_or_forward!(self, caller, AllocationsClient.batch_create(batch));
        let _permit = self.allowances.batch_permit(&caller.user).await;
        let creates = batch.requests.into_iter().map(|request| self.create_here(&leader, &caller, request));
        let nodes = AtomicUsize::new(0);
        let creates = creates.map(|create| async {
            let mut created = create?.await?;
            if nodes.fetch_add(created.nodes.len(), Ordering::Relaxed) > MAX_NODES_PER_BATCH_REPLY {
                created.nodes = Vec::new();
            }
            Ok(created)
        });
        // The futures run unconstrained, since tokio could otherwise pause some before they are queued, and so reorder
        // them.
        let results = tokio::task::unconstrained(futures::future::join_all(creates)).await;
        let results = results.into_iter().map(batch_result).collect::<Result<_, _>>()?;
        Ok(Response::new(v1::BatchCreateResponse { results }))
    }

    async fn get(&self, request: Request<v1::GetRequest>) -> RpcResult<v1::Allocation> {
        Caller::of(&request)?;
        let v1::GetRequest { id, stale, array_index, with_tasks } = request.into_inner();
        self.catch_up_unless(stale).await?;
        let mut allocation = self.get_described_task(AllocationId(id), array_index).await?;
        if with_tasks {
            // A job may have a million tasks, so this is work for a reader's thread.
            let tasks = move |allocation: &v1::Allocation| allocation.tasks_by_node().unwrap_or_default().concat();
            allocation = self.read(move |_| Ok(v1::Allocation { tasks: tasks(&allocation), ..allocation })).await?;
        }
        Ok(Response::new(allocation))
    }

    async fn list(&self, request: Request<v1::ListRequest>) -> RpcResult<v1::ListResponse> {
        Caller::of(&request)?;
        let request = request.into_inner();
        self.catch_up_unless(request.stale).await?;
        self.read(|reader| reader.list(request)).await.map(Response::new)
    }

    type WatchStream = WatchEvents;

    async fn watch(&self, request: Request<v1::WatchRequest>) -> RpcResult<Self::WatchStream> {
        self.start_watch(Caller::of(&request)?, request.into_inner()).await.map(Response::new)
    }

    async fn get_usage(&self, request: Request<v1::UsageRequest>) -> RpcResult<v1::UsageResponse> {
        Caller::of(&request)?;
        let request = request.into_inner();
        self.catch_up_unless(request.stale).await?;
        self.read(|reader| reader.usage(request, clocks::utc())).await.map(Response::new)
    }

    async fn cancel(&self, request: Request<v1::CancelRequest>) -> RpcResult<v1::Allocation> {
        self.cancel_as(Caller::of(&request)?, request.into_inner()).await
    }

    type CancelMatchingStream = CancelOutcomes;

    async fn cancel_matching(
        &self,
        request: Request<v1::CancelMatchingRequest>,
    ) -> RpcResult<Self::CancelMatchingStream> {
        let caller = Caller::of(&request)?;
        self.start_cancel_matching(caller, request.into_inner()).await.map(Response::new)
    }

    async fn hold(&self, request: Request<v1::HoldRequest>) -> RpcResult<v1::Allocation> {
        let (caller, request) = (Caller::of(&request)?, request.into_inner());
        let mut leader = lead_or_forward!(self, caller, AllocationsClient.hold(request));
        let id = AllocationId(request.id);
        self.check_not_awaited(id).await?;
        self.record_if_not_owner(&mut leader, &caller, "hold", id).await;
        let write = caller.write("Hold", &request.key, &request)?;
        leader.commit(UserCommand::Hold { write, id }).await?;
        self.get_described(id).await.map(Response::new)
    }

    async fn update(&self, request: Request<v1::UpdateRequest>) -> RpcResult<v1::Allocation> {
        let (caller, request) = (Caller::of(&request)?, request.into_inner());
        let mut leader = lead_or_forward!(self, caller, AllocationsClient.update(request));
        let id = AllocationId(request.id);
        self.check_not_awaited(id).await?;
        self.record_if_not_owner(&mut leader, &caller, "update", id).await;
        let write = caller.write("Update", &request.key, &request)?;
        self.update_here(&leader, write, request).await.map(Response::new)
    }

    async fn extend(&self, request: Request<v1::ExtendRequest>) -> RpcResult<v1::Allocation> {
        let (caller, request) = (Caller::of(&request)?, request.into_inner());
        let mut leader = lead_or_forward!(self, caller, AllocationsClient.extend(request));
        let id = AllocationId(request.id);
        self.check_not_awaited(id).await?;
        self.record_if_not_owner(&mut leader, &caller, "extend", id).await;
        let write = caller.write("Extend", &request.key, &request)?;
        self.extend_here(&leader, write, request).await.map(Response::new)
    }

    async fn release(&self, request: Request<v1::ReleaseRequest>) -> RpcResult<v1::Allocation> {
        let (caller, request) = (Caller::of(&request)?, request.into_inner());
        let mut leader = lead_or_forward!(self, caller, AllocationsClient.release(request));
        let id = AllocationId(request.id);
        self.check_not_awaited(id).await?;
        self.record_if_not_owner(&mut leader, &caller, "release", id).await;
        let write = caller.write("Release", &request.key, &request)?;
        self.end_allocation(&leader, &write, id, UserCommand::Release { write: write.clone(), id }).await?;
        self.get_described(id).await.map(Response::new)
    }

    async fn requeue(&self, request: Request<v1::RequeueRequest>) -> RpcResult<v1::Allocation> {
        let (caller, request) = (Caller::of(&request)?, request.into_inner());
        let mut leader = lead_or_forward!(self, caller, AllocationsClient.requeue(request));
        let id = AllocationId(request.id);
        self.record_if_not_owner(&mut leader, &caller, "requeue", id).await;
        let write = caller.write("Requeue", &request.key, &request)?;
        self.requeue_here(&leader, write, id, request.hold).await.map(Response::new)
    }

    async fn plan(&self, request: Request<v1::PlanRequest>) -> RpcResult<v1::Allocation> {
        let (caller, request) = (Caller::of(&request)?, request.into_inner());
        let leader = lead_or_forward!(self, caller, AllocationsClient.plan(request));
        self.plan_here(&leader, caller, request).await.map(Response::new)
    }

    async fn exec(&self, request: Request<v1::ExecRequest>) -> RpcResult<v1::Step> {
        let (caller, request) = (Caller::of(&request)?, request.into_inner());
        let leader = lead_or_forward!(self, caller, AllocationsClient.exec(request));
        self.check_not_awaited(AllocationId(request.id)).await?;
        let write = caller.write("Exec", &request.key, &request)?;
        self.exec_here(&leader, write, request).await.map(Response::new)
    }

    async fn exec_inherited(&self, request: Request<v1::ExecInheritedRequest>) -> RpcResult<v1::Step> {
        let (caller, request) = (Caller::of(&request)?, request.into_inner());
        let leader = lead_or_forward!(self, caller, AllocationsClient.exec_inherited(request));
        self.check_not_awaited(AllocationId(request.id)).await?;
        let write = caller.write("ExecInherited", &request.key, &request)?;
        self.exec_inherited_here(&leader, write, request).await.map(Response::new)
    }

    type LogsStream = ReplyStream<v1::Output>;

    async fn logs(&self, request: Request<v1::LogsRequest>) -> RpcResult<Self::LogsStream> {
        self.start_logs(Caller::of(&request)?, request.into_inner()).await.map(Response::new)
    }

    type SendInputStream = ReplyStream<v1::InputReceipt>;

    async fn send_input(&self, request: Request<tonic::Streaming<v1::Input>>) -> RpcResult<Self::SendInputStream> {
        self.start_input(Caller::of(&request)?, request.into_inner()).await.map(Response::new)
    }
}

impl Service {
    pub async fn cancel_as(&self, caller: Caller, request: v1::CancelRequest) -> RpcResult<v1::Allocation> {
        let mut leader = lead_or_forward!(self, caller, AllocationsClient.cancel(request));
        let id = AllocationId(request.id);
        self.check_not_awaited(id).await?;
        self.record_if_not_owner(&mut leader, &caller, "cancel", id).await;
        let write = caller.write("Cancel", &request.key, &request)?;
        let cancel = match request.array_index {
            None => UserCommand::Cancel { write: write.clone(), id, step: request.step },
            Some(index) => UserCommand::CancelTask { write: write.clone(), array: id, index },
        };
        self.end_allocation(&leader, &write, id, cancel).await?;
        self.get_described_task(id, request.array_index).await.map(Response::new)
    }

    /// What operators do with their own allocations is no more than any user does, so it is not recorded.
    async fn record_if_not_owner(&self, leader: &mut LeaderCall<'_>, caller: &Caller, verb: &str, id: AllocationId) {
        if caller.is_operator
            && let Ok(allocation) = self.find(id).await
            && allocation.submission.user != caller.user
        {
            leader.record(caller.action(verb, format!("allocation {id} of {}", allocation.submission.user)));
        }
    }

    /// Executes a cancel or a release. It is no error if the allocation has ended already.
    async fn end_allocation(
        &self,
        leader: &LeaderCall<'_>,
        write: &WriteContext,
        id: AllocationId,
        command: UserCommand,
    ) -> Result<(), Status> {
        match leader.execute(command).await? {
            Ok(_) => Ok(()),
            Err(SchedulerError::NotLive(_)) => write.check_may_manage(&*self.find(id).await?).map_err(rejection_status),
            Err(rejection) => Err(rejection_status(rejection)),
        }
    }
}

/// One unknown outcome fails the whole call, which is safe to repeat.
fn batch_result(result: Result<Box<v1::Allocation>, Status>) -> Result<batch_create_response::Result, Status> {
    let outcome = match result {
        Ok(allocation) => Outcome::Allocation(allocation),
        Err(status) if is_transient(&status) => return Err(status),
        Err(status) => Outcome::Refused(describe_refusal(&status)),
    };
    Ok(batch_create_response::Result { outcome: Some(outcome) })
}
