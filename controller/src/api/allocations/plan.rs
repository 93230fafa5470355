//! Plan, which searches a snapshot of the leader's view, off the scheduler's thread.

use berth_ledger::Kind;
use berth_planner::{PlanContext, SubmissionDraft};
use berth_proto::convert::name;
use berth_proto::v1;
use tonic::Status;

use super::create::parse_spec;
use crate::api::auth::caller::Caller;
use crate::api::service::{LeaderCall, Service, task_failure_status, unexpected_outcome};
use crate::leader::core::{Outcome, UserCommand};
use crate::leader::runtime::rejection_status;
use crate::query::{describe_plan, times};

impl Service {
    pub async fn plan_here(
        &self,
        leader: &LeaderCall<'_>,
        caller: Caller,
        mut request: v1::PlanRequest,
    ) -> Result<v1::Allocation, Status> {
        leader.to_ledger_time(times::of_request(&mut request.request));
        let kind = if request.reservation { Kind::Reservation } else { Kind::StreamedJob };
        let draft = SubmissionDraft::new(kind, name("name", "plan")?, parse_spec(request.request)?);
        let permit = self.allowances.of(caller.user.as_str()).plan_permit().await;
        let Outcome::View { ledger, now } = leader.commit(UserCommand::CopyView).await? else {
            return Err(unexpected_outcome());
        };
        let planned = tokio::task::spawn_blocking(move || {
            let _permit = permit;
            describe_plan(PlanContext::of(&ledger, now), caller.user, caller.is_operator, draft)
        });
        planned.await.map_err(task_failure_status)?.map_err(rejection_status)
    }
}
