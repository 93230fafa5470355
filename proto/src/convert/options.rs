//! A job's options, which the API calls `Terms`, and the progress and moves that go with them.

use berth_ledger::{
    AllocationId, Array, ArrayProgress, ArrayTask, Dependencies, Dependency, DependencyTarget, ExceptionCause,
    IndexSet, JobOptions, Move, MoveCause, WarningSignal,
};

use super::{
    InvalidMessage, decode_each, duration, optional_stored_name, required, span, stored_names, time, timestamp,
    to_strings,
};
use crate::v1::{self, dependency, r#move, runs, terms};

impl From<&JobOptions> for v1::Terms {
    fn from(ours: &JobOptions) -> Self {
        let signal = |WarningSignal { signal, lead, script_only }| terms::Signal {
            number: signal.into(),
            lead: Some(duration(lead)),
            script_only,
        };
        let array = |array: &Array| v1::Array { indices: Some((&array.indices).into()), throttle: array.throttle };
        Self {
            account: ours.account.as_ref().map(ToString::to_string).unwrap_or_default(),
            nice: ours.nice,
            comment: ours.comment.clone(),
            within: ours.within.map(|id| id.0),
            shared_with: to_strings(&ours.shared_with),
            preemptible: ours.preemptible,
            least_time: ours.least_time.map(duration),
            requeue: ours.requeue,
            warning: ours.warning.map(signal),
            deadline: ours.deadline.map(timestamp),
            dependencies: ours.dependencies.items.iter().copied().map(Into::into).collect(),
            any_dependency: ours.dependencies.any,
            array: ours.array.as_ref().map(array),
            hold: ours.hold,
            task: ours.task.map(Into::into),
        }
    }
}

impl TryFrom<v1::Terms> for JobOptions {
    type Error = InvalidMessage;

    fn try_from(wire: v1::Terms) -> Result<Self, InvalidMessage> {
        let warning = |terms::Signal { number, lead, script_only }| {
            let lead = span("warning.lead", lead.unwrap_or_default())?;
            Ok::<_, InvalidMessage>(WarningSignal {
                signal: u8::try_from(number).unwrap_or(u8::MAX),
                lead,
                script_only,
            })
        };
        Ok(Self {
            account: optional_stored_name("account", &wire.account)?,
            nice: wire.nice,
            comment: wire.comment,
            within: wire.within.map(AllocationId),
            shared_with: stored_names("shared_with", &wire.shared_with)?,
            preemptible: wire.preemptible,
            least_time: wire.least_time.map(|least| span("least_time", least)).transpose()?,
            requeue: wire.requeue,
            warning: wire.warning.map(warning).transpose()?,
            deadline: wire.deadline.map(|deadline| time("deadline", deadline)).transpose()?,
            dependencies: Dependencies { items: decode_each(wire.dependencies)?, any: wire.any_dependency },
            array: wire.array.map(|array| Array { indices: indices(array.indices), throttle: array.throttle }),
            hold: wire.hold,
            task: wire.task.map(Into::into),
        })
    }
}

impl From<v1::ArrayTask> for ArrayTask {
    fn from(v1::ArrayTask { array, index, first, last, count }: v1::ArrayTask) -> Self {
        Self { array: AllocationId(array), index, first, last, count }
    }
}

impl From<ArrayTask> for v1::ArrayTask {
    fn from(ArrayTask { array, index, first, last, count }: ArrayTask) -> Self {
        Self { array: array.0, index, first, last, count }
    }
}

impl From<&IndexSet> for v1::Runs {
    fn from(set: &IndexSet) -> Self {
        Self { runs: set.runs().map(|(first, last)| runs::Run { first: first.into(), last: last.into() }).collect() }
    }
}

/// Decodes array indices. One that does not fit in 32 bits becomes `u32::MAX`, which validation then refuses.
pub fn indices(wire: Option<v1::Runs>) -> IndexSet {
    let narrow = |index: u64| u32::try_from(index).unwrap_or(u32::MAX);
    IndexSet::from_runs(wire.unwrap_or_default().runs.into_iter().map(|run| (narrow(run.first), narrow(run.last))))
}

impl From<&ArrayProgress> for v1::ArrayProgress {
    fn from(ArrayProgress { waiting, succeeded, failed, skipped, .. }: &ArrayProgress) -> Self {
        let mut failed = failed.clone();
        skipped.runs().for_each(|(first, last)| failed.insert_run(first, last));
        Self { waiting: Some(waiting.into()), succeeded: Some(succeeded.into()), failed: Some((&failed).into()) }
    }
}

impl From<Dependency> for v1::Dependency {
    fn from(ours: Dependency) -> Self {
        let (kind, delay) = match ours {
            Dependency::After(_, delay) => (dependency::Kind::After, Some(duration(delay))),
            Dependency::AfterOk(_) => (dependency::Kind::AfterOk, None),
            Dependency::AfterNotOk(_) => (dependency::Kind::AfterNotOk, None),
            Dependency::AfterAny(_) => (dependency::Kind::AfterAny, None),
            Dependency::AfterCorr(_) => (dependency::Kind::AfterCorr, None),
            Dependency::Singleton => (dependency::Kind::Singleton, None),
        };
        let target = ours.target();
        Self {
            kind: kind.into(),
            id: target.map_or(0, |it| it.id.0),
            array_index: target.and_then(|it| it.index),
            delay,
        }
    }
}

impl TryFrom<v1::Dependency> for Dependency {
    type Error = InvalidMessage;

    fn try_from(wire: v1::Dependency) -> Result<Self, InvalidMessage> {
        let target = DependencyTarget { id: AllocationId(wire.id), index: wire.array_index };
        Ok(match wire.kind() {
            dependency::Kind::Unspecified => return required("dependencies.kind", None),
            dependency::Kind::After => Self::After(target, span("dependencies.delay", wire.delay.unwrap_or_default())?),
            dependency::Kind::AfterOk => Self::AfterOk(target),
            dependency::Kind::AfterNotOk => Self::AfterNotOk(target),
            dependency::Kind::AfterAny => Self::AfterAny(target),
            dependency::Kind::AfterCorr => Self::AfterCorr(target),
            dependency::Kind::Singleton => Self::Singleton,
        })
    }
}

/// A move with only its cause.
impl From<MoveCause> for v1::Move {
    fn from(ours: MoveCause) -> Self {
        let (cause, made_room_for) = match ours {
            MoveCause::PulledForward => (r#move::Cause::PulledForward, 0),
            MoveCause::MadeRoom(id) => (r#move::Cause::MadeRoom, id.0),
            MoveCause::ByRequest => (r#move::Cause::ByRequest, 0),
            MoveCause::Repair(ExceptionCause::LostHardware) => (r#move::Cause::LostHardware, 0),
            MoveCause::Repair(ExceptionCause::LateHandover) => (r#move::Cause::LateHandover, 0),
            MoveCause::Repair(ExceptionCause::Outage) => (r#move::Cause::Outage, 0),
            MoveCause::Repair(ExceptionCause::OperatorOrder) => (r#move::Cause::OperatorOrder, 0),
        };
        Self { cause: cause.into(), made_room_for, ..Self::default() }
    }
}

impl TryFrom<v1::Move> for MoveCause {
    type Error = InvalidMessage;

    fn try_from(wire: v1::Move) -> Result<Self, InvalidMessage> {
        Ok(match wire.cause() {
            r#move::Cause::Unspecified => return required("moves.cause", None),
            r#move::Cause::PulledForward => Self::PulledForward,
            r#move::Cause::MadeRoom => Self::MadeRoom(AllocationId(wire.made_room_for)),
            r#move::Cause::ByRequest => Self::ByRequest,
            r#move::Cause::LostHardware => Self::Repair(ExceptionCause::LostHardware),
            r#move::Cause::LateHandover => Self::Repair(ExceptionCause::LateHandover),
            r#move::Cause::Outage => Self::Repair(ExceptionCause::Outage),
            r#move::Cause::OperatorOrder => Self::Repair(ExceptionCause::OperatorOrder),
        })
    }
}

impl From<&Move> for v1::Move {
    fn from(&Move { at, cause, from, to }: &Move) -> Self {
        Self { at: Some(timestamp(at)), from: Some(timestamp(from)), to: to.map(timestamp), ..cause.into() }
    }
}

impl TryFrom<v1::Move> for Move {
    type Error = InvalidMessage;

    fn try_from(wire: v1::Move) -> Result<Self, InvalidMessage> {
        let moment = |field, value| time(field, required(field, value)?);
        let to = wire.to.map(|to| time("moves.to", to)).transpose()?;
        Ok(Self {
            at: moment("moves.at", wire.at)?,
            cause: wire.try_into()?,
            from: moment("moves.from", wire.from)?,
            to,
        })
    }
}
