//! Create: checks a new request, and gives it to the leader.

use std::sync::Arc;

use berth_ledger::{Kind, LogPaths, RequestSpec};
use berth_planner::{SubmissionDraft, WriteContext};
use berth_proto::convert::{InvalidMessage, name, required};
use berth_proto::{refusal, v1};
use futures::future::BoxFuture;
use prost::Message;
use tonic::Status;

use super::dependencies::dependency_targets;
use crate::api::auth::caller::Caller;
use crate::api::service::{LeaderCall, Service, unexpected_outcome};
use crate::leader::core::{Outcome, UserCommand};
use crate::leader::runtime::rejection_status;
use crate::query::times;

pub fn parse_spec(request: Option<v1::Request>) -> Result<RequestSpec, InvalidMessage> {
    let spec = RequestSpec::try_from(request.unwrap_or_default())?;
    spec.validate().map_err(InvalidMessage::from)?;
    if spec.options.task.is_some() {
        return Err(InvalidMessage::field("terms.task", "only the cluster sets it"));
    }
    Ok(spec)
}

fn parse_draft(request: &v1::CreateRequest) -> Result<SubmissionDraft, InvalidMessage> {
    request.work.as_ref().map(v1::Work::validate).transpose()?;
    request.log_files.as_ref().map(v1::LogFiles::validate).transpose()?;
    let spec = parse_spec(request.request.clone())?;
    let kind = parse_kind(request, &spec)?;
    let default_name = if kind.is_job() { "job" } else { "reservation" };
    let name = name("name", if request.name.is_empty() { default_name } else { &request.name })?;
    let work_bytes = request.work.as_ref().map_or(0, Message::encoded_len) as u32;
    Ok(SubmissionDraft { kind, name, spec, work_bytes })
}

/// A request with no work is a reservation. A job's output goes to files if it has a script, or nested tasks and paths.
fn parse_kind(request: &v1::CreateRequest, spec: &RequestSpec) -> Result<Kind, InvalidMessage> {
    let task_kinds = spec.resources.nested.as_ref().map_or(0, |nested| nested.tasks.len());
    let has_script = request.work.as_ref().is_some_and(|work| !work.script.is_empty());
    let batch_job = |work: &v1::Work, mut files: v1::LogFiles| {
        if files.stdout.is_empty() && spec.options.array.is_some() {
            files.stdout = LogPaths::DEFAULT_STDOUT_OF_ARRAY.into();
        }
        Kind::BatchJob(Arc::new(files.decode(work.directory.clone())))
    };
    match (&request.work, request.log_files.clone()) {
        (Some(work), _) if work.commands().count() != task_kinds.max(1) || task_kinds > 0 && has_script => {
            Err(InvalidMessage::field("work", "give one command or script, or a command for each kind of task"))
        }
        (Some(work), files) if has_script => Ok(batch_job(work, files.unwrap_or_default())),
        // One node emptying a shared file would lose what another has written.
        (Some(work), Some(files)) if task_kinds > 0 => Ok(batch_job(work, v1::LogFiles { append: true, ..files })),
        (_, Some(_)) => {
            Err(InvalidMessage::field("log_files", "only a script, or a nested request's tasks, write to files"))
        }
        (Some(_), None) => Ok(Kind::StreamedJob),
        (None, None) => Ok(Kind::Reservation),
    }
}

impl Service {
    /// The request is taken apart before the future is made, since a batch holds a thousand of these futures.
    pub fn create_here<'a>(
        &'a self,
        leader: &'a LeaderCall<'_>,
        caller: &Caller,
        mut request: v1::CreateRequest,
    ) -> Result<BoxFuture<'a, Result<Box<v1::Allocation>, Status>>, Status> {
        let write = caller.write("Create", &request.key, &request)?;
        leader.to_ledger_time(times::of_request(&mut request.request));
        let draft = parse_draft(&request)?;
        let options = &draft.spec.options;
        let has_targets = options.dependencies.items.iter().any(|dependency| dependency.target().is_some());
        if has_targets || options.within.is_some() {
            return Ok(Box::pin(self.create_naming_others(leader, write, draft, request)));
        }
        let result = leader.execute(UserCommand::Submit { write, draft, work: request.work, ended: Vec::new() });
        Ok(Box::pin(async move {
            let outcome = result.await?.map_err(rejection_status)?;
            self.describe_submitted(outcome).await
        }))
    }

    /// For a job that depends on other allocations or runs inside one. Those may have to be read from the history.
    async fn create_naming_others(
        &self,
        leader: &LeaderCall<'_>,
        write: WriteContext,
        mut draft: SubmissionDraft,
        request: v1::CreateRequest,
    ) -> Result<Box<v1::Allocation>, Status> {
        if let Some(reservation) = draft.spec.options.within {
            self.check_not_awaited(reservation).await?;
        }
        let v1::CreateRequest { mut request, work, .. } = request;
        self.resolve_delayed_task_ids(&mut request).await?;
        let targets = dependency_targets(&request);
        draft.spec = parse_spec(request)?;
        let submit =
            |ended| UserCommand::Submit { write: write.clone(), draft: draft.clone(), work: work.clone(), ended };
        let outcome = self.execute_with_dependencies(leader, targets, submit).await?;
        self.describe_submitted(outcome).await
    }

    async fn describe_submitted(&self, outcome: Outcome) -> Result<Box<v1::Allocation>, Status> {
        match outcome {
            Outcome::Submitted { live: Some(live), .. } => Ok(live),
            // The future is boxed so that this rare case does not enlarge all the others.
            Outcome::Submitted { written, live: None } => {
                Box::pin(self.get_described(required("allocation", written.allocation)?)).await.map(Box::new)
            }
            _ => Err(unexpected_outcome()),
        }
    }
}

/// A refusal as a message, for calls that report several outcomes.
pub fn describe_refusal(status: &Status) -> v1::batch_create_response::Refused {
    let (reason, metadata) = refusal::details(status);
    let (code, message) = (status.code().into(), status.message().to_owned());
    v1::batch_create_response::Refused { code, message, reason, metadata: metadata.into_iter().collect() }
}
