//! The fields of an allocation, and what follows from them.

use std::sync::Arc;

use thin_vec::ThinVec;

use super::array::ArrayProgress;
use super::phase::{Phase, State};
use super::promise::{Move, Promise, PromiseException};
use crate::base::{AllocationId, Epoch, Label, NodeName, Time, Window};
use crate::model::fleet::Fleet;
use crate::model::placement::{Placement, Share};
use crate::model::request::{Array, Dependency, Kind, Request, Submission};
use crate::model::run::{EndState, Outcome, Run, Step};

/// The unchecked fields of an [`Allocation`](crate::Allocation).
///
/// A million may be in memory, so fields that are usually empty are boxed or use `ThinVec`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AllocationRecord {
    pub id: AllocationId,
    /// Rises with every change, so a change planned against an older one is refused.
    pub version: u64,
    pub submission: Arc<Submission>,
    pub submitted: Time,
    pub phase: Phase,
    pub promise: Option<Promise>,
    /// The latest few waived promises, oldest first.
    pub exceptions: ThinVec<PromiseException>,
    /// How many times it has started.
    pub attempt: u32,
    pub held: Option<Box<JobHold>>,
    /// The latest few moves of its booking, oldest first.
    pub moves: ThinVec<Move>,
    /// Set for an array, which stays queued until its last task has ended.
    pub progress: Option<Box<ArrayProgress>>,
    /// An earlier attempt was abandoned on a silent node, where it may still be writing to the job's files.
    pub abandoned: bool,
    /// It was recovered from its nodes after a restore. Its command is not stored, so it cannot run again.
    pub work_lost: bool,
}

/// A hold, which keeps a job from starting until someone releases it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct JobHold {
    pub reason: String,
    /// If true, only an operator may release it.
    pub by_operator: bool,
}

impl JobHold {
    pub fn new(reason: impl Into<String>) -> Self {
        Self { reason: reason.into(), by_operator: false }
    }
}

impl AllocationRecord {
    /// A newly submitted allocation.
    pub fn queued(id: AllocationId, submission: Arc<Submission>, submitted: Time) -> Self {
        let options = &submission.request.options;
        let all_waiting = |array: &Array| ArrayProgress { waiting: array.indices.clone(), ..ArrayProgress::default() };
        Self {
            id,
            version: 1,
            submitted,
            phase: Phase::Queued,
            promise: None,
            exceptions: ThinVec::new(),
            attempt: 0,
            held: options.hold.then(|| JobHold::new("it was submitted with a hold").into()),
            moves: ThinVec::new(),
            progress: options.array.as_ref().map(all_waiting).map(Box::new),
            abandoned: false,
            work_lost: false,
            submission,
        }
    }

    /// A copy with the next version number, to be changed and stored in place of this one.
    pub(crate) fn next_version(&self) -> Self {
        Self { version: self.version + 1, ..self.clone() }
    }

    pub fn request(&self) -> &Request {
        &self.submission.request
    }

    pub fn state(&self) -> State {
        match &self.phase {
            Phase::Queued => State::Queued,
            Phase::Booked(_) => State::Booked,
            Phase::Running(_) => State::Running,
            Phase::Releasing(..) => State::Releasing,
            Phase::Ended { outcome, .. } => State::Ended(outcome.end_state),
        }
    }

    pub fn run(&self) -> Option<&Run> {
        match &self.phase {
            Phase::Running(run) | Phase::Releasing(run, _) => Some(run),
            Phase::Ended { run, .. } => run.as_deref(),
            Phase::Queued | Phase::Booked(_) => None,
        }
    }

    pub fn outcome(&self) -> Option<&Outcome> {
        match &self.phase {
            Phase::Releasing(_, outcome) | Phase::Ended { outcome, .. } => Some(outcome),
            Phase::Queued | Phase::Booked(_) | Phase::Running(_) => None,
        }
    }

    pub fn placement(&self) -> Option<&Arc<Placement>> {
        match &self.phase {
            Phase::Booked(placement) => Some(placement),
            _ => self.run().map(|run| &run.placement),
        }
    }

    /// The shares that are booked, or in use and not yet released.
    pub fn held_shares(&self) -> impl Iterator<Item = &Share> {
        let shares = self.placement().into_iter().flat_map(|placement| &placement.shares).enumerate();
        shares.filter(|&(at, _)| self.run().is_none_or(|run| run.released.get(at).is_none())).map(|(_, share)| share)
    }

    /// The dependencies that still bind it. None does once it has started.
    pub fn binding_dependencies(&self) -> &[Dependency] {
        if self.attempt == 0 && self.is_live() { &self.request().options.dependencies.items } else { &[] }
    }

    /// The allocations that it still depends on.
    pub fn dependency_targets(&self) -> impl Iterator<Item = AllocationId> {
        self.binding_dependencies().iter().filter_map(|dependency| Some(dependency.target()?.id))
    }

    /// Whether its window ends before its limit would.
    pub fn is_cut_short(&self) -> bool {
        let is_short = |placement: &Arc<Placement>| placement.window.length() < self.request().limit + placement.margin;
        self.request().options.may_be_cut_short() && self.placement().is_some_and(is_short)
    }

    /// Whether its time may still change: it has not started, and was not promised a fixed window.
    pub fn is_movable(&self) -> bool {
        matches!(self.phase, Phase::Queued | Phase::Booked(_)) && !matches!(self.promise, Some(Promise::Fixed(_)))
    }

    pub fn is_live(&self) -> bool {
        !matches!(self.phase, Phase::Ended { .. })
    }

    /// When its work is told to stop. A flexible job that started a moment late still gets its whole limit.
    pub fn deadline(&self) -> Option<Time> {
        let placement = self.placement()?;
        Some(match self.run() {
            Some(run) if !self.submission.is_fixed() && !self.request().options.may_be_cut_short() => {
                (run.started + self.request().limit).min(placement.window.end)
            }
            _ => placement.work_end(),
        })
    }

    pub fn ended_at(&self) -> Option<Time> {
        if let Phase::Ended { at, .. } = self.phase { Some(at) } else { None }
    }

    /// The start and end that users see: as booked at first, and later as really held. A job's handover margin is left
    /// out.
    pub fn visible_window(&self) -> Option<Window> {
        let booked = self.placement()?.window;
        let start = self.run().map_or(booked.start, |run| run.started + run.clock_step);
        let limit = if self.submission.kind.is_job() { self.deadline()? } else { booked.end };
        let end = match self.phase {
            // It ends at its first release, because another allocation may have that node from then on.
            Phase::Ended { .. } => {
                let run = self.run()?;
                run.released.iter().flatten().chain(run.confirmed_until).fold(limit, Time::min)
            }
            _ => limit,
        };
        Some(Window { start, end: end.max(start) })
    }

    /// The partition to show for it. This is one that its first node is in: preferably one that it asked for, and
    /// otherwise one that has every node.
    pub fn partition<'a>(&'a self, fleet: &'a Fleet) -> Option<&'a Label> {
        let asked = &self.request().resources.partitions;
        let node = self.placement().and_then(|placement| fleet.node(placement.shares.first()?.node.as_str()));
        let offered = || node.into_iter().flat_map(|node| &node.spec.partitions);
        let asked_and_offered = asked.iter().find(|&partition| offered().any(|it| it == partition));
        asked_and_offered.or(asked.first()).or_else(|| fleet.common_partition()).or_else(|| offered().next())
    }

    /// A job's own command, and where it runs.
    pub fn main_step(&self) -> Option<Step> {
        let shares = self.placement()?.shares.iter();
        let tasks = match self.submission.kind {
            Kind::Reservation | Kind::Maintenance => return None,
            _ if self.submission.runs_script() => shares.take(1).map(|share| (share.node.clone(), 1)).collect(),
            _ => shares.filter(|share| share.tasks > 0).map(|share| (share.node.clone(), share.tasks)).collect(),
        };
        Some(Step { tasks, ..Step::default() })
    }

    /// Whether it is an array from which this task has not been split.
    pub fn has_waiting_task(&self, index: u32) -> bool {
        self.progress.as_ref().is_some_and(|progress| progress.waiting.contains(index))
    }

    /// The number of its present attempt on a node.
    pub fn attempt_on(&self, node: &NodeName) -> u32 {
        self.run().and_then(|run| run.renewal_on(node)).map_or(self.attempt, |renewal| renewal.number)
    }

    /// The number of the attempt on a node in which a step ran.
    pub fn attempt_of_step(&self, node: &NodeName, step: u32) -> u32 {
        let renewals = self.run().map_or(&[][..], |run| run.renewals.on(node));
        renewals.iter().rfind(|it| it.after_step < step).map_or(self.attempt, |renewal| renewal.number)
    }

    /// Whether an attempt that a node reports is newer than everything in this record, and nobody has ended the
    /// allocation since.
    pub fn is_older_than(&self, epoch: Epoch, attempt: u32) -> bool {
        match self.run() {
            _ if self.outcome().is_some_and(|outcome| outcome.ordered_in > epoch) => false,
            Some(run) if run.epoch != epoch => run.epoch < epoch,
            // For a reservation, a higher number only means a renewal on one node.
            Some(_) if self.submission.kind == Kind::Reservation => false,
            _ => self.attempt < attempt,
        }
    }

    /// Whether a run with this outcome may be followed by another: because its user asked for that, or because a node
    /// failed before anything is known to have run.
    pub fn may_run_again(&self, run: &Run, outcome: &Outcome) -> bool {
        !self.submission.is_fixed()
            && !self.work_lost
            && (outcome.requeue || outcome.end_state == EndState::NodeFail && !run.ran)
    }
}
