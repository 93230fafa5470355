//! An allocation and its parts in their stored form.

use std::sync::Arc;

use berth_ledger::{
    Allocation, AllocationId, AllocationRecord, Claims, Epoch, GpuAmount, JobHold, Kind, Outcome, Phase, Placement,
    Promise, Run, Span, State, Step, Submission, Time, Window,
};
use berth_proto::convert::{InvalidMessage, decode_each, required, stored_name};
use berth_proto::v1;

use super::nested::nested;
use crate::schema::store;

impl From<&Submission> for store::Submission {
    fn from(submission: &Submission) -> Self {
        let paths = if let Kind::BatchJob(paths) = &submission.kind { Some(&**paths) } else { None };
        Self {
            user: submission.user.to_string(),
            name: submission.name.to_string(),
            key: submission.key.to_string(),
            request: Some((&*submission.request).into()),
            is_job: submission.kind.is_job(),
            is_maintenance: submission.kind == Kind::Maintenance,
            log_files: paths.map(Into::into),
            directory: paths.map(|paths| paths.directory.clone()).unwrap_or_default(),
            by_operator: submission.by_operator,
            work_bytes: submission.work_bytes,
            repeats_resources: false,
        }
    }
}

impl TryFrom<store::Submission> for Submission {
    type Error = InvalidMessage;

    fn try_from(stored: store::Submission) -> Result<Self, InvalidMessage> {
        Ok(Self {
            kind: match stored.log_files {
                Some(files) => Kind::BatchJob(Arc::new(files.decode(stored.directory))),
                None if stored.is_job => Kind::StreamedJob,
                None if stored.is_maintenance => Kind::Maintenance,
                None => Kind::Reservation,
            },
            user: stored_name("user", &stored.user)?,
            name: stored_name("name", &stored.name)?,
            key: stored_name("key", &stored.key)?,
            request: Arc::new(nested("request", stored.request)?),
            by_operator: stored.by_operator,
            work_bytes: stored.work_bytes,
        })
    }
}

impl From<&Placement> for store::Placement {
    fn from(Placement { window, margin, shares, claims, idled_gpus }: &Placement) -> Self {
        Self {
            start: window.start.millis(),
            end: window.end.millis(),
            margin_ms: margin.millis(),
            shares: shares.iter().map(Into::into).collect(),
            pools: claims.pools.iter().map(Into::into).collect(),
            groups: claims.groups.iter().map(Into::into).collect(),
            idled_milli_gpus: idled_gpus.thousandths(),
        }
    }
}

impl TryFrom<store::Placement> for Placement {
    type Error = InvalidMessage;

    fn try_from(stored: store::Placement) -> Result<Self, InvalidMessage> {
        let window = Window { start: Time::from_millis(stored.start), end: Time::from_millis(stored.end) };
        let claims = Claims { pools: decode_each(stored.pools)?, groups: decode_each(stored.groups)? };
        let (margin, idled_gpus) =
            (Span::from_millis(stored.margin_ms), GpuAmount::from_thousandths(stored.idled_milli_gpus));
        Ok(Self { window, margin, shares: decode_each(stored.shares)?.into(), claims, idled_gpus })
    }
}

impl From<&Outcome> for store::Outcome {
    fn from(outcome: &Outcome) -> Self {
        let end_state = v1::State::from(State::Ended(outcome.end_state)).into();
        Self {
            end_state,
            reason: outcome.reason.to_string(),
            requeue: outcome.requeue,
            ordered_in: outcome.ordered_in.0,
        }
    }
}

impl TryFrom<store::Outcome> for Outcome {
    type Error = InvalidMessage;

    fn try_from(stored: store::Outcome) -> Result<Self, InvalidMessage> {
        Ok(Self {
            end_state: required("end_state", stored.end_state().end_state())?,
            requeue: stored.requeue,
            ordered_in: Epoch(stored.ordered_in),
            reason: stored.reason.into(),
        })
    }
}

impl From<&Run> for store::Run {
    fn from(run: &Run) -> Self {
        let step = |step: &Step| store::run::Step { step: Some(step.into()), cancelled: step.cancelled };
        Self {
            epoch: run.epoch.0,
            started: run.started.millis(),
            released: (0..).zip(run.released.iter()).filter_map(|(at, time)| Some((at, time?.millis()))).collect(),
            ran: run.ran,
            exit: run.exit.map(Into::into),
            usage: Some(run.usage.into()),
            steps: run.steps.iter().map(|it| step(it)).collect(),
            last_step: run.last_step,
            confirmed_until: run.confirmed_until.map(Time::millis),
            recovered: run.recovered.map(Time::millis),
            clock_step_ms: run.clock_step.millis(),
            awaits_launch: run.awaits_launch,
            earlier_deadline: run.earlier_deadline.map(Time::millis),
            unused_since: run.unused_since.map(Time::millis),
            renewals: run.renewals.iter().map(Into::into).collect(),
            swaps: run.swaps.iter().map(Into::into).collect(),
        }
    }
}

impl store::Run {
    fn on(self, placement: Arc<Placement>) -> Result<Run, InvalidMessage> {
        let step = |stored: store::run::Step| {
            Ok(Arc::new(Step { cancelled: stored.cancelled, ..nested("step", stored.step)? }))
        };
        let released = |at| self.released.get(&(at as u32)).copied().map(Time::from_millis);
        Ok(Run {
            epoch: Epoch(self.epoch),
            started: Time::from_millis(self.started),
            released: (0..placement.shares.len()).map(released).collect(),
            placement,
            ran: self.ran,
            exit: self.exit.and_then(v1::Exit::decode),
            usage: self.usage.unwrap_or_default().into(),
            steps: self.steps.into_iter().map(step).collect::<Result<_, InvalidMessage>>()?,
            last_step: self.last_step,
            confirmed_until: self.confirmed_until.map(Time::from_millis),
            recovered: self.recovered.map(Time::from_millis),
            clock_step: Span::from_millis(self.clock_step_ms),
            awaits_launch: self.awaits_launch,
            earlier_deadline: self.earlier_deadline.map(Time::from_millis),
            unused_since: self.unused_since.map(Time::from_millis),
            renewals: decode_each(self.renewals)?.into(),
            swaps: decode_each(self.swaps)?,
        })
    }
}

impl From<&AllocationRecord> for store::Allocation {
    fn from(allocation: &AllocationRecord) -> Self {
        Self {
            id: allocation.id.0,
            version: allocation.version,
            submission: Some((&*allocation.submission).into()),
            submitted: allocation.submitted.millis(),
            start_by: allocation.promise.map(|promise| promise.start_by().millis()),
            fixed_end: if let Some(Promise::Fixed(window)) = allocation.promise {
                Some(window.end.millis())
            } else {
                None
            },
            exceptions: allocation.exceptions.iter().map(Into::into).collect(),
            attempt: allocation.attempt,
            abandoned: allocation.abandoned,
            work_lost: allocation.work_lost,
            held: allocation.held.as_ref().map(|held| held.reason.clone()),
            held_by_operator: allocation.held.as_ref().is_some_and(|held| held.by_operator),
            moves: allocation.moves.iter().map(Into::into).collect(),
            progress: allocation.progress.as_deref().map(Into::into),
            stopped: allocation.progress.as_ref().and_then(|progress| progress.stopped.as_ref()).map(Into::into),
            placement: allocation.placement().map(|placement| (&**placement).into()),
            run: allocation.run().map(Into::into),
            outcome: allocation.outcome().map(Into::into),
            ended: allocation.ended_at().map(Time::millis),
            parts: Vec::new(),
        }
    }
}

impl TryFrom<store::Allocation> for Allocation {
    type Error = InvalidMessage;

    fn try_from(stored: store::Allocation) -> Result<Self, InvalidMessage> {
        checked(stored.try_into()?)
    }
}

pub fn checked(record: AllocationRecord) -> Result<Allocation, InvalidMessage> {
    let id = record.id;
    Allocation::new(record).map_err(|cause| InvalidMessage::field(&format!("allocation {id}"), cause))
}

impl TryFrom<store::Allocation> for AllocationRecord {
    type Error = InvalidMessage;

    fn try_from(stored: store::Allocation) -> Result<Self, InvalidMessage> {
        let place = format_args!("allocation {}", stored.id);
        let placement = stored.placement.map(Placement::try_from).transpose()?.map(Arc::new);
        let run = stored.run.map(|run| run.on(required("placement", placement.clone())?)).transpose()?.map(Box::new);
        let phase = match (placement, run, stored.outcome.map(Outcome::try_from).transpose()?, stored.ended) {
            (None, None, None, None) => Phase::Queued,
            (Some(placement), None, None, None) => Phase::Booked(placement),
            (_, Some(run), None, None) => Phase::Running(run),
            (_, Some(run), Some(outcome), None) => Phase::Releasing(run, outcome),
            (_, run, Some(outcome), Some(at)) => Phase::Ended { at: Time::from_millis(at), outcome, run },
            _ => return Err(InvalidMessage::field(&place.to_string(), "it is in no known phase")),
        };
        let promise = stored.start_by.map(Time::from_millis).map(|start| match stored.fixed_end {
            Some(end) => Promise::Fixed(Window { start, end: Time::from_millis(end) }),
            None => Promise::StartBy(start),
        });
        let stopped = stored.stopped.map(Outcome::try_from).transpose()?;
        Ok(Self {
            id: AllocationId(stored.id),
            version: stored.version,
            submission: Arc::new(nested("submission", stored.submission)?),
            submitted: Time::from_millis(stored.submitted),
            phase,
            promise,
            exceptions: decode_each(stored.exceptions)?.into(),
            attempt: stored.attempt,
            abandoned: stored.abandoned,
            work_lost: stored.work_lost,
            held: stored.held.map(|reason| JobHold { reason, by_operator: stored.held_by_operator }.into()),
            moves: decode_each(stored.moves)?.into(),
            progress: stored.progress.map(|progress| Box::new(progress.decode_with(stopped))),
        })
    }
}
