//! Why the leader turns a caller down. Nothing changes when it does.

use berth_ledger::{
    AllocationId, ApplyError, ClockOffset, InvalidGraph, InvalidPolicy, InvalidRequest, NodeName, RequestKey, Time,
    UserName, Window,
};

use crate::explain::name_allocations;
use crate::{LimitViolation, NeverFitsError};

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
    #[error("{0}")]
    AgainstPolicy(String),
    #[error("it does not fit in reservation {reservation}: {cause}")]
    NotInReservation { reservation: AllocationId, cause: String },
    #[error("it depends on allocation {0}, which never existed or is older than the history")]
    UnknownTarget(AllocationId),
    #[error("allocation {array} has no task {index}")]
    UnknownTask { array: AllocationId, index: u32 },
    #[error("the key {:?} was used for a different request{}", key.as_str(), first_use(allocation))]
    KeyReused { key: RequestKey, allocation: Option<AllocationId> },
    #[error("this request was turned down before under the key {:?}; to ask again, use a new key", .0.as_str())]
    KeyRefused(RequestKey),
    /// The one kind that is no refusal: the outcome is open, and a retry settles it.
    #[error("{0}")]
    Unfinished(String),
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
    #[error("{0}")]
    WrongState(String),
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

impl SchedulerError {
    /// The caller is meant to send the same request again, under the same key.
    pub fn is_busy(&self) -> bool {
        matches!(self, Self::TooManySteps { .. } | Self::Refused(ApplyError::StepDevicesBusy(_)))
    }
}

fn window_taken(earliest: &Option<Window>, blocked_by: &[AllocationId], cap: &Option<LimitViolation>) -> String {
    let obstacle = match blocked_by {
        _ if let Some(cap) = cap => cap.to_string(),
        [] => "too little is free then".to_owned(),
        [_] => format!("{} is in the way", name_allocations(blocked_by)),
        _ => format!("{} are in the way", name_allocations(blocked_by)),
    };
    match earliest {
        Some(window) => format!("{obstacle}; the earliest window that would work is {window}"),
        None => "the nodes or GPUs that could hold it are out of service, so no window can be named".to_owned(),
    }
}

fn first_use(allocation: &Option<AllocationId>) -> String {
    allocation.map(|id| format!(", which took effect: see allocation {id}")).unwrap_or_default()
}

impl SchedulerError {
    /// With its times as users read them.
    pub fn in_utc(mut self, offset: ClockOffset) -> Self {
        let times = match &mut self {
            Self::WindowTaken { asked, earliest, .. } => {
                earliest.iter_mut().flat_map(|Window { start, end }| [start, end]).chain([asked]).collect()
            }
            Self::InvalidRequest(InvalidRequest::EndsBeforeStart { start, end }) => vec![start, end],
            Self::InvalidRequest(InvalidRequest::InThePast { asked, now }) => vec![asked, now],
            Self::AgainstPolicy(cause) | Self::WrongState(cause) if offset != ClockOffset::default() => {
                *cause = offset.message_in_utc(cause);
                Vec::new()
            }
            _ => Vec::new(),
        };
        times.into_iter().for_each(|time| *time = offset.to_utc(*time));
        self
    }
}
