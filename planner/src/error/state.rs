//! The ways in which an allocation or a node can be in the wrong state for what is asked of it.

use berth_ledger::{AllocationId, AllocationRecord, InvalidName, NodeName, State, Time};

use crate::placement::StepLayoutError;
use crate::wording::{DisplayId, UnmeetableDependency};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum StateError {
    #[error("allocation {0} cannot take jobs: it is not a reservation")]
    NotAReservation(AllocationId),
    #[error("allocation {id} cannot take jobs: it is {state}")]
    ReservationNotOpen { id: AllocationId, state: State },
    #[error("{0}")]
    Unmeetable(UnmeetableDependency),

    #[error("allocation {id} has no step {number}")]
    UnknownStep { id: AllocationId, number: u32 },
    #[error("allocation {id} cannot be held: {cause}")]
    CannotHold { id: AllocationId, cause: Immovable },
    #[error("allocation {0} is a job, and is not held; `berth cancel {0}` ends it")]
    NotHeld(AllocationId),
    #[error(
        "allocation {0} has not started, so there is nothing to give back; \
         `berth cancel {0}` gives up its window, and cancels the jobs in it"
    )]
    NothingToRelease(AllocationId),
    #[error("allocation {id} cannot ask for something else: {cause}; `berth extend` gives it more time")]
    CannotUpdate { id: AllocationId, cause: Immovable },
    #[error("an exact window cannot be asked for by an update; ask for a new one")]
    ExactWindowByUpdate,
    #[error("allocation {0} would then wait for itself")]
    WaitsForItself(DisplayId),
    #[error(
        "allocation {0} would wait, through other jobs, on more than {max} dependencies, which is too many to check \
         for a circle; submit it anew instead",
        max = berth_ledger::CircleSearch::MAX_STEPS
    )]
    TooManyToCheck(DisplayId),
    #[error("allocation {id} cannot be extended: {cause}")]
    CannotExtend { id: AllocationId, cause: ExtendError },
    #[error("allocation {id} cannot be requeued: {cause}")]
    CannotRequeue { id: DisplayId, cause: RequeueError },
    #[error("allocation {id} cannot run this command: {cause}")]
    CannotExec { id: AllocationId, cause: ExecError },

    #[error("the agent of node {0} is connected; drain the node, and stop its agent first")]
    AgentConnected(NodeName),
    /// A maintenance window's reason becomes its allocation's name.
    #[error(transparent)]
    InvalidReason(InvalidName),
    #[error("allocation {holder} has the hardware until {until}; cancel it, or begin the maintenance then")]
    HardwareInUse { holder: AllocationId, until: Time },
    #[error(
        "allocation {holder} has a fixed window, and no other devices are free until {until}; \
         cancel it, or begin the maintenance then"
    )]
    FixedWindowInTheWay { holder: AllocationId, until: Time },
}

/// Why an allocation's window cannot change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Immovable {
    #[error("it has started")]
    Started,
    #[error("its window is fixed")]
    FixedWindow,
}

impl Immovable {
    pub(crate) fn of(allocation: &AllocationRecord) -> Self {
        if allocation.run().is_some() { Self::Started } else { Self::FixedWindow }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ExtendError {
    #[error("it is {0}")]
    WrongState(State),
    #[error("it is preemptible, so it is promised nothing")]
    Preemptible,
    #[error("it ends at {end} already")]
    NotLater { end: Time },
    #[error("one of its nodes is out of reach, and could not be told")]
    NodeUnreachable,
    #[error("{obstacle}{}", suggest_end(latest_end))]
    NoRoom { obstacle: ExtendObstacle, latest_end: Option<Time> },
}

fn suggest_end(latest_end: &Option<Time>) -> String {
    latest_end.map(|end| format!("; the latest end that would work is {end}")).unwrap_or_default()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ExtendObstacle {
    #[error("allocation {0} is in the way")]
    Allocation(AllocationId),
    #[error("reservation {0} ends before that")]
    EndOfReservation(AllocationId),
    #[error("its time is up")]
    TimeIsUp,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum RequeueError {
    #[error("its window is fixed; ask for a new one")]
    FixedWindow,
    #[error("the restored backup lacks its command; submit it again")]
    CommandLostInRestore,
    #[error("its command is no longer kept (bounds.script_mib_per_user); submit it again")]
    CommandPruned,
    #[error("it has not started yet")]
    NotStarted,
    #[error("the policy has changed where it may run; cancel it, and then requeue it")]
    PartitionsChanged,
    #[error("the policy has given its user an account; cancel it, and then requeue it")]
    AccountChanged,
    #[error("none of its tasks has failed; name one to run it again")]
    NoFailedTask,
    #[error("it was cancelled, and its last tasks have yet to end")]
    TasksStillEnding,
    #[error(transparent)]
    NotAdmitted(Box<StateError>),
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ExecError {
    #[error("it starts at {start}")]
    NotStarted { start: Time },
    #[error("it is {0}")]
    WrongState(State),
    #[error("its time is up, and its devices are being handed over")]
    TimeIsUp,
    #[error("it has finished on node {0}")]
    FinishedOnNode(NodeName),
    #[error(transparent)]
    Layout(#[from] StepLayoutError),
}

impl StateError {
    /// Every time that its message shows.
    pub(super) fn times_mut(&mut self) -> Vec<&mut Time> {
        match self {
            Self::CannotExtend { cause: ExtendError::NotLater { end }, .. } => vec![end],
            Self::CannotExtend { cause: ExtendError::NoRoom { latest_end: Some(end), .. }, .. } => vec![end],
            Self::CannotExec { cause: ExecError::NotStarted { start }, .. } => vec![start],
            Self::HardwareInUse { until, .. } | Self::FixedWindowInTheWay { until, .. } => vec![until],
            _ => Vec::new(),
        }
    }
}
