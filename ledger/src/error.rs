//! Why `apply` refuses an entry.

use crate::base::{AllocationId, GpuUuid, NodeName, Time, VertexPath, Window};
use crate::model::allocation::State;
use crate::model::completeness::{FitError, InvalidPlacement};
use crate::model::fleet::InvalidNode;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ApplyError {
    #[error("GPU {gpu} on {node} is held by allocation {holder} for that time")]
    GpuAlreadyBooked { node: NodeName, gpu: GpuUuid, holder: AllocationId },
    #[error("core {core} on {node} is held by allocation {holder} for that time")]
    CoreAlreadyBooked { node: NodeName, core: u32, holder: AllocationId },
    #[error("{node} has {free_mib} MiB of memory free for that time, not {asked_mib}")]
    MemoryOverbooked { node: NodeName, asked_mib: u64, free_mib: u64 },
    #[error("allocation {holder} has {path}, or part of it, for that time")]
    AlreadyClaimed { path: VertexPath, holder: AllocationId },
    #[error("there is no pool of that type at {path} with {amount} to give")]
    UnknownPool { path: VertexPath, amount: u64 },
    #[error("{path} cannot be removed, shrunk or regrouped while allocation {holder} has it")]
    StillClaimed { path: VertexPath, holder: AllocationId },
    #[error("allocation {id} would not hold what it asked for: {cause}")]
    InvalidPlacement { id: AllocationId, cause: InvalidPlacement },
    #[error(transparent)]
    DoesNotFit(#[from] FitError),
    #[error("allocation {id} was promised a start by {promised}, and no cause is recorded for breaking that")]
    BrokenPromise { id: AllocationId, promised: Time },
    #[error("allocation {id} has the fixed window {fixed}, and cannot move")]
    FixedWindowMoved { id: AllocationId, fixed: Window },
    #[error("allocation {id} cannot begin at {start}: that is in the past, or not when it asked")]
    WrongStart { id: AllocationId, start: Time },
    #[error("allocation {id} cannot start now: its window is {window}")]
    OutsideWindow { id: AllocationId, window: Window },
    #[error("allocation {id} is {state}, so it cannot {action}")]
    IllegalTransition { id: AllocationId, state: State, action: &'static str },
    #[error("allocation {0} cannot be booked before what it depends on")]
    UnmetDependency(AllocationId),
    #[error("allocation {0} is not a reservation that is open for jobs")]
    NoOpenReservation(AllocationId),
    #[error("allocation {0} would reach outside its reservation's window")]
    OutsideReservation(AllocationId),
    #[error("reservation {id} cannot give up its devices while job {job} has some of them")]
    ReservationInUse { id: AllocationId, job: AllocationId },
    #[error("allocation {id} needs what preemptible job {victim} has, and that job's end has not been moved")]
    UnnamedVictim { id: AllocationId, victim: AllocationId },
    #[error("allocation {0} can be extended only to a later end, and before its time is up")]
    NotLonger(AllocationId),
    #[error("allocation {array} has no waiting task {index}")]
    NoWaitingTask { array: AllocationId, index: u32 },
    #[error("other steps of allocation {0} have the CPUs or GPUs that this one needs")]
    StepDevicesBusy(AllocationId),
    #[error("allocation {id} is at version {actual}, but the change was planned for {planned}")]
    StaleVersion { id: AllocationId, planned: u64, actual: u64 },
    #[error("there is no live allocation {0}")]
    UnknownAllocation(AllocationId),
    #[error("the next allocation is {next}, not {offered}")]
    WrongId { offered: AllocationId, next: AllocationId },
    #[error("its request key has been used already")]
    KeyAlreadyUsed,
    #[error("node {node} is invalid: {cause}")]
    InvalidNode { node: NodeName, cause: InvalidNode },
    #[error("GPU {gpu} cannot leave {node} while allocation {holder} holds it")]
    GpuStillHeld { node: NodeName, gpu: GpuUuid, holder: AllocationId },
    #[error("node {node} cannot be removed while allocation {holder} holds part of it")]
    NodeStillHeld { node: NodeName, holder: AllocationId },
    #[error("the entry's time, {entry}, is before the ledger's, {ledger}")]
    TimeRunsBackwards { entry: Time, ledger: Time },
    #[error("allocation {0} cannot be recovered: it is not from an earlier epoch of this ledger")]
    NotRecoverable(AllocationId),
    #[error("allocation {id} cannot be recovered while allocation {holder} has its devices or its memory")]
    RecoveryConflict { id: AllocationId, holder: AllocationId },
    #[error("a new epoch must be greater than the last, and must not reuse ids")]
    StaleEpoch,
}
