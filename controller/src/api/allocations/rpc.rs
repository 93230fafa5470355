//! `berth.v1.Allocations`.

use berth_client::is_transient;
use berth_ledger::{AllocationId, Kind};
use berth_planner::{Alternative, PlanContext, Scheduler, SubmissionDraft, alternatives, preview};
use berth_proto::convert::{InvalidMessage, name, timestamp};
use berth_proto::v1::allocations_client::AllocationsClient;
use berth_proto::v1::allocations_server::Allocations;
use berth_proto::v1::batch_create_response::{self, result::Outcome};
use berth_proto::{refusal, v1};
use tonic::{Request, Response, Status};

use super::create::{parse_spec, rejection_status};
use super::list;
use crate::api::auth::caller::Caller;
use crate::api::service::routing::lead_or_forward;
use crate::api::{ReplyStream, RpcResult, Service};

const MAX_BATCH_SIZE: usize = 1000;

#[tonic::async_trait]
impl Allocations for Service {
    async fn create(&self, request: Request<v1::CreateRequest>) -> RpcResult<v1::Allocation> {
        let (caller, request) = (Caller::of(&request)?, request.into_inner());
        let leadership = lead_or_forward!(self, caller, AllocationsClient.create(request));
        Ok(Response::new(*self.create_here(&leadership, &caller, request)?.await?))
    }

    async fn batch_create(&self, request: Request<v1::BatchCreateRequest>) -> RpcResult<v1::BatchCreateResponse> {
        let (caller, batch) = (Caller::of(&request)?, request.into_inner());
        if batch.requests.len() > MAX_BATCH_SIZE {
            let cause = format!("there are {}; the limit is {MAX_BATCH_SIZE}", batch.requests.len());
            return Err(InvalidMessage::field("requests", cause).into());
        }
        let leadership = lead_or_forward!(self, caller, AllocationsClient.batch_create(batch));
        let _turn = self.allowances.batch_permit(&caller.user).await;
        let creates = batch.requests.into_iter().map(|request| self.create_here(&leadership, &caller, request));
        let creates = creates.map(|create| async { create?.await });
        // Unconstrained, or tokio could pause some of them before they queue, and so change their order.
        let results = tokio::task::unconstrained(futures::future::join_all(creates)).await;
        let results = results.into_iter().map(batch_result).collect::<Result<_, _>>()?;
        Ok(Response::new(v1::BatchCreateResponse { results }))
    }

    async fn get(&self, request: Request<v1::GetRequest>) -> RpcResult<v1::Allocation> {
        Caller::of(&request)?;
        self.catch_up_unless(request.get_ref().stale).await?;
        self.get_described_task(AllocationId(request.get_ref().id), request.get_ref().array_index)
            .await
            .map(Response::new)
    }

    async fn list(&self, request: Request<v1::ListRequest>) -> RpcResult<v1::ListResponse> {
        let _turn = self.allowances.costly_call_permit(&Caller::of(&request)?.user).await;
        self.list_page(request.into_inner()).await.map(Response::new)
    }

    type WatchStream = ReplyStream<v1::WatchEvent>;

    async fn watch(&self, request: Request<v1::WatchRequest>) -> RpcResult<Self::WatchStream> {
        Caller::of(&request)?;
        self.start_watch(request.into_inner()).await.map(Response::new)
    }

    async fn cancel(&self, request: Request<v1::CancelRequest>) -> RpcResult<v1::Allocation> {
        let (caller, request) = (Caller::of(&request)?, request.into_inner());
        let leadership = lead_or_forward!(self, caller, AllocationsClient.cancel(request));
        self.check_not_awaited(AllocationId(request.id)).await?;
        self.note_if_anothers(&caller, "cancel", AllocationId(request.id)).await;
        let (write, id, step) =
            (caller.write("Cancel", &request.key, &request)?, AllocationId(request.id), request.step);
        let Some(index) = request.array_index else {
            let cancel = move |scheduler: &mut Scheduler, write: &_| scheduler.cancel(write, id, step);
            return self.end_here(&leadership, write, id, cancel).await.map(Response::new);
        };
        self.end_here(&leadership, write, id, move |scheduler, write| scheduler.cancel_task(write, id, index)).await?;
        self.get_described_task(id, Some(index)).await.map(Response::new)
    }

    async fn hold(&self, request: Request<v1::HoldRequest>) -> RpcResult<v1::Allocation> {
        let (caller, request) = (Caller::of(&request)?, request.into_inner());
        let leadership = lead_or_forward!(self, caller, AllocationsClient.hold(request));
        self.check_not_awaited(AllocationId(request.id)).await?;
        self.note_if_anothers(&caller, "hold", AllocationId(request.id)).await;
        let (write, id) = (caller.write("Hold", &request.key, &request)?, AllocationId(request.id));
        self.commit(&leadership, None, move |scheduler| scheduler.hold(&write, id)).await?.map_err(rejection_status)?;
        self.get_described(id).await.map(Response::new)
    }

    async fn update(&self, request: Request<v1::UpdateRequest>) -> RpcResult<v1::Allocation> {
        let (caller, request) = (Caller::of(&request)?, request.into_inner());
        let leadership = lead_or_forward!(self, caller, AllocationsClient.update(request));
        self.check_not_awaited(AllocationId(request.id)).await?;
        self.note_if_anothers(&caller, "update", AllocationId(request.id)).await;
        let write = caller.write("Update", &request.key, &request)?;
        self.update_here(&leadership, write, request).await.map(Response::new)
    }

    async fn extend(&self, request: Request<v1::ExtendRequest>) -> RpcResult<v1::Allocation> {
        let (caller, request) = (Caller::of(&request)?, request.into_inner());
        let leadership = lead_or_forward!(self, caller, AllocationsClient.extend(request));
        self.check_not_awaited(AllocationId(request.id)).await?;
        self.note_if_anothers(&caller, "extend", AllocationId(request.id)).await;
        let write = caller.write("Extend", &request.key, &request)?;
        self.extend_here(&leadership, write, request).await.map(Response::new)
    }

    async fn release(&self, request: Request<v1::ReleaseRequest>) -> RpcResult<v1::Allocation> {
        let (caller, request) = (Caller::of(&request)?, request.into_inner());
        let leadership = lead_or_forward!(self, caller, AllocationsClient.release(request));
        self.check_not_awaited(AllocationId(request.id)).await?;
        self.note_if_anothers(&caller, "release", AllocationId(request.id)).await;
        let (write, id) = (caller.write("Release", &request.key, &request)?, AllocationId(request.id));
        self.end_here(&leadership, write, id, move |scheduler, write| scheduler.release(write, id))
            .await
            .map(Response::new)
    }

    async fn requeue(&self, request: Request<v1::RequeueRequest>) -> RpcResult<v1::Allocation> {
        let (caller, request) = (Caller::of(&request)?, request.into_inner());
        let leadership = lead_or_forward!(self, caller, AllocationsClient.requeue(request));
        self.note_if_anothers(&caller, "requeue", AllocationId(request.id)).await;
        let write = caller.write("Requeue", &request.key, &request)?;
        self.requeue_here(&leadership, write, AllocationId(request.id), request.hold).await.map(Response::new)
    }

    async fn plan(&self, request: Request<v1::PlanRequest>) -> RpcResult<v1::Allocation> {
        let (caller, mut request) = (Caller::of(&request)?, request.into_inner());
        let leadership = lead_or_forward!(self, caller, AllocationsClient.plan(request));
        let _turn = self.allowances.costly_call_permit(&caller.user).await;
        crate::query::times::to_ledger(&leadership, crate::query::times::of_request(&mut request.request));
        let kind = if request.reservation { Kind::Reservation } else { Kind::StreamedJob };
        let draft = SubmissionDraft::new(kind, name("name", "plan")?, parse_spec(request.request)?);
        let planned = self.commit(&leadership, None, move |scheduler| {
            let site = PlanContext::of(scheduler.ledger(), scheduler.now());
            let (allocation, explanation) = preview(site, caller.user, caller.is_operator, draft)?;
            let in_utc = |time| Some(timestamp(site.ledger.header().clock_offset.to_utc(time)));
            let sooner = |Alternative { flags, start }| v1::Alternative { flags, start: in_utc(start) };
            let alternatives = alternatives(site, &allocation).into_iter().map(sooner).collect();
            Ok(v1::Allocation {
                key: String::new(),
                alternatives,
                ..list::describe_with(site, &allocation, explanation)
            })
        });
        planned.await?.map(Response::new).map_err(rejection_status)
    }

    async fn exec(&self, request: Request<v1::ExecRequest>) -> RpcResult<v1::Step> {
        let (caller, request) = (Caller::of(&request)?, request.into_inner());
        let leadership = lead_or_forward!(self, caller, AllocationsClient.exec(request));
        self.check_not_awaited(AllocationId(request.id)).await?;
        self.exec_here(&leadership, &caller, request).await.map(Response::new)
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

/// One unknown outcome fails the whole call, which is safe to repeat.
fn batch_result(result: Result<Box<v1::Allocation>, Status>) -> Result<batch_create_response::Result, Status> {
    let outcome = match result {
        Ok(allocation) => Outcome::Allocation(allocation),
        Err(status) if is_transient(&status) => return Err(status),
        Err(status) => {
            let (reason, metadata) = refusal::details(&status);
            let (code, message) = (status.code().into(), status.message().to_owned());
            Outcome::Refused(batch_create_response::Refused {
                code,
                message,
                reason,
                metadata: metadata.into_iter().collect(),
            })
        }
    };
    Ok(batch_create_response::Result { outcome: Some(outcome) })
}
