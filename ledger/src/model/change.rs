//! What the log carries: decisions, each naming its devices and window.

use std::sync::Arc;

use super::allocation::{Allocation, DependencyResult, ExceptionCause, JobHold, MoveCause};
use super::fleet::{Graph, Node};
use super::keys::{IdempotencyRecord, KeyDigest};
use super::placement::Placement;
use super::policy::Policy;
use super::request::Submission;
use super::run::{Exit, Outcome, Renewal, StepShare, Usage};
use crate::base::{AllocationId, ClockOffset, ClockState, Epoch, GpuUuid, NodeName, Span, Time, UserName};

/// Applied whole or not at all.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    /// The leader's time. It is the only clock that the ledger knows.
    pub time: Time,
    pub changes: Vec<Change>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Change {
    /// The first change after `init` or `restore`. Ids never go back.
    BeginEpoch {
        epoch: Epoch,
        next_id: AllocationId,
    },
    SetClock(ClockState),
    SetClockOffset(ClockOffset),
    SetPolicy(Policy),
    SetGraph(Arc<Graph>),
    /// Adds a node, or replaces what is known of it.
    PutNode(Arc<Node>),
    RemoveNode(NodeName),
    /// Queues an ended job again, from its stored record.
    RequeueEnded(Arc<Allocation>),
    /// After a restore: replaces or adds an allocation, with an attempt that its nodes know and the backup does not.
    Recover {
        allocation: Arc<Allocation>,
        /// When the stored record that it replaces had ended.
        replaces_ended: Option<Time>,
    },
    Submit {
        id: AllocationId,
        submission: Arc<Submission>,
    },
    /// Makes a waiting task of an array a job of its own.
    SplitArrayTask {
        array: AllocationId,
        index: u32,
        id: AllocationId,
    },
    /// Recalls how an allocation ended, for a job of the same entry that depends on it.
    SetDependencyResult(AllocationId, DependencyResult),
    Update {
        id: AllocationId,
        version: u64,
        action: Action,
    },
    /// Uses up a request key.
    RecordKey(IdempotencyRecord),
    /// Notes that a write was refused. Of this user's refusals, the newest `keep` stay.
    RecordRefusedKey {
        user: UserName,
        digest: KeyDigest,
        keep: u32,
    },
    /// Drops keys, and the history of allocations, from before these times.
    Prune {
        keys_before: Time,
        history_before: Time,
    },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Action {
    Book(Arc<Placement>),
    /// Keeps the promise, so the same entry must book it again or excuse it.
    Unbook(MoveCause),
    /// Gives up the promise of one that is not booked, by its user's wish.
    DropPromise,
    /// Replaces what was asked.
    Amend(Arc<Submission>),
    /// Keeps its start and its devices for a longer limit.
    Extend {
        limit: Span,
    },
    /// Adds a step of ledger time to a run that began before the step was taken, and so has not had that time.
    ExtendForClockStep(Span),
    /// Ends a preemptible job's window then: sooner for another's sake, or later since it need not give way after all.
    MoveEnd(Time),
    /// Its nodes have all stored the later end before the earlier one had any effect.
    ConfirmEnd,
    /// Records why the promise cannot be kept. A flexible booking gets a new one when it is next booked.
    WaivePromise(ExceptionCause),
    /// Keeps it from starting.
    Hold(JobHold),
    Unhold,
    Start,
    /// Whether it has nodes that have not been heard to launch it.
    AwaitLaunch(bool),
    SetUnusedSince(Option<Time>),
    /// Replaces a running reservation's attempt on one node.
    Renew(Renewal),
    /// A running reservation gives up a GPU, and takes another on the same node.
    SwapGpu {
        node: NodeName,
        old: GpuUuid,
        new: GpuUuid,
    },
    /// Ends what has not started; asks the nodes to stop what has.
    Stop(Outcome),
    /// A node has confirmed that nothing of this attempt is left on it.
    Release {
        node: NodeName,
        ran: bool,
        exit: Option<Exit>,
        usage: Usage,
        /// The last time at which the node is known to have held it. Format 1's entries do not say.
        held_until: Option<Time>,
    },
    /// Stops waiting for silent nodes to confirm. Their silence withholds the devices from then on.
    Abandon {
        /// Later attempts replace the files that this one may still write to. Format 1's entries do not ask for that.
        replace_files: bool,
    },
    /// Sends a job that has just ended back to the queue: by its user's wish, or since nothing of it ran.
    Requeue,
    /// After a restore: drops its steps, and skips every number that a forgotten one may have had.
    DropSteps,
    AddStep {
        tasks: Vec<(NodeName, u32)>,
        shares: Vec<StepShare>,
        work_bytes: u32,
    },
    CancelStep {
        number: u32,
    },
    EndStep {
        number: u32,
    },
}

impl Action {
    pub(crate) fn verb(&self) -> &'static str {
        match self {
            Self::Book(_) => "be booked",
            Self::DropPromise => "give up its promise",
            Self::Amend(_) => "be changed in that way",
            Self::Extend { .. } | Self::ExtendForClockStep(_) => "be extended",
            Self::Unbook(_) => "lose its booking",
            Self::WaivePromise(_) => "be excused from its promise",
            Self::Hold(_) => "be held",
            Self::Unhold => "be let go",
            Self::MoveEnd(_) | Self::ConfirmEnd => "end at that time",
            Self::Start | Self::AwaitLaunch(_) => "start",
            Self::SetUnusedSince(_) => "stand unused",
            Self::Renew(_) | Self::SwapGpu { .. } => "change on that node",
            Self::Stop(_) => "be stopped",
            Self::Release { .. } => "release that node",
            Self::Abandon { .. } => "be abandoned",
            Self::Requeue => "be tried again",
            Self::AddStep { .. } => "run a command",
            Self::DropSteps | Self::CancelStep { .. } | Self::EndStep { .. } => "end that step",
        }
    }
}
