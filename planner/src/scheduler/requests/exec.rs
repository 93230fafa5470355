//! `exec`: runs a command as a new step of an allocation that is already running.

use std::collections::BTreeMap;

use berth_ledger::{Action, Allocation, AllocationId, ApplyError, Fleet, Phase, Run, Step, Time};

use super::permissions::find_manageable;
use crate::admission::check_script_quota;
use crate::error::{ExecError, SchedulerError, StateError};
use crate::placement::StepLayout;
use crate::scheduler::idempotency::{WriteContext, WriteResult, write_once};
use crate::scheduler::lifecycle::{plan_context, renewals};
use crate::scheduler::sessions::NodeSessions;
use crate::scheduler::view::LedgerView;

const MAX_STEPS_AT_ONCE: usize = 256;
/// The most nodes that an allocation's steps may have together. A node counts once for each step on it.
const MAX_NODES_OF_STEPS: usize = 100_000;

pub fn exec(
    view: &mut LedgerView,
    sessions: &NodeSessions,
    write: &WriteContext,
    id: AllocationId,
    layout: &StepLayout,
    work_bytes: u32,
) -> Result<WriteResult, SchedulerError> {
    write_once(view, write, |transaction| {
        // The command runs as the allocation's user, so not even an operator may start one for another user.
        let as_user = WriteContext { is_operator: false, ..write.clone() };
        let allocation = find_manageable(transaction.ledger(), &as_user, id)?;
        renewals::renew_for_command(transaction, sessions, &allocation)?;

        let context = plan_context(transaction);
        let allocation = context.ledger.live(id)?;
        let run = open_run(allocation, context.now).map_err(|cause| cannot_exec(id, cause))?;
        let Step { tasks, shares, .. } = place_step(context.fleet, allocation, run, layout)?;
        let has_finished = |node| sessions.report(node, allocation).is_some_and(|report| report.released);
        if let Some((node, _)) = tasks.iter().find(|(node, _)| has_finished(node)) {
            return Err(cannot_exec(id, ExecError::FinishedOnNode(node.clone())));
        }
        let nodes = run.steps.iter().map(|step| step.tasks.len()).sum::<usize>() + tasks.len();
        if run.steps.len() >= MAX_STEPS_AT_ONCE || nodes > MAX_NODES_OF_STEPS && !run.steps.is_empty() {
            return Err(SchedulerError::TooManySteps { id, most: run.steps.len().min(MAX_STEPS_AT_ONCE) });
        }
        check_script_quota(context, &write.user, work_bytes.into())?;

        let step = run.last_step + 1;
        transaction.update(id, Action::AddStep { tasks, shares, work_bytes })?;
        Ok(WriteResult { allocation: Some(id), step })
    })
}

fn cannot_exec(id: AllocationId, cause: ExecError) -> SchedulerError {
    StateError::CannotExec { id, cause }.into()
}

/// The allocation's run, if it can still take a command.
fn open_run(allocation: &Allocation, now: Time) -> Result<&Run, ExecError> {
    match &allocation.phase {
        Phase::Running(_) if allocation.deadline().is_some_and(|deadline| deadline <= now) => Err(ExecError::TimeIsUp),
        Phase::Running(run) => Ok(run),
        Phase::Booked(placement) => Err(ExecError::NotStarted { start: placement.window.start }),
        _ => Err(ExecError::WrongState(allocation.state())),
    }
}

/// A step that could not fit even alone is refused. An exclusive one that only has to wait for others is told to retry.
fn place_step(fleet: &Fleet, allocation: &Allocation, run: &Run, layout: &StepLayout) -> Result<Step, SchedulerError> {
    let offers = |node: &_, gpu: &_| renewals::offers_gpu(fleet, allocation, node, gpu);
    let place_beside = |others| layout.place(fleet, &run.placement, &others, &offers);
    let as_if_alone = place_beside(BTreeMap::new()).map_err(|cause| cannot_exec(allocation.id, cause.into()))?;
    if !layout.needs.exclusive {
        return Ok(as_if_alone);
    }
    place_beside(run.exclusive_step_shares()).map_err(|_| ApplyError::StepDevicesBusy(allocation.id).into())
}
