//! An allocation: a request, and how far it has come.

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

use thin_vec::ThinVec;

use crate::{
    AllocationId, ArrayProgress, Epoch, Fleet, GpuSwap, InvalidPlacement, JobName, Label, LogPaths, Move, Placement,
    Policy, Promise, PromiseException, Renewal, Request, RequestKey, Share, Span, Start, Step, Time, Usage, UserName,
    Window,
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Kind {
    /// A window with no command.
    Reservation,
    /// A command run once for each task, its output kept on the nodes for a client to read.
    StreamedJob,
    /// Writes to files: a script run once, on the first node, or the tasks that a nested request names.
    BatchJob(Arc<LogPaths>),
    /// An operator's window, in which nothing runs.
    Maintenance,
}

impl Kind {
    pub fn is_job(&self) -> bool {
        !matches!(self, Self::Reservation | Self::Maintenance)
    }

    /// The window's length and its margin. A job's margin follows its limit; a reservation's lies inside it.
    pub fn window_length_and_margin(&self, limit: Span, policy: &Policy) -> (Span, Span) {
        match self {
            Self::Reservation => (limit, policy.handover.min(Span::from_millis(limit.millis() / 10))),
            Self::Maintenance => (limit, Span::ZERO),
            Self::StreamedJob | Self::BatchJob(_) => (limit + policy.handover, policy.handover),
        }
    }
}

/// What was asked, and by whom.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Submission {
    pub kind: Kind,
    pub user: UserName,
    pub name: JobName,
    pub key: RequestKey,
    pub request: Arc<Request>,
    /// No bound on reserved time applies to it.
    pub by_operator: bool,
    /// The size of its script, arguments and environment, which are stored apart.
    pub work_bytes: u32,
}

impl Submission {
    /// People plan around a fixed window, so it never moves.
    pub fn is_fixed(&self) -> bool {
        !self.kind.is_job() || matches!(self.request.start, Start::At(_))
    }

    pub fn runs_script(&self) -> bool {
        let names_tasks = self.request.resources.nested.as_ref().is_some_and(|nested| !nested.tasks.is_empty());
        matches!(self.kind, Kind::BatchJob(_)) && !names_tasks
    }

    /// Slurm counts steps from 0, and a script is not one of them.
    pub fn slurm_step_number(&self, step: u32) -> u32 {
        step.saturating_sub((self.runs_script() || !self.kind.is_job()).into())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Code(u8),
    Signal(u8),
}

impl Exit {
    /// As a shell reports it.
    pub fn status(self) -> u8 {
        match self {
            Self::Code(code) => code,
            Self::Signal(signal) => signal.saturating_add(128),
        }
    }

    /// A job of many tasks has the highest status of any.
    pub fn worst(exits: impl IntoIterator<Item = Self>) -> Option<Self> {
        exits.into_iter().max_by_key(|exit| exit.status())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EndState {
    Completed,
    Failed,
    Cancelled,
    Timeout,
    OutOfMemory,
    NodeFail,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Outcome {
    pub end_state: EndState,
    /// Empty where the verdict and the exit status say it all.
    pub reason: String,
    /// Its user asked for it to run again once it has stopped.
    pub requeue: bool,
    /// The epoch in which a person ordered it, if one did. It then stands against what nodes tell of earlier epochs.
    pub ordered_in: Epoch,
}

impl Outcome {
    pub fn new(verdict: EndState, reason: impl Into<String>) -> Self {
        Self { end_state: verdict, reason: reason.into(), requeue: false, ordered_in: Epoch::default() }
    }
}

/// One attempt at using a placement.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Run {
    /// The cluster's life in which it started.
    pub epoch: Epoch,
    pub placement: Arc<Placement>,
    pub started: Time,
    /// When each share's node confirmed that the devices were free, or was given up on.
    pub released: Vec<Option<Time>>,
    /// True once a released node has said that it started a process.
    pub ran: bool,
    pub exit: Option<Exit>,
    /// Of the nodes released so far.
    pub usage: Usage,
    /// Steps that have not ended, without step 0.
    pub steps: Vec<Step>,
    pub last_step: u32,
    /// The last time at which one of its released nodes is known to have held it. Later time is not charged.
    pub confirmed_until: Option<Time>,
    /// When a restored ledger learnt of it from its nodes. That ledger saw no handover before then.
    pub recovered: Option<Time>,
    /// How far ledger time was behind when it started. Its window and its limit are longer by that much.
    pub clock_step: Span,
    /// Its command is to run on several nodes, and they have not all been heard to launch it.
    pub awaits_launch: bool,
    /// A preemptible job was to stop then. It has been given longer, but a node may not have heard of that in time.
    pub earlier_deadline: Option<Time>,
    /// Since when nothing has run in a reservation. It is kept only while the policy releases unused ones.
    pub unused_since: Option<Time>,
    /// A reservation's, oldest first.
    pub renewals: Vec<Renewal>,
    pub swaps: Vec<GpuSwap>,
}

impl Run {
    pub fn starting(epoch: Epoch, placement: Arc<Placement>, started: Time) -> Self {
        let released = vec![None; placement.shares.len()];
        let (usage, steps, vouched_until, recovered, last_step) = Default::default();
        Self {
            epoch,
            placement,
            started,
            released,
            ran: false,
            exit: None,
            usage,
            steps,
            last_step,
            confirmed_until: vouched_until,
            recovered,
            clock_step: Span::ZERO,
            awaits_launch: false,
            earlier_deadline: None,
            unused_since: None,
            renewals: Vec::new(),
            swaps: Vec::new(),
        }
    }

    /// Marks a share as free from `now` on. Its node is known to have held it until `held_until`.
    pub fn release(&mut self, share: usize, now: Time, held_until: Option<Time>) {
        self.released[share] = Some(now);
        self.confirmed_until = self.confirmed_until.max(held_until);
    }

    pub fn unreleased_shares(&self) -> impl Iterator<Item = &Share> {
        self.placement.shares.iter().zip(&self.released).filter(|(_, at)| at.is_none()).map(|(share, _)| share)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Phase {
    /// Holds nothing and is promised nothing.
    Queued,
    Booked(Arc<Placement>),
    Running(Box<Run>),
    Releasing(Box<Run>, Outcome),
    Ended {
        at: Time,
        outcome: Outcome,
        run: Option<Box<Run>>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Queued,
    Booked,
    Running,
    Releasing,
    Ended(EndState),
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Queued => "queued",
            Self::Booked => "booked",
            Self::Running => "running",
            Self::Releasing => "releasing",
            Self::Ended(EndState::Completed) => "completed",
            Self::Ended(EndState::Failed) => "failed",
            Self::Ended(EndState::Cancelled) => "cancelled",
            Self::Ended(EndState::Timeout) => "timeout",
            Self::Ended(EndState::OutOfMemory) => "out_of_memory",
            Self::Ended(EndState::NodeFail) => "node_fail",
        })
    }
}

/// The fields of an [`Allocation`], unchecked. A million may be in memory, so what most of them lack is boxed or thin.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AllocationRecord {
    pub id: AllocationId,
    /// Rises with every change, so a change planned against an older one is refused.
    pub version: u64,
    pub submission: Arc<Submission>,
    pub submitted: Time,
    pub phase: Phase,
    pub promise: Option<Promise>,
    /// The latest few, oldest first.
    pub exceptions: ThinVec<PromiseException>,
    /// How many times it has started.
    pub attempt: u32,
    pub held: Option<Box<JobHold>>,
    /// The latest few, oldest first.
    pub moves: ThinVec<Move>,
    /// Set for an array, which stays queued until its last task has ended.
    pub progress: Option<Box<ArrayProgress>>,
    /// An attempt was given up on a silent node, where it may still be writing to its files.
    pub abandoned: bool,
    /// It is known only from its nodes, since a restore forgot it. With no command stored, it cannot run again.
    pub work_lost: bool,
}

/// Why it may not start until someone lets it go.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct JobHold {
    pub reason: String,
    /// Then only an operator may let it go.
    pub by_operator: bool,
}

impl JobHold {
    pub fn new(reason: impl Into<String>) -> Self {
        Self { reason: reason.into(), by_operator: false }
    }
}

impl AllocationRecord {
    pub fn queued(id: AllocationId, submission: Arc<Submission>, submitted: Time) -> Self {
        let terms = &submission.request.options;
        let held = terms.hold.then(|| JobHold::new("it was submitted with a hold").into());
        let progress = terms
            .array
            .as_ref()
            .map(|array| Box::new(ArrayProgress { waiting: array.indices.clone(), ..ArrayProgress::default() }));
        let (phase, promise, exceptions, moves) = (Phase::Queued, None, ThinVec::new(), ThinVec::new());
        let (version, attempt, abandoned, work_lost) = (1, 0, false, false);
        Self {
            id,
            version,
            submission,
            submitted,
            phase,
            promise,
            exceptions,
            attempt,
            held,
            moves,
            progress,
            abandoned,
            work_lost,
        }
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

    /// Booked, or in use and not yet released.
    pub fn held_shares(&self) -> impl Iterator<Item = &Share> {
        let shares = self.placement().into_iter().flat_map(|placement| &placement.shares).enumerate();
        shares.filter(|&(at, _)| self.run().is_none_or(|run| run.released[at].is_none())).map(|(_, share)| share)
    }

    /// The allocations that it still depends on.
    pub fn dependency_targets(&self) -> impl Iterator<Item = AllocationId> {
        let waits = self.attempt == 0 && self.is_live();
        let dependencies = self.request().options.dependencies.items.iter().filter(move |_| waits);
        dependencies.filter_map(|dependency| Some(dependency.target()?.id))
    }

    /// Whether its window ends before its limit would.
    pub fn is_cut_short(&self) -> bool {
        let is_short = |placement: &Arc<Placement>| placement.window.length() < self.request().limit + placement.margin;
        self.request().options.may_be_cut_short() && self.placement().is_some_and(is_short)
    }

    /// Whether its time may still change: it has not started, and has been told no fixed window.
    pub fn is_movable(&self) -> bool {
        matches!(self.phase, Phase::Queued | Phase::Booked(_)) && !matches!(self.promise, Some(Promise::Fixed(_)))
    }

    pub fn is_live(&self) -> bool {
        !matches!(self.phase, Phase::Ended { .. })
    }

    /// When its work is stopped. A flexible job that started a moment late still gets its whole limit.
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

    /// The start and end that users see: as booked, then as really held. A job's margin is never part of it.
    pub fn visible_window(&self) -> Option<Window> {
        let booked = self.placement()?.window;
        let start = self.run().map_or(booked.start, |run| run.started + run.clock_step);
        let limit = if self.submission.kind.is_job() { self.deadline()? } else { booked.end };
        let end = match self.phase {
            // From its first release on, another may have that node.
            Phase::Ended { .. } => {
                let run = self.run()?;
                run.released.iter().flatten().copied().chain(run.confirmed_until).fold(limit, Time::min)
            }
            _ => limit,
        };
        Some(Window { start, end: end.max(start) })
    }

    /// The partition that its first node is in, preferring one that was asked for, and then one that has every node.
    pub fn partition<'a>(&'a self, fleet: &'a Fleet) -> Option<&'a Label> {
        let asked = &self.request().resources.partitions;
        let node = self.placement().and_then(|placement| fleet.node(placement.shares.first()?.node.as_str()));
        let offered = || node.into_iter().flat_map(|node| &node.spec.partitions);
        let chosen = asked.iter().find(|&partition| offered().any(|it| it == partition)).or(asked.first());
        chosen.or_else(|| fleet.common_partition()).or_else(|| offered().next())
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
}

/// A record that holds either nothing or all that it asked for (G2).
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Allocation(AllocationRecord);

impl Allocation {
    /// The only constructor: `apply` and every decoder go through it.
    pub fn new(record: AllocationRecord) -> Result<Self, InvalidPlacement> {
        record.request().resources.check_structure()?;
        if record.progress.is_some() != record.request().options.array.is_some()
            || record.progress.is_some() && record.placement().is_some()
        {
            return Err(InvalidPlacement::InconsistentArray);
        }
        if let Some(placement) = record.placement() {
            placement.check_complete(&record.submission.kind, record.request())?;
        }
        if let Some(run) = record.run()
            && (run.released.len() != run.placement.shares.len()
                || record.is_live() == run.unreleased_shares().next().is_none()
                || !run.steps.iter().all(|step| step.is_inside(&run.placement)))
        {
            return Err(InvalidPlacement::InconsistentRun);
        }
        Ok(Self(record))
    }

    pub(crate) fn intern(&mut self, likes: &mut crate::likes::Interner) {
        self.0.submission = likes.intern(&self.submission);
    }
}

impl Deref for Allocation {
    type Target = AllocationRecord;

    fn deref(&self) -> &AllocationRecord {
        &self.0
    }
}
