//! Turns a checked request into a decision of the leader, and the leader's rejection into a status.

use std::sync::Arc;

use berth_ledger::{AllocationId, Kind, Ledger, LogPaths, Refusal, Wish};
use berth_planner::{Draft, Rejection, Scheduler, StepGpus, StepLayout, StepNeeds, Write, Written};
use berth_proto::convert::{Malformed, name, names, required, step_parts};
use berth_proto::refusal::Reason;
use berth_proto::v1::{self, exec_request::Gpus};
use futures::TryFutureExt;
use futures::future::BoxFuture;
use prost::Message;
use tonic::Status;

use super::amending::targets_of;
use super::caller::Caller;
use super::{Service, describe, times};
use crate::leader::Leadership;

pub(super) fn status(rejection: Rejection) -> Status {
    let reason = match &rejection {
        Rejection::WindowTaken { earliest, blocked_by, .. } => {
            let window =
                earliest.iter().flat_map(|window| [("earliest_start", window.start), ("earliest_end", window.end)]);
            let blockers = Vec::from_iter(blocked_by.iter().map(AllocationId::to_string)).join(",");
            let facts = window.map(|(fact, time)| (fact, time.to_string())).chain([("blocked_by", blockers)]);
            return Reason::WindowTaken.with_facts(&rejection, facts);
        }
        Rejection::BadRequest(bad) if bad.is_malformed() => Reason::Malformed,
        Rejection::BadRequest(_) | Rejection::AgainstPolicy(_) => Reason::AgainstPolicy,
        Rejection::NeverFits(_) | Rejection::NotInReservation { .. } => Reason::NeverFits,
        Rejection::KeyReused { .. } => Reason::KeyReused,
        Rejection::NotLive(_) | Rejection::UnknownNode(_) | Rejection::UnknownGpu { .. } => Reason::NotFound,
        Rejection::UnknownTarget(_) | Rejection::UnknownTask { .. } => Reason::NotFound,
        Rejection::NotOwner { .. } => Reason::NotAllowed,
        Rejection::NameTaken(_) => Reason::NameTaken,
        Rejection::ClonedAgent { .. } => Reason::ClonedAgent,
        Rejection::SessionInUse(_) => return Status::unavailable(rejection.to_string()),
        Rejection::Superseded(_) => Reason::SessionReplaced,
        Rejection::Refused(Refusal::BadNode { .. }) | Rejection::BadPolicy(_) | Rejection::BadGraph(_) => {
            Reason::Malformed
        }
        Rejection::Refused(Refusal::KeptByAnotherStep(_)) | Rejection::TooManySteps { .. } => Reason::Busy,
        Rejection::KeyRefused(_) => Reason::KeyRefused,
        Rejection::Unfinished(cause) => return Status::unavailable(cause),
        Rejection::WrongState(_) | Rejection::Refused(_) => Reason::WrongState,
    };
    reason.because(rejection)
}

pub(super) fn wish(request: Option<v1::Request>) -> Result<Wish, Malformed> {
    let wish = Wish::try_from(request.unwrap_or_default())?;
    wish.validate().map_err(|bad| Malformed(bad.to_string()))?;
    if wish.terms.task.is_some() {
        return Err(Malformed::field("terms.task", "only the cluster sets it"));
    }
    Ok(wish)
}

fn draft(request: &v1::CreateRequest) -> Result<Draft, Malformed> {
    request.work.as_ref().map(v1::Work::validate).transpose()?;
    request.log_files.as_ref().map(v1::LogFiles::validate).transpose()?;
    let wish = wish(request.request.clone())?;
    let task_specs = wish.resources.nested.as_ref().map_or(0, |nested| nested.tasks.len());
    let or_default = |files: Option<v1::LogFiles>| match files.unwrap_or_default() {
        files if files.stdout.is_empty() && wish.terms.array.is_some() => {
            v1::LogFiles { stdout: LogPaths::DEFAULT_STDOUT_OF_ARRAY.into(), ..files }
        }
        files => files,
    };
    let kind = match (&request.work, request.log_files.clone()) {
        (Some(work), _)
            if work.commands().count() != task_specs.max(1) || task_specs > 0 && !work.script.is_empty() =>
        {
            return Err(Malformed::field("work", "give one command or script, or a command for each kind of task"));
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
            return Err(Malformed::field("log_files", "only a script, or a nested request's tasks, write to files"));
        }
        (Some(_), None) => Kind::StreamedJob,
        (None, None) => Kind::Reservation,
    };
    let default_name = if kind.is_job() { "job" } else { "reservation" };
    let name = name("name", if request.name.is_empty() { default_name } else { &request.name })?;
    let work_bytes = request.work.as_ref().map_or(0, Message::encoded_len) as u32;
    Ok(Draft { kind, name, wish, work_bytes })
}

fn step_layout(request: &v1::ExecRequest) -> Result<StepLayout, Malformed> {
    if request.cpus_per_task == Some(0) {
        return Err(Malformed::field("cpus_per_task", "a task needs at least one"));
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
    pub(super) async fn commit<T: Send + 'static>(
        &self,
        leadership: &Leadership,
        work: Option<v1::Work>,
        decide: impl FnOnce(&mut Scheduler) -> Result<T, Rejection> + Send + 'static,
    ) -> Result<Result<T, Rejection>, Status> {
        self.commit_and_finish(leadership, work, decide, |_, answer| answer).await
    }

    /// `finish` sees the ledger as it will be once the decision is committed.
    pub(super) fn commit_and_finish<T: 'static, A: Send + 'static>(
        &self,
        leadership: &Leadership,
        work: Option<v1::Work>,
        decide: impl FnOnce(&mut Scheduler) -> Result<T, Rejection> + Send + 'static,
        finish: impl FnOnce(&Ledger, T) -> A + Send + 'static,
    ) -> impl Future<Output = Result<Result<A, Rejection>, Status>> {
        let began = std::time::Instant::now();
        let finish = |scheduler: &Scheduler, decided: Result<T, Rejection>| {
            let ledger = scheduler.ledger();
            decided.map(|it| finish(ledger, it)).map_err(|rejection| rejection.in_utc(ledger.header().clock_offset))
        };
        let meter = &self.controller.replica.store.meters.write_seconds;
        let answer = leadership.decide(&self.controller, work, decide, finish);
        answer.inspect_ok(move |_| meter.observe(began.elapsed().as_secs_f64()))
    }

    /// The request is taken apart before the future is made, since a batch holds a thousand of these.
    pub(super) fn create_here<'a>(
        &'a self,
        leadership: &'a Leadership,
        caller: &Caller,
        mut request: v1::CreateRequest,
    ) -> Result<BoxFuture<'a, Result<Box<v1::Allocation>, Status>>, Status> {
        let write = caller.write("Create", &request.key, &request)?;
        times::to_ledger(leadership, times::of_request(&mut request.request));
        let draft = draft(&request)?;
        let described = move |id| async move { self.described(required("allocation", id)?).await.map(Box::new) };
        let terms = &draft.wish.terms;
        if terms.dependencies.items.iter().any(|it| it.target().is_some()) || terms.within.is_some() {
            return Ok(Box::pin(async move {
                if let Some(reservation) = draft.wish.terms.within {
                    self.check_not_awaited(reservation).await?;
                }
                self.name_delaying_tasks(&mut request.request).await?;
                let (targets, work) = (targets_of(&request.request), request.work);
                let draft = Draft { wish: wish(request.request)?, ..draft };
                let decide = move |fates| {
                    let (write, draft) = (write.clone(), draft.clone());
                    move |scheduler: &mut Scheduler| scheduler.create_recalling(&write, draft, fates)
                };
                let written = self.commit_recalling(leadership, work, targets, decide).await?;
                described(written.map_err(status)?.allocation).await
            }));
        }
        let create = move |scheduler: &mut Scheduler| Ok(scheduler.create(&write, draft)?.allocation);
        let describe_live = |ledger: &Ledger, id: Option<AllocationId>| {
            (id, id.and_then(|id| ledger.allocation(id)).map(|live| Box::new(describe(ledger, live))))
        };
        let created = self.commit_and_finish(leadership, request.work, create, describe_live);
        Ok(Box::pin(async move {
            let (id, live) = created.await?.map_err(status)?;
            match live {
                Some(live) => Ok(live),
                None => Box::pin(described(id)).await,
            }
        }))
    }

    /// Cancels or releases. What has ended already is returned as it is.
    pub(super) async fn end_here(
        &self,
        leadership: &Leadership,
        write: Write,
        id: AllocationId,
        end: impl FnOnce(&mut Scheduler, &Write) -> Result<Written, Rejection> + Send + 'static,
    ) -> Result<v1::Allocation, Status> {
        let writer = write.clone();
        match self.commit(leadership, None, move |scheduler| end(scheduler, &writer)).await? {
            Ok(_) => {}
            Err(Rejection::NotLive(_)) => write.check_may_manage(&*self.find(id).await?).map_err(status)?,
            Err(rejection) => return Err(status(rejection)),
        }
        self.described(id).await
    }

    pub(super) async fn exec_here(
        &self,
        leadership: &Leadership,
        caller: &Caller,
        request: v1::ExecRequest,
    ) -> Result<v1::Step, Status> {
        let (write, id) = (caller.write("Exec", &request.key, &request)?, AllocationId(request.id));
        let (layout, work) = (step_layout(&request)?, required("work", request.work)?);
        work.validate()?;
        if !work.script.is_empty() || !work.further_commands.is_empty() {
            return Err(Malformed::field("work", "a step runs one command, not a script").into());
        }
        let work_bytes = work.encoded_len() as u32;
        let decide = move |scheduler: &mut Scheduler| {
            let number = scheduler.exec(&write, id, &layout, work_bytes)?.step;
            let receipt = scheduler.ledger().receipt(write.key_digest());
            Ok((number, receipt.map(|receipt| step_parts(&receipt.step_tasks)).unwrap_or_default()))
        };
        let written = self.commit(leadership, Some(work), decide).await?;
        let allocation = self.find(id).await?;
        let (number, parts) = written.map_err(|rejection| match rejection {
            Rejection::NotLive(_) => Reason::WrongState
                .because(format!("allocation {id} cannot run this command: it is {}", allocation.state())),
            other => status(other),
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
