//! The one error that the scheduler's methods return.

use berth_ledger::{
    AllocationId, ApplyError, ClockOffset, InvalidGraph, InvalidPolicy, InvalidRequest, NodeName, RequestKey, Span,
    Time, UserName, Window,
};

use super::policy::PolicyError;
use super::state::StateError;
use crate::placement::NeverFitsError;
use crate::share::LimitViolation;
use crate::wording::{DisplayId, name_allocations};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SchedulerError {
    #[error(transparent)]
    InvalidRequest(#[from] InvalidRequest),
    #[error("policy: {0}")]
    InvalidPolicy(#[from] InvalidPolicy),
    #[error("graph: {0}")]
    InvalidGraph(#[from] InvalidGraph),
    #[error(transparent)]
    NeverFits(#[from] NeverFitsError),
    #[error("cannot start at exactly {asked}: {}", window_taken(earliest, blocked_by, cap))]
    WindowTaken { asked: Time, earliest: Option<Window>, blocked_by: Vec<AllocationId>, cap: Option<LimitViolation> },
    #[error(transparent)]
    AgainstPolicy(#[from] PolicyError),
    #[error("it does not fit in reservation {reservation}: {cause}")]
    NotInReservation { reservation: AllocationId, cause: ReservationFitError },
    #[error("it depends on allocation {0}, which never existed or is older than the history")]
    UnknownTarget(AllocationId),
    #[error("allocation {array} has no task {index}")]
    UnknownTask { array: AllocationId, index: u32 },
    #[error("the key {:?} was used for a different request{}", key.to_string(), first_use(allocation))]
    KeyReused { key: RequestKey, allocation: Option<AllocationId> },
    #[error("this request was turned down before under the key {:?}; to ask again, use a new key", .0.to_string())]
    KeyRefused(RequestKey),
    #[error(transparent)]
    Unfinished(#[from] UnfinishedError),
    #[error("allocation {id} already runs {most} commands, the most allowed at once")]
    TooManySteps { id: AllocationId, most: usize },
    #[error("allocation {0} has ended, or never existed")]
    NotLive(AllocationId),
    #[error("allocation {id} belongs to {owner}")]
    NotOwner { id: AllocationId, owner: UserName },
    #[error("there is no node {0}; `berth nodes` lists them")]
    UnknownNode(NodeName),
    #[error("node {node} has no GPU {gpu:?}; `berth gpus` lists them")]
    UnknownGpu { node: NodeName, gpu: String },
    #[error(transparent)]
    WrongState(#[from] StateError),
    #[error(
        "another machine is node {0}; give this one another name, or stop that agent and its jobs, and run `berth node dead {0}`"
    )]
    NameTaken(NodeName),
    #[error("a later agent has taken over node {0}")]
    Superseded(NodeName),
    #[error(
        "two agents claim node {node} with clones of one data folder, and the one at {address} has it; on a clone, \
         empty the folder and join under another name; if the other is gone, run `berth node dead {node}`"
    )]
    ClonedAgent { node: NodeName, address: String },
    #[error("another agent of node {0} may still be running")]
    SessionInUse(NodeName),
    #[error(transparent)]
    Refused(#[from] ApplyError),
}

/// Why a job does not fit in the reservation that it names.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ReservationFitError {
    #[error(transparent)]
    Hardware(NeverFitsError),
    #[error("it ends at {end}, before the job could start")]
    EndsTooSoon { end: Time },
    #[error("it has {left} left, and the job needs {needed}")]
    TooLittleTime { left: Span, needed: Span },
}

/// These are not refusals: the outcome is still open, and a retry under the same key settles it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum UnfinishedError {
    #[error("allocation {0} was just ending")]
    JustEnding(AllocationId),
    #[error("allocation {0} has more tasks to change")]
    MoreTasks(AllocationId),
    #[error(
        "allocation {id} may have run since the restored backup, and node {node} has yet to say what it ran; \
         if that node is gone, an operator can run `berth node dead {node}`"
    )]
    MayHaveRun { id: DisplayId, node: NodeName },
    #[error("the order is carried out only in part: {0}")]
    PartlyDone(ApplyError),
}

impl SchedulerError {
    /// The caller is meant to send the same request again, under the same key.
    pub fn is_busy(&self) -> bool {
        matches!(self, Self::TooManySteps { .. } | Self::Refused(ApplyError::StepDevicesBusy(_)))
    }

    /// Converts its times from ledger time to UTC, which is how users read them.
    pub fn in_utc(mut self, offset: ClockOffset) -> Self {
        let times = match &mut self {
            Self::WindowTaken { asked, earliest: Some(Window { start, end }), .. } => vec![asked, start, end],
            Self::WindowTaken { asked, .. } => vec![asked],
            Self::InvalidRequest(InvalidRequest::EndsBeforeStart { start, end }) => vec![start, end],
            Self::InvalidRequest(InvalidRequest::InThePast { asked, now }) => vec![asked, now],
            Self::NotInReservation { cause: ReservationFitError::EndsTooSoon { end }, .. } => vec![end],
            Self::AgainstPolicy(cause) => cause.times_mut(),
            Self::WrongState(cause) => cause.times_mut(),
            _ => Vec::new(),
        };
        times.into_iter().for_each(|time| *time = offset.to_utc(*time));
        self
    }
}

fn window_taken(earliest: &Option<Window>, blocked_by: &[AllocationId], cap: &Option<LimitViolation>) -> String {
    let Some(window) = earliest else {
        return "the nodes or GPUs that could hold it are out of service, so no window can be named".to_owned();
    };
    let obstacle = match (cap, blocked_by) {
        (Some(cap), _) => cap.to_string(),
        (None, []) => "too little is free then".to_owned(),
        (None, [_]) => format!("{} is in the way", name_allocations(blocked_by)),
        (None, _) => format!("{} are in the way", name_allocations(blocked_by)),
    };
    format!("{obstacle}; the earliest window that would work is {window}")
}

fn first_use(allocation: &Option<AllocationId>) -> String {
    allocation.map(|id| format!(", which took effect: see allocation {id}")).unwrap_or_default()
}
