//! A job's options other than its resources and its time, such as its account and dependencies, and their limits.

use std::collections::BTreeSet;

use crate::base::{AllocationId, IndexSet, Label, NameLengthError, Span, Time, UserName, check_lengths};

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct JobOptions {
    pub account: Option<Label>,
    /// Subtracted from its priority. Only an operator may make it negative.
    pub nice: i32,
    pub comment: String,
    /// The reservation whose devices and window it uses.
    pub within: Option<AllocationId>,
    /// Who, besides its owner, may submit jobs into a reservation.
    pub shared_with: BTreeSet<UserName>,
    /// A preemptible job is promised no start time. It runs in gaps, and is stopped when any other job needs its
    /// devices.
    pub preemptible: bool,
    /// The shortest window that the job accepts, if it is preemptible or inside a reservation.
    pub least_time: Option<Span>,
    /// The job runs again if one of its nodes fails.
    pub requeue: bool,
    pub warning: Option<WarningSignal>,
    /// The job must end by this time. If it cannot, it does not run.
    pub deadline: Option<Time>,
    pub dependencies: Dependencies,
    pub array: Option<Array>,
    /// Set by the ledger on a task that has been split from its array.
    pub task: Option<ArrayTask>,
    /// The job is submitted on hold.
    pub hold: bool,
}

/// A signal that is sent `lead` before the job's time is up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct WarningSignal {
    pub signal: u8,
    pub lead: Span,
    pub script_only: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Dependencies {
    pub items: Vec<Dependency>,
    /// If true, one met dependency is enough. Otherwise all must be met.
    pub any: bool,
}

impl Dependencies {
    /// The dependencies that are met only some time after their target has started.
    pub fn delays(&self) -> impl Iterator<Item = Dependency> {
        self.items.iter().copied().filter(|it| matches!(it, Dependency::After(_, delay) if *delay > Span::ZERO))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Dependency {
    /// Met this long after the target started or was cancelled.
    After(DependencyTarget, Span),
    AfterOk(DependencyTarget),
    AfterNotOk(DependencyTarget),
    AfterAny(DependencyTarget),
    /// Each task of an array waits for the task with the same index to succeed.
    AfterCorr(DependencyTarget),
    /// After every earlier job of this user with the same name.
    Singleton,
}

/// An allocation, or one task of an array.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct DependencyTarget {
    pub id: AllocationId,
    pub index: Option<u32>,
}

impl Dependency {
    pub fn target(self) -> Option<DependencyTarget> {
        match self {
            Self::After(target, _)
            | Self::AfterOk(target)
            | Self::AfterNotOk(target)
            | Self::AfterAny(target)
            | Self::AfterCorr(target) => Some(target),
            Self::Singleton => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Array {
    pub indices: IndexSet,
    /// The most tasks that may be booked or running at once.
    pub throttle: Option<u32>,
}

impl Array {
    /// `None` if it has no such index.
    pub fn task(&self, array: AllocationId, index: u32) -> Option<ArrayTask> {
        let (first, last) = self.indices.first().zip(self.indices.last()).filter(|_| self.indices.contains(index))?;
        Some(ArrayTask { array, index, first, last, count: self.indices.len() as u32 })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ArrayTask {
    pub array: AllocationId,
    pub index: u32,
    /// `first`, `last` and `count` describe the whole array.
    pub first: u32,
    pub last: u32,
    pub count: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum InvalidOptions {
    #[error("{what} must be between {min} and {max}, not {found}")]
    OutOfRange { what: &'static str, found: u64, min: u64, max: u64 },
    #[error("a job inside a reservation cannot be preemptible")]
    PreemptibleInReservation,
    #[error("a job with an exact start cannot {what}")]
    NotWithExactStart { what: &'static str },
    #[error("a reservation cannot {what}")]
    NotForReservation { what: &'static str },
    #[error("only a reservation can be shared")]
    SharedJob,
    #[error(transparent)]
    LongName(#[from] NameLengthError),
}

/// The description of the first option in `options` that is set.
fn first_set<const N: usize>(options: [(bool, &'static str); N]) -> Option<&'static str> {
    options.into_iter().find_map(|(is_set, what)| is_set.then_some(what))
}

impl JobOptions {
    pub const MAX_DEPENDENCIES: usize = 1000;
    pub const MAX_ARRAY_TASKS: u64 = 1_000_000;
    pub const MAX_ARRAY_RUNS: usize = 10_000;
    pub const MAX_ARRAY_INDEX: u32 = 100_000_000;
    pub const MAX_SHARERS: usize = 256;
    pub const MAX_COMMENT_BYTES: usize = 1024;
    pub const MAX_NICE: i32 = 1_000_000_000;
    /// The longest that another job waits for a preemptible job's warning, however early that job asks to be warned.
    pub const MAX_NOTICE: Span = Span::from_secs(600);

    /// Checks the options against this release's limits, and against each other. It is for admission.
    pub fn validate(&self) -> Result<(), InvalidOptions> {
        let (tasks, runs, last) = self.array.as_ref().map_or((1, 1, 0), |array| {
            (array.indices.len(), array.indices.run_count(), array.indices.last().unwrap_or(0))
        });
        for (what, found, min, max) in [
            ("the number of dependencies", self.dependencies.items.len() as u64, 0, Self::MAX_DEPENDENCIES as u64),
            ("the number of tasks in an array", tasks, 1, Self::MAX_ARRAY_TASKS),
            ("the number of separate runs of an array's indices", runs as u64, 1, Self::MAX_ARRAY_RUNS as u64),
            ("an array's index", last.into(), 0, Self::MAX_ARRAY_INDEX.into()),
            ("an array's throttle", self.throttle().unwrap_or(1).into(), 1, u32::MAX.into()),
            ("the number of users to share with", self.shared_with.len() as u64, 0, Self::MAX_SHARERS as u64),
            ("the size of a comment in bytes", self.comment.len() as u64, 0, Self::MAX_COMMENT_BYTES as u64),
            ("the size of a nice value", self.nice.unsigned_abs().into(), 0, Self::MAX_NICE as u64),
            ("a signal's number", self.warning.map_or(1, |warning| warning.signal).into(), 1, 64),
        ] {
            if !(min..=max).contains(&found) {
                return Err(InvalidOptions::OutOfRange { what, found, min, max });
            }
        }
        check_lengths("account", &self.account)?;
        check_lengths("shared_with", &self.shared_with)?;
        if self.preemptible && self.within.is_some() {
            return Err(InvalidOptions::PreemptibleInReservation);
        }
        Ok(())
    }

    /// Refuses the options that could make a job wait or move, which a job with an exact start must never do.
    pub(crate) fn check_for_exact_start(&self) -> Result<(), InvalidOptions> {
        let conflict = first_set([
            (self.preemptible, "be preemptible"),
            (self.array.is_some(), "be an array"),
            (self.hold, "be held"),
            (!self.dependencies.items.is_empty(), "depend on another"),
        ]);
        conflict.map_or(Ok(()), |what| Err(InvalidOptions::NotWithExactStart { what }))
    }

    /// Refuses a job's options on a reservation, and a reservation's options on a job.
    pub fn check_for_kind(&self, is_job: bool) -> Result<(), InvalidOptions> {
        if is_job {
            return if self.shared_with.is_empty() { Ok(()) } else { Err(InvalidOptions::SharedJob) };
        }
        let conflict = first_set([
            (self.within.is_some(), "lie inside another"),
            (self.preemptible, "be preemptible"),
            (self.array.is_some(), "be an array"),
            (self.hold, "be held"),
        ]);
        conflict.map_or(Ok(()), |what| Err(InvalidOptions::NotForReservation { what }))
    }

    pub fn throttle(&self) -> Option<u32> {
        self.array.as_ref()?.throttle
    }

    /// Whether its window may be shorter than its limit.
    pub fn may_be_cut_short(&self) -> bool {
        self.preemptible || self.within.is_some()
    }

    /// For a preemptible job: how long after it is preempted its work is stopped.
    pub fn preemption_notice(&self) -> Option<Span> {
        const TIME_TO_TELL: Span = Span::from_secs(1);
        let lead = self.warning.map_or(Span::ZERO, |warning| warning.lead.min(Self::MAX_NOTICE));
        self.preemptible.then_some(lead + TIME_TO_TELL)
    }
}
