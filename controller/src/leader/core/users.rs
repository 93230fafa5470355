//! What users and operators can ask of the leader, and how each command reaches the scheduler.

use berth_ledger::{
    AllocationId, DependencyResult, Graph, InvalidRequest, JobName, Ledger, NodeName, Policy, RequestSpec, Submission,
    Time, UserName,
};
use berth_planner::{
    NewEnd, NodeOperation, Progress, RequeueInput, Scheduler, SchedulerError, StepLayout, SubmissionDraft, Task,
    UnfinishedError, WriteContext, WriteResult,
};
use berth_proto::convert::step_parts;
use berth_proto::v1;
use prost::Message;

use crate::query::describe_without_search;

/// How the ended allocations that a job depends on came out. The leader keeps only live ones, so its caller looks these
/// up.
pub type DependencyResults = Vec<(AllocationId, DependencyResult)>;

/// Times are in ledger time. A command's outcome is [`Outcome::Written`] unless it says otherwise.
#[derive(Clone)]
#[allow(clippy::large_enum_variant, reason = "a command travels in a box")]
pub enum UserCommand {
    /// Gives [`Outcome::Submitted`].
    Submit {
        write: WriteContext,
        draft: SubmissionDraft,
        work: Option<v1::Work>,
        ended: DependencyResults,
    },
    Update {
        write: WriteContext,
        id: AllocationId,
        patch: v1::UpdateRequest,
        name: Option<JobName>,
        ended: DependencyResults,
    },
    Hold {
        write: WriteContext,
        id: AllocationId,
    },
    Release {
        write: WriteContext,
        id: AllocationId,
    },
    Extend {
        write: WriteContext,
        id: AllocationId,
        end: NewEnd,
    },
    /// Step 0 is the whole allocation.
    Cancel {
        write: WriteContext,
        id: AllocationId,
        step: u32,
    },
    CancelTask {
        write: WriteContext,
        array: AllocationId,
        index: u32,
    },
    Requeue {
        write: WriteContext,
        id: AllocationId,
        input: RequeueInput,
        work: Option<v1::Work>,
    },
    /// Gives [`Outcome::StepAdded`].
    Exec {
        write: WriteContext,
        id: AllocationId,
        layout: StepLayout,
        work: v1::Work,
    },
    /// Stores the refusal of a write that names an unknown allocation, so that it stands for every retry.
    RefuseUnknown {
        write: WriteContext,
        id: AllocationId,
    },
    /// Gives [`Outcome::NodeOperated`].
    OperateOnNode {
        write: WriteContext,
        node: NodeName,
        operation: NodeOperation,
    },
    /// Refuses as the removal would, but changes no node. Gives [`Outcome::RemovalChecked`].
    CheckNodeRemoval {
        write: WriteContext,
        node: NodeName,
    },
    SetPolicy {
        write: WriteContext,
        policy: Policy,
    },
    /// What is left of an operator's command.
    Resume(Task),
    SetGraph {
        write: WriteContext,
        graph: Graph,
    },
    AcceptTime {
        write: WriteContext,
    },
    /// Gives [`Outcome::View`], for a reader to search.
    CopyView,
    /// Gives [`Outcome::NodesWithoutDeadline`].
    FindNodesWithoutDeadline {
        id: AllocationId,
    },
    /// Gives [`Outcome::Done`] once everything that was decided before it is committed.
    Barrier,
}

pub enum Outcome {
    Done,
    Written(WriteResult),
    /// `live` describes the allocation as the turn left it. It is `None` if that has ended, as it may have for a retry,
    /// or if only a search can say why it waits.
    Submitted {
        written: WriteResult,
        live: Option<Box<v1::Allocation>>,
    },
    StepAdded {
        written: WriteResult,
        parts: Vec<v1::step::Part>,
    },
    /// `affected` are the allocations that held the hardware.
    NodeOperated {
        written: WriteResult,
        affected: Vec<AllocationId>,
    },
    /// The leader takes this up again, and never passes it on.
    Unfinished(Box<UserCommand>),
    RemovalChecked {
        is_retry: bool,
    },
    View {
        ledger: Box<Ledger>,
        now: Time,
    },
    /// The nodes that have not yet stored the allocation's present deadline.
    NodesWithoutDeadline(Vec<NodeName>),
}

impl From<Progress> for Outcome {
    fn from(progress: Progress) -> Self {
        match progress {
            Progress::PolicySet(written) => Self::Written(written),
            Progress::NodeOperated { written, affected } => Self::NodeOperated { written, affected },
            Progress::Unfinished(task) => Self::Unfinished(UserCommand::Resume(task).into()),
        }
    }
}

impl UserCommand {
    /// Whose line it waits in.
    pub(super) fn user(&self) -> Option<&UserName> {
        match self {
            Self::Submit { write, .. }
            | Self::Update { write, .. }
            | Self::Hold { write, .. }
            | Self::Release { write, .. }
            | Self::Extend { write, .. }
            | Self::Cancel { write, .. }
            | Self::CancelTask { write, .. }
            | Self::Requeue { write, .. }
            | Self::Exec { write, .. }
            | Self::RefuseUnknown { write, .. }
            | Self::OperateOnNode { write, .. }
            | Self::CheckNodeRemoval { write, .. }
            | Self::SetPolicy { write, .. }
            | Self::SetGraph { write, .. }
            | Self::Resume(Task { write, .. })
            | Self::AcceptTime { write } => Some(&write.user),
            Self::CopyView | Self::FindNodesWithoutDeadline { .. } | Self::Barrier => None,
        }
    }

    /// Also returns the script or command line that must be stored with the command's entry.
    pub(super) fn execute(self, scheduler: &mut Scheduler) -> (Result<Outcome, SchedulerError>, Option<v1::Work>) {
        let mut work_to_store = None;
        let may_name_array = matches!(
            self,
            Self::Update { .. } | Self::Hold { .. } | Self::Release { .. } | Self::Cancel { .. } | Self::Requeue { .. }
        );
        let again = may_name_array.then(|| Box::new(self.clone()));
        let result = match self {
            Self::Submit { write, draft, work, ended } => {
                work_to_store = work;
                let written = scheduler.submit_with_dependencies(&write, draft, ended);
                written.map(|written| Outcome::Submitted { written, live: None })
            }
            Self::Update { write, id, patch, name, ended } => {
                let change = |old: &Submission| patched(old, &patch, name.as_ref());
                scheduler.update(&write, id, change, ended).map(Outcome::Written)
            }
            Self::Hold { write, id } => scheduler.hold(&write, id).map(Outcome::Written),
            Self::Release { write, id } => scheduler.release(&write, id).map(Outcome::Written),
            Self::Extend { write, id, end } => scheduler.extend(&write, id, end).map(Outcome::Written),
            Self::Cancel { write, id, step } => scheduler.cancel(&write, id, step).map(Outcome::Written),
            Self::CancelTask { write, array, index } => {
                scheduler.cancel_task(&write, array, index).map(Outcome::Written)
            }
            Self::Requeue { write, id, input, work } => {
                work_to_store = work;
                scheduler.requeue(&write, id, input).map(Outcome::Written)
            }
            Self::Exec { write, id, layout, work } => {
                let work_bytes = work_to_store.insert(work).encoded_len() as u32;
                scheduler.exec(&write, id, &layout, work_bytes).map(|written| {
                    // The step may have ended before a retry, so its layout is read from the idempotency record.
                    let record = scheduler.ledger().idempotency_record(write.key_digest());
                    let parts = record.map(|record| step_parts(&record.step_tasks)).unwrap_or_default();
                    Outcome::StepAdded { written, parts }
                })
            }
            Self::RefuseUnknown { write, id } => {
                scheduler.record_refusal(&write, SchedulerError::NotLive(id)).map(Outcome::Written)
            }
            Self::OperateOnNode { write, node, operation } => {
                scheduler.operate_on_node(&write, &node, operation).map(Outcome::from)
            }
            Self::CheckNodeRemoval { write, node } => {
                scheduler.check_removal(&write, &node).map(|is_new| Outcome::RemovalChecked { is_retry: !is_new })
            }
            Self::SetPolicy { write, policy } => scheduler.set_policy(&write, policy).map(Outcome::from),
            Self::Resume(task) => scheduler.resume(task).map(Outcome::from),
            Self::SetGraph { write, graph } => scheduler.set_graph(&write, graph).map(Outcome::Written),
            Self::AcceptTime { write } => scheduler.accept_time(&write).map(Outcome::Written),
            Self::CopyView => Ok(Outcome::View { ledger: Box::new(scheduler.ledger().clone()), now: scheduler.now() }),
            Self::FindNodesWithoutDeadline { id } => {
                Ok(Outcome::NodesWithoutDeadline(scheduler.nodes_without_deadline(id)))
            }
            Self::Barrier => Ok(Outcome::Done),
        };
        match (result, again) {
            (Err(SchedulerError::Unfinished(UnfinishedError::MoreTasks(_))), Some(again)) => {
                (Ok(Outcome::Unfinished(again)), work_to_store)
            }
            (result, _) => (result, work_to_store),
        }
    }
}

fn patched(
    old: &Submission,
    patch: &v1::UpdateRequest,
    new_name: Option<&JobName>,
) -> Result<SubmissionDraft, SchedulerError> {
    let spec = patch.applied_to((&*old.request).into()).and_then(RequestSpec::try_from);
    let spec = spec.map_err(InvalidRequest::from)?;
    Ok(SubmissionDraft::new(old.kind.clone(), new_name.unwrap_or(&old.name).clone(), spec))
}

/// Completes a result at the end of its turn, so that a new job is described with the booking that the turn gave it.
pub(super) fn complete(result: Result<Outcome, SchedulerError>, ledger: &Ledger) -> Result<Outcome, SchedulerError> {
    match result {
        Ok(Outcome::Submitted { written, .. }) => {
            let live = written.allocation.and_then(|id| ledger.allocation(id));
            Ok(Outcome::Submitted {
                written,
                live: live.and_then(|live| describe_without_search(ledger, live)).map(Box::new),
            })
        }
        Ok(outcome) => Ok(outcome),
        Err(error) => Err(error.in_utc(ledger.header().clock_offset)),
    }
}
