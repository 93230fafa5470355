//! Turns a checked request into a decision of the leader, and the leader's rejection into a status.

use std::sync::Arc;

use berth_ledger::{AllocationId, ApplyError, Kind, Ledger, LogPaths, RequestSpec};
use berth_planner::{
    Scheduler, SchedulerError, StepGpus, StepLayout, StepNeeds, SubmissionDraft, WriteContext, WriteResult,
};
use berth_proto::convert::{InvalidMessage, name, names, required, step_parts};
use berth_proto::refusal::Reason;
use berth_proto::v1::{self, exec_request::Gpus};
use futures::TryFutureExt;
use futures::future::BoxFuture;
use prost::Message;
use tonic::Status;

use super::update::dependency_targets;
use crate::api::auth::caller::Caller;
use crate::api::{Service, describe};
use crate::leader::Leadership;
use crate::query::times;

pub fn rejection_status(rejection: SchedulerError) -> Status {
    let reason = match &rejection {
        SchedulerError::WindowTaken { earliest, blocked_by, .. } => {
            let window =
                earliest.iter().flat_map(|window| [("earliest_start", window.start), ("earliest_end", window.end)]);
            let blockers = Vec::from_iter(blocked_by.iter().map(AllocationId::to_string)).join(",");
            let facts = window.map(|(fact, time)| (fact, time.to_string())).chain([("blocked_by", blockers)]);
            return Reason::WindowTaken.status_with_metadata(&rejection, facts);
        }
        SchedulerError::InvalidRequest(bad) if bad.is_malformed() => Reason::Malformed,
        SchedulerError::InvalidRequest(_) | SchedulerError::AgainstPolicy(_) => Reason::AgainstPolicy,
        SchedulerError::NeverFits(_) | SchedulerError::NotInReservation { .. } => Reason::NeverFits,
        SchedulerError::KeyReused { .. } => Reason::KeyReused,
        SchedulerError::NotLive(_) | SchedulerError::UnknownNode(_) | SchedulerError::UnknownGpu { .. } => {
            Reason::NotFound
        }
        SchedulerError::UnknownTarget(_) | SchedulerError::UnknownTask { .. } => Reason::NotFound,
        SchedulerError::NotOwner { .. } => Reason::NotAllowed,
        SchedulerError::NameTaken(_) => Reason::NameTaken,
        SchedulerError::ClonedAgent { .. } => Reason::ClonedAgent,
        SchedulerError::SessionInUse(_) => return Status::unavailable(rejection.to_string()),
        SchedulerError::Superseded(_) => Reason::SessionReplaced,
        SchedulerError::Refused(ApplyError::InvalidNode { .. })
        | SchedulerError::InvalidPolicy(_)
        | SchedulerError::InvalidGraph(_) => Reason::Malformed,
        SchedulerError::Refused(ApplyError::StepDevicesBusy(_)) | SchedulerError::TooManySteps { .. } => Reason::Busy,
        SchedulerError::KeyRefused(_) => Reason::KeyRefused,
        SchedulerError::Unfinished(cause) => return Status::unavailable(cause),
        SchedulerError::WrongState(_) | SchedulerError::Refused(_) => Reason::WrongState,
    };
    reason.status(rejection)
}

pub fn parse_spec(request: Option<v1::Request>) -> Result<RequestSpec, InvalidMessage> {
    let wish = RequestSpec::try_from(request.unwrap_or_default())?;
    wish.validate().map_err(|bad| InvalidMessage(bad.to_string()))?;
    if wish.options.task.is_some() {
        return Err(InvalidMessage::field("terms.task", "only the cluster sets it"));
    }
    Ok(wish)
}

fn parse_draft(request: &v1::CreateRequest) -> Result<SubmissionDraft, InvalidMessage> {
    request.work.as_ref().map(v1::Work::validate).transpose()?;
    request.log_files.as_ref().map(v1::LogFiles::validate).transpose()?;
    let wish = parse_spec(request.request.clone())?;
    let task_specs = wish.resources.nested.as_ref().map_or(0, |nested| nested.tasks.len());
    let or_default = |files: Option<v1::LogFiles>| match files.unwrap_or_default() {
        files if files.stdout.is_empty() && wish.options.array.is_some() => {
            v1::LogFiles { stdout: LogPaths::DEFAULT_STDOUT_OF_ARRAY.into(), ..files }
        }
        files => files,
    };
    let kind = match (&request.work, request.log_files.clone()) {
        (Some(work), _)
            if work.commands().count() != task_specs.max(1) || task_specs > 0 && !work.script.is_empty() =>
        {
            return Err(InvalidMessage::field(
                "work",
                "give one command or script, or a command for each kind of task",
            ));
        }
        (Some(work), files) if !work.script.is_empty() => {
            Kind::BatchJob(Arc::new(or_default(files).decode(work.directory.clone())))
        }
        // One node emptying a shared file would lose what another has written.
        (Some(work), Some(files)) if task_specs > 0 => {
            let files = v1::LogFiles { append: true, ..or_default(Some(files)) };
            Kind::BatchJob(Arc::new(files.decode(work.directory.clone())))
        }
        (_, Some(_)) => {
            return Err(InvalidMessage::field(
                "log_files",
                "only a script, or a nested request's tasks, write to files",
            ));
        }
        (Some(_), None) => Kind::StreamedJob,
        (None, None) => Kind::Reservation,
    };
    let default_name = if kind.is_job() { "job" } else { "reservation" };
    let name = name("name", if request.name.is_empty() { default_name } else { &request.name })?;
    let work_bytes = request.work.as_ref().map_or(0, Message::encoded_len) as u32;
    Ok(SubmissionDraft { kind, name, spec: wish, work_bytes })
}

fn parse_step_layout(request: &v1::ExecRequest) -> Result<StepLayout, InvalidMessage> {
    if request.cpus_per_task == Some(0) {
        return Err(InvalidMessage::field("cpus_per_task", "a task needs at least one"));
    }
    let gpus = match request.gpus {
        None => StepGpus::All,
        Some(Gpus::TotalGpus(total)) => StepGpus::Total(total),
        Some(Gpus::GpusPerNode(each)) => StepGpus::PerNode(each),
        Some(Gpus::GpusPerTask(each)) => StepGpus::PerTask(each),
    };
    let gpu_type = (!request.gpu_type.is_empty()).then(|| name("gpu_type", &request.gpu_type)).transpose()?;
    Ok(StepLayout {
        named_nodes: names("named_nodes", &request.named_nodes)?,
        nodes: request.nodes,
        tasks: request.tasks,
        needs: StepNeeds { cpus_per_task: request.cpus_per_task, gpus, gpu_type, exclusive: request.exclusive },
    })
}

impl Service {
    /// Returns once the decision is committed, or its rejection is known to be up to date.
    pub async fn commit<T: Send + 'static>(
        &self,
        leadership: &Leadership,
        work: Option<v1::Work>,
        decide: impl FnOnce(&mut Scheduler) -> Result<T, SchedulerError> + Send + 'static,
    ) -> Result<Result<T, SchedulerError>, Status> {
        self.commit_and_finish(leadership, work, decide, |_, answer| answer).await
    }

    /// `finish` sees the ledger as it will be once the decision is committed.
    pub fn commit_and_finish<T: 'static, A: Send + 'static>(
        &self,
        leadership: &Leadership,
        work: Option<v1::Work>,
        decide: impl FnOnce(&mut Scheduler) -> Result<T, SchedulerError> + Send + 'static,
        finish: impl FnOnce(&Ledger, T) -> A + Send + 'static,
    ) -> impl Future<Output = Result<Result<A, SchedulerError>, Status>> {
        let began = std::time::Instant::now();
        let finish = |scheduler: &Scheduler, decided: Result<T, SchedulerError>| {
            let ledger = scheduler.ledger();
            decided.map(|it| finish(ledger, it)).map_err(|rejection| rejection.in_utc(ledger.header().clock_offset))
        };
        let meter = &self.controller.replica.store.meters.write_seconds;
        let answer = leadership.decide(&self.controller, work, decide, finish);
        answer.inspect_ok(move |_| meter.observe(began.elapsed().as_secs_f64()))
    }

    /// The request is taken apart before the future is made, since a batch holds a thousand of these.
    pub fn create_here<'a>(
        &'a self,
        leadership: &'a Leadership,
        caller: &Caller,
        mut request: v1::CreateRequest,
    ) -> Result<BoxFuture<'a, Result<Box<v1::Allocation>, Status>>, Status> {
        let write = caller.write("Create", &request.key, &request)?;
        times::to_ledger(leadership, times::of_request(&mut request.request));
        let draft = parse_draft(&request)?;
        let described = move |id| async move { self.get_described(required("allocation", id)?).await.map(Box::new) };
        let terms = &draft.spec.options;
        if terms.dependencies.items.iter().any(|it| it.target().is_some()) || terms.within.is_some() {
            return Ok(Box::pin(async move {
                if let Some(reservation) = draft.spec.options.within {
                    self.check_not_awaited(reservation).await?;
                }
                self.resolve_delayed_task_ids(&mut request.request).await?;
                let (targets, work) = (dependency_targets(&request.request), request.work);
                let draft = SubmissionDraft { spec: parse_spec(request.request)?, ..draft };
                let decide = move |fates| {
                    let (write, draft) = (write.clone(), draft.clone());
                    move |scheduler: &mut Scheduler| scheduler.submit_with_dependencies(&write, draft, fates)
                };
                let written = self.commit_recalling(leadership, work, targets, decide).await?;
                described(written.map_err(rejection_status)?.allocation).await
            }));
        }
        let create = move |scheduler: &mut Scheduler| Ok(scheduler.submit(&write, draft)?.allocation);
        let describe_live = |ledger: &Ledger, id: Option<AllocationId>| {
            (id, id.and_then(|id| ledger.allocation(id)).map(|live| Box::new(describe(ledger, live))))
        };
        let created = self.commit_and_finish(leadership, request.work, create, describe_live);
        Ok(Box::pin(async move {
            let (id, live) = created.await?.map_err(rejection_status)?;
            match live {
                Some(live) => Ok(live),
                None => Box::pin(described(id)).await,
            }
        }))
    }

    /// Cancels or releases. What has ended already is returned as it is.
    pub async fn end_here(
        &self,
        leadership: &Leadership,
        write: WriteContext,
        id: AllocationId,
        end: impl FnOnce(&mut Scheduler, &WriteContext) -> Result<WriteResult, SchedulerError> + Send + 'static,
    ) -> Result<v1::Allocation, Status> {
        let writer = write.clone();
        match self.commit(leadership, None, move |scheduler| end(scheduler, &writer)).await? {
            Ok(_) => {}
            Err(SchedulerError::NotLive(_)) => {
                write.check_may_manage(&*self.find(id).await?).map_err(rejection_status)?
            }
            Err(rejection) => return Err(rejection_status(rejection)),
        }
        self.get_described(id).await
    }

    pub async fn exec_here(
        &self,
        leadership: &Leadership,
        caller: &Caller,
        request: v1::ExecRequest,
    ) -> Result<v1::Step, Status> {
        let (write, id) = (caller.write("Exec", &request.key, &request)?, AllocationId(request.id));
        let (layout, work) = (parse_step_layout(&request)?, required("work", request.work)?);
        work.validate()?;
        if !work.script.is_empty() || !work.further_commands.is_empty() {
            return Err(InvalidMessage::field("work", "a step runs one command, not a script").into());
        }
        let work_bytes = work.encoded_len() as u32;
        let decide = move |scheduler: &mut Scheduler| {
            let number = scheduler.exec(&write, id, &layout, work_bytes)?.step;
            let receipt = scheduler.ledger().idempotency_record(write.key_digest());
            Ok((number, receipt.map(|receipt| step_parts(&receipt.step_tasks)).unwrap_or_default()))
        };
        let written = self.commit(leadership, Some(work), decide).await?;
        let allocation = self.find(id).await?;
        let (number, parts) = written.map_err(|rejection| match rejection {
            SchedulerError::NotLive(_) => Reason::WrongState
                .status(format!("allocation {id} cannot run this command: it is {}", allocation.state())),
            other => rejection_status(other),
        })?;
        Ok(v1::Step {
            number,
            parts,
            portions: Vec::new(),
            work_bytes,
            slurm_number: allocation.submission.slurm_step_number(number),
        })
    }
}
