//! The ways in which a request can be against the policy.

use berth_ledger::{AllocationId, Label, NodeName, Span, Time, TooManyPartitions, UserName};

use crate::share::LimitViolation;
use crate::wording::{DisplayId, counted, joined};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum PolicyError {
    #[error("only an operator may make a nice value negative")]
    NegativeNice,
    #[error("an operator holds allocation {0}, so only an operator can let it go")]
    HeldByOperator(DisplayId),

    #[error("{user} may not use the account {asked}, or any other; leave it out")]
    NoAccountOpen { user: UserName, asked: Label },
    #[error("{user} may not use the account {asked}; choose from: {}", joined(open, ", "))]
    AccountClosed { user: UserName, asked: Label, open: Vec<Label> },
    #[error("{}", joined(.0, "; "))]
    NoPartitionOpen(Vec<ClosedPartition>),
    #[error("node {node} cannot be used: {}", joined(partitions, "; "))]
    NodeClosed { node: NodeName, partitions: Vec<ClosedPartition> },
    #[error(transparent)]
    TooManyPartitions(#[from] TooManyPartitions),

    #[error("with a limit of {limit} from {first_start}, it cannot end by its deadline, {deadline}")]
    CannotMeetDeadline { limit: Span, first_start: Time, deadline: Time },
    #[error("it would end after its deadline, {deadline}")]
    ExtendsPastDeadline { deadline: Time },

    #[error(
        "the scripts, environments and long lists of {user}'s jobs may take {max_mib} MiB \
         (bounds.script_mib_per_user), and take {used_mib} now; wait for some to end, or submit an array, whose tasks \
         share them"
    )]
    ScriptQuota { user: UserName, max_mib: u64, used_mib: u64 },
    #[error("it would hold {gpus} GPUs, and {cap}")]
    HoldsTooManyGpus { gpus: u64, cap: LimitViolation },
    #[error(
        "with the cores and memory that it takes it would keep {} from others, and {cap}; ask for less of them",
        counted(*gpus, "GPU")
    )]
    KeepsTooManyGpus { gpus: u64, cap: LimitViolation },
    #[error("it would have to wait, and {0}")]
    TooManyWaiting(LimitViolation),
    #[error("{0}; ask for less, give some back, or ask an operator")]
    TooMuchReserved(LimitViolation),
    #[error("it cannot be booked ahead: {0}")]
    CannotBookAhead(LimitViolation),
    #[error("allocation {id} cannot be extended: {limit}")]
    ExtendsPastLimit { id: AllocationId, limit: LimitViolation },
}

/// Why a request may not use a partition.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ClosedPartition {
    #[error("partition {partition} is not open to {user}")]
    NotOpenToUser { partition: Label, user: UserName },
    #[error("partition {partition} allows a limit of {max} at most, not {asked}")]
    LimitTooLong { partition: Label, max: Span, asked: Span },
}

impl PolicyError {
    /// Every time that its message shows.
    pub(super) fn times_mut(&mut self) -> Vec<&mut Time> {
        match self {
            Self::CannotMeetDeadline { first_start, deadline, .. } => vec![first_start, deadline],
            Self::ExtendsPastDeadline { deadline } => vec![deadline],
            _ => Vec::new(),
        }
    }
}
