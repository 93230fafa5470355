//! Ledger entries in the form that the log carries.

use std::sync::Arc;

use berth_ledger::{Action, AllocationId, Change, Entry, Epoch, GpuSwap, JobHold, Renewal, Span, Step, Time};
use berth_proto::convert::{InvalidMessage, required, stored_name, stored_names, to_strings};
use berth_proto::v1::{self, promise_exception};

use super::header::clock_state;
use super::idempotency::key_digest;
use super::nested::nested;
use super::repeats::{decode_changes, encode_changes};
use crate::schema::store::change::{self, Change as Stored};
use crate::schema::store::update::{self, Action as StoredAction, Nothing};
use crate::schema::store::{self};

impl From<&Entry> for store::Entry {
    fn from(entry: &Entry) -> Self {
        Self { time: entry.time.millis(), changes: encode_changes(&entry.changes), ..Self::default() }
    }
}

impl TryFrom<store::Entry> for Entry {
    type Error = InvalidMessage;

    fn try_from(stored: store::Entry) -> Result<Self, InvalidMessage> {
        Ok(Self { time: Time::from_millis(stored.time), changes: decode_changes(stored.changes)? })
    }
}

impl From<&Change> for store::Change {
    fn from(change: &Change) -> Self {
        let change = match change {
            Change::BeginEpoch { epoch, next_id } => {
                Stored::BeginEpoch(change::BeginEpoch { epoch: epoch.0, next_id: next_id.0 })
            }
            Change::SetClock(state) => Stored::SetClock(store::ClockState::from(*state).into()),
            Change::SetClockOffset(offset) => Stored::SetClockOffset((*offset).into()),
            Change::SetPolicy(policy) => Stored::SetPolicy(policy.into()),
            Change::SetGraph(graph) => Stored::SetGraph((&**graph).into()),
            Change::PutNode(node) => Stored::PutNode((&**node).into()),
            Change::RemoveNode(name) => Stored::RemoveNode(name.to_string()),
            Change::Submit { id, submission, placement } => Stored::Submit(change::Submit {
                id: id.0,
                submission: Some((&**submission).into()),
                placement: placement.as_deref().map(Into::into),
            }),
            &Change::SplitArrayTask { array, index, id } => {
                Stored::SplitArrayTask(change::SplitArrayTask { array: array.0, index, id: id.0 })
            }
            Change::SetDependencyResult(id, result) => Stored::SetDependencyResult((*id, result).into()),
            Change::RequeueEnded(ended) => Stored::RequeueEnded((&***ended).into()),
            Change::Recover { allocation, replaces_ended } => Stored::Recover(change::Recover {
                allocation: Some((&***allocation).into()),
                replaces_ended: replaces_ended.map(Time::millis),
            }),
            Change::Update { id, version, action } => {
                Stored::Update(store::Update { id: id.0, version: *version, action: Some(action.into()) })
            }
            Change::RecordKey(record) => Stored::RecordKey(record.into()),
            Change::RecordRefusedKey { user, digest, keep } => Stored::RecordRefusedKey(change::RecordRefusedKey {
                user: user.to_string(),
                digest: digest.0.into(),
                keep: *keep,
            }),
            Change::Prune { keys_before, history_before } => Stored::Prune(change::Prune {
                keys_before: keys_before.millis(),
                history_before: history_before.millis(),
            }),
        };
        Self { change: Some(change) }
    }
}

impl TryFrom<store::Change> for Change {
    type Error = InvalidMessage;

    fn try_from(stored: store::Change) -> Result<Self, InvalidMessage> {
        Ok(match required("change", stored.change)? {
            Stored::BeginEpoch(begin) => {
                Self::BeginEpoch { epoch: Epoch(begin.epoch), next_id: AllocationId(begin.next_id) }
            }
            Stored::SetClock(state) => Self::SetClock(clock_state(state)?),
            Stored::SetClockOffset(offset) => Self::SetClockOffset(offset.into()),
            Stored::SetPolicy(policy) => Self::SetPolicy(policy.try_into()?),
            Stored::SetGraph(graph) => Self::SetGraph(Arc::new(graph.try_into()?)),
            Stored::PutNode(node) => Self::PutNode(Arc::new(node.try_into()?)),
            Stored::RemoveNode(node) => Self::RemoveNode(stored_name("node", &node)?),
            Stored::Submit(submit) => Self::Submit {
                id: AllocationId(submit.id),
                submission: Arc::new(nested("submission", submit.submission)?),
                placement: submit.placement.map(TryInto::try_into).transpose()?.map(Arc::new),
            },
            Stored::SplitArrayTask(change::SplitArrayTask { array, index, id }) => {
                Self::SplitArrayTask { array: AllocationId(array), index, id: AllocationId(id) }
            }
            Stored::SetDependencyResult(result) => {
                result.try_into().map(|(id, result)| Self::SetDependencyResult(id, result))?
            }
            Stored::RequeueEnded(ended) => Self::RequeueEnded(Arc::new(ended.try_into()?)),
            Stored::Recover(change::Recover { allocation, replaces_ended }) => Self::Recover {
                allocation: Arc::new(nested("allocation", allocation)?),
                replaces_ended: replaces_ended.map(Time::from_millis),
            },
            Stored::Update(store::Update { id, version, action }) => {
                Self::Update { id: AllocationId(id), version, action: nested("action", action)? }
            }
            Stored::RecordKey(record) => Self::RecordKey(record.try_into()?),
            Stored::RecordRefusedKey(change::RecordRefusedKey { user, digest, keep }) => {
                Self::RecordRefusedKey { user: stored_name("user", &user)?, digest: key_digest(digest)?, keep }
            }
            Stored::Prune(prune) => Self::Prune {
                keys_before: Time::from_millis(prune.keys_before),
                history_before: Time::from_millis(prune.history_before),
            },
        })
    }
}

impl From<&Action> for StoredAction {
    fn from(action: &Action) -> Self {
        match action {
            Action::Book(placement) => Self::Book((&**placement).into()),
            Action::Unbook(cause) => Self::Unbook((*cause).into()),
            Action::DropPromise => Self::DropPromise(Nothing {}),
            Action::Amend(new) => Self::Amend((&**new).into()),
            Action::Extend { limit } => Self::ExtendToLimitMs(limit.millis()),
            Action::ExtendForClockStep(step) => Self::ExtendForClockStepMs(step.millis()),
            Action::WaivePromise(cause) => Self::WaivePromise(promise_exception::Cause::from(*cause).into()),
            Action::Hold(held) if held.by_operator => Self::HoldByOperator(held.reason.clone()),
            Action::Hold(held) => Self::Hold(held.reason.clone()),
            Action::Unhold => Self::Unhold(Nothing {}),
            Action::Start => Self::Start(Nothing {}),
            Action::MoveEnd(end) => Self::MoveEnd(end.millis()),
            Action::ConfirmEnd => Self::ConfirmEnd(Nothing {}),
            &Action::AwaitLaunch(awaits) => Self::AwaitLaunch(awaits),
            Action::SetUnusedSince(time) => Self::SetUnusedSince(update::UnusedSince { time: time.map(Time::millis) }),
            Action::Renew(renewal) => Self::Renew(renewal.into()),
            Action::SwapGpu { node, old, new } => Self::SwapGpu(store::GpuSwap {
                at: 0,
                node: node.to_string(),
                old: old.to_string(),
                new: new.to_string(),
            }),
            Action::Stop(outcome) => Self::Stop(outcome.into()),
            Action::Release { node, ran, exit, usage, held_until } => {
                let held_until = held_until.map(Time::millis);
                let (exit, usage) = (exit.map(Into::into), Some((*usage).into()));
                Self::Release(update::Release { node: node.to_string(), ran: *ran, exit, usage, held_until })
            }
            &Action::Abandon { replace_files } => Self::Abandon(update::Abandon { replace_files }),
            &Action::SkipTasks { first, last } => Self::SkipTasks(update::SkipTasks { first, last }),
            Action::Requeue => Self::Requeue(Nothing {}),
            Action::DropSteps => Self::DropSteps(Nothing {}),
            &Action::AddStep { ref tasks, ref shares, work_bytes } => Self::AddStep(
                (&Step { tasks: tasks.clone(), shares: shares.clone(), work_bytes, ..Step::default() }).into(),
            ),
            Action::CancelStep { number } => Self::CancelStep(*number),
            Action::EndStep { number } => Self::EndStep(*number),
        }
    }
}

impl TryFrom<StoredAction> for Action {
    type Error = InvalidMessage;

    fn try_from(stored: StoredAction) -> Result<Self, InvalidMessage> {
        Ok(match stored {
            StoredAction::Book(placement) => Self::Book(Arc::new(placement.try_into()?)),
            StoredAction::Unbook(moved) => Self::Unbook(moved.try_into()?),
            StoredAction::DropPromise(_) => Self::DropPromise,
            StoredAction::Amend(new) => Self::Amend(Arc::new(new.try_into()?)),
            StoredAction::ExtendToLimitMs(limit) => Self::Extend { limit: Span::from_millis(limit) },
            StoredAction::ExtendForClockStepMs(step) => Self::ExtendForClockStep(Span::from_millis(step)),
            StoredAction::WaivePromise(cause) => {
                Self::WaivePromise(required("cause", promise_exception::Cause::decode("cause", cause)?)?)
            }
            StoredAction::Hold(reason) => Self::Hold(JobHold::new(reason)),
            StoredAction::HoldByOperator(reason) => Self::Hold(JobHold { reason, by_operator: true }),
            StoredAction::Unhold(_) => Self::Unhold,
            StoredAction::Start(_) => Self::Start,
            StoredAction::MoveEnd(end) => Self::MoveEnd(Time::from_millis(end)),
            StoredAction::ConfirmEnd(_) => Self::ConfirmEnd,
            StoredAction::AwaitLaunch(awaits) => Self::AwaitLaunch(awaits),
            StoredAction::SetUnusedSince(since) => Self::SetUnusedSince(since.time.map(Time::from_millis)),
            StoredAction::Renew(renewal) => Self::Renew(renewal.try_into()?),
            StoredAction::SwapGpu(swap) => {
                let GpuSwap { node, old, new, .. } = swap.try_into()?;
                Self::SwapGpu { node, old, new }
            }
            StoredAction::Stop(outcome) => Self::Stop(outcome.try_into()?),
            StoredAction::Release(update::Release { node, ran, exit, usage, held_until }) => {
                let (exit, usage) = (exit.and_then(v1::Exit::decode), usage.unwrap_or_default().into());
                Self::Release {
                    node: stored_name("node", &node)?,
                    ran,
                    exit,
                    usage,
                    held_until: held_until.map(Time::from_millis),
                }
            }
            StoredAction::Abandon(update::Abandon { replace_files }) => Self::Abandon { replace_files },
            StoredAction::SkipTasks(update::SkipTasks { first, last }) => Self::SkipTasks { first, last },
            StoredAction::Requeue(_) => Self::Requeue,
            StoredAction::DropSteps(_) => Self::DropSteps,
            StoredAction::AddStep(step) => {
                let Step { tasks, shares, work_bytes, .. } = step.try_into()?;
                Self::AddStep { tasks, shares, work_bytes }
            }
            StoredAction::CancelStep(number) => Self::CancelStep { number },
            StoredAction::EndStep(number) => Self::EndStep { number },
        })
    }
}

impl From<&Renewal> for store::Renewal {
    fn from(Renewal { node, number, after_step, left_out }: &Renewal) -> Self {
        Self { node: node.to_string(), number: *number, after_step: *after_step, left_out: to_strings(left_out) }
    }
}

impl TryFrom<store::Renewal> for Renewal {
    type Error = InvalidMessage;

    fn try_from(store::Renewal { node, number, after_step, left_out }: store::Renewal) -> Result<Self, InvalidMessage> {
        Ok(Self {
            node: stored_name("node", &node)?,
            number,
            after_step,
            left_out: stored_names("left_out", &left_out)?,
        })
    }
}

impl From<&GpuSwap> for store::GpuSwap {
    fn from(GpuSwap { at, node, old, new }: &GpuSwap) -> Self {
        Self { at: at.millis(), node: node.to_string(), old: old.to_string(), new: new.to_string() }
    }
}

impl TryFrom<store::GpuSwap> for GpuSwap {
    type Error = InvalidMessage;

    fn try_from(store::GpuSwap { at, node, old, new }: store::GpuSwap) -> Result<Self, InvalidMessage> {
        let (old, new) = (stored_name("old", &old)?, stored_name("new", &new)?);
        Ok(Self { at: Time::from_millis(at), node: stored_name("node", &node)?, old, new })
    }
}
