//! Commands run inside an allocation that is already running.

use std::collections::BTreeMap;

use berth_ledger::{Action, AllocationId, ApplyError, Phase, Step};

use crate::admission::check_script_quota;
use crate::scheduler::lifecycle::booking::plan_context;
use crate::scheduler::lifecycle::renewals;
use crate::scheduler::{Scheduler, WriteContext, WriteResult};
use crate::{SchedulerError, StepLayout};

const MAX_STEPS_AT_ONCE: usize = 256;

impl Scheduler {
    pub fn exec(
        &mut self,
        write: &WriteContext,
        id: AllocationId,
        layout: &StepLayout,
        work_bytes: u32,
    ) -> Result<WriteResult, SchedulerError> {
        self.once(write, |transaction, contacts| {
            // The command runs as the allocation's user, so not even an operator may start one for another.
            let allocation =
                WriteContext { is_operator: false, ..write.clone() }.find_manageable(transaction.ledger(), id)?;
            renewals::renew_for_command(transaction, contacts, &allocation)?;
            let (allocation, fleet) = (transaction.ledger().live(id)?.clone(), transaction.ledger().fleet());
            let refuse =
                |cause| SchedulerError::WrongState(format!("allocation {id} cannot run this command: {cause}"));
            let run = match &allocation.phase {
                Phase::Running(run) => run,
                Phase::Booked(placement) => return Err(refuse(format!("it starts at {}", placement.window.start))),
                _ => return Err(refuse(format!("it is {}", allocation.state()))),
            };
            if allocation.deadline().is_some_and(|deadline| deadline <= plan_context(transaction).now) {
                return Err(refuse("its time is up, and its devices are being handed over".to_owned()));
            }
            let offers = |node: &_, gpu: &_| renewals::offers_gpu(fleet, &allocation, node, gpu);
            let place = |kept| layout.place(fleet, &run.placement, &kept, &offers);
            let Step { tasks, shares: portions, .. } = match place(BTreeMap::new()).map_err(refuse)? {
                _ if layout.needs.exclusive => {
                    place(run.exclusive_step_shares()).or(Err(ApplyError::StepDevicesBusy(id)))?
                }
                as_if_alone => as_if_alone,
            };
            let is_over = |node| contacts.report(node, &allocation).is_some_and(|report| report.released);
            if let Some((node, _)) = tasks.iter().find(|(node, _)| is_over(node)) {
                return Err(refuse(format!("it has finished on node {node}")));
            }
            if run.steps.len() >= MAX_STEPS_AT_ONCE {
                return Err(SchedulerError::TooManySteps { id, most: MAX_STEPS_AT_ONCE });
            }
            check_script_quota(plan_context(transaction), &write.user, work_bytes.into())?;
            transaction.update(id, Action::AddStep { tasks, shares: portions, work_bytes })?;
            Ok(WriteResult { allocation: Some(id), step: run.last_step + 1 })
        })
    }
}
