//! What the Raft log carries: the leader's decisions, each of which names its devices and its window.

use std::sync::Arc;

use super::allocation::{Allocation, DependencyResult, ExceptionCause, JobHold, MoveCause};
use super::fleet::{Graph, Node};
use super::keys::{IdempotencyRecord, KeyDigest};
use super::placement::Placement;
use super::policy::Policy;
use super::request::Submission;
use super::run::{Exit, Outcome, Renewal, StepShare, Usage};
use crate::base::{AllocationId, ClockOffset, ClockState, Epoch, GpuUuid, NodeName, Span, Time, UserName};

/// A list of changes that is applied whole or not at all.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    /// The leader's time. It is the only clock that the ledger knows.
    pub time: Time,
    pub changes: Vec<Change>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Change {
    /// The first change after `init` or `restore`. `next_id` must not be lower than it was.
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
    /// After a restore: adds or replaces an allocation, with an attempt that its nodes know of and the backup does not.
    Recover {
        allocation: Arc<Allocation>,
        /// If it replaces an ended record, the time at which that one ended.
        replaces_ended: Option<Time>,
    },
    /// With a placement, it has the effect of a submit followed by [`Action::Book`].
    Submit {
        id: AllocationId,
        submission: Arc<Submission>,
        placement: Option<Arc<Placement>>,
    },
    /// Makes a waiting task of an array a job of its own.
    SplitArrayTask {
        array: AllocationId,
        index: u32,
        id: AllocationId,
    },
    /// Supplies the result of an ended allocation, for a job in the same entry that depends on it.
    SetDependencyResult(AllocationId, DependencyResult),
    Update {
        id: AllocationId,
        version: u64,
        action: Action,
    },
    /// Records that a request key has been used.
    RecordKey(IdempotencyRecord),
    /// Records that a write was refused. Only this user's newest `keep` refusals are kept.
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

/// A change to one live allocation.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Action {
    Book(Arc<Placement>),
    /// Withdraws the booking and keeps the promise, so the same entry must book it again or waive the promise.
    Unbook(MoveCause),
    /// Drops the promise of a queued allocation, because its user changed or held it.
    DropPromise,
    /// Replaces what was asked.
    Amend(Arc<Submission>),
    /// Gives it a longer limit, with the same start and devices.
    Extend {
        limit: Span,
    },
    /// Lengthens a run by a forward step of ledger time. The run began before the step, and did not really have that
    /// time.
    ExtendForClockStep(Span),
    /// Moves the end of a preemptible job's window: sooner to make room for another, or later if that is no longer
    /// needed.
    MoveEnd(Time),
    /// Records that all of its nodes stored the later end before the earlier one took effect.
    ConfirmEnd,
    /// Records why the promise cannot be kept. A flexible booking gets a new promise when it is next booked.
    WaivePromise(ExceptionCause),
    /// Keeps it from starting.
    Hold(JobHold),
    Unhold,
    Start,
    /// Sets whether some of its nodes have yet to report that they launched it.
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
    /// Ends it if it has not started. Otherwise its nodes are asked to stop it.
    Stop(Outcome),
    /// Cancels the tasks of an array that wait, from `first` to `last`. They get no records of their own.
    SkipTasks {
        first: u32,
        last: u32,
    },
    /// A node has confirmed that nothing of this attempt is left on it.
    Release {
        node: NodeName,
        ran: bool,
        exit: Option<Exit>,
        usage: Usage,
        /// The last time at which the node is known to have held it. Entries in log format 1 lack this.
        held_until: Option<Time>,
    },
    /// Stops waiting for silent nodes to confirm the release. Their devices stay unused, since nothing starts on a
    /// silent node.
    Abandon {
        /// Later attempts must replace the files that this one may still write to. Entries in log format 1 never set
        /// this.
        replace_files: bool,
    },
    /// Sends a job that has just ended back to the queue, because its user asked for that or because nothing of it ran.
    Requeue,
    /// After a restore: drops its steps, and skips every number that a step missing from the backup may have had.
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
            Self::SkipTasks { .. } => "cancel those tasks",
            Self::Release { .. } => "release that node",
            Self::Abandon { .. } => "be abandoned",
            Self::Requeue => "be tried again",
            Self::AddStep { .. } => "run a command",
            Self::DropSteps | Self::CancelStep { .. } | Self::EndStep { .. } => "end that step",
        }
    }
}
