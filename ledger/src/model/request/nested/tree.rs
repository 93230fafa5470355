//! The tree of a nested request, and its limits.

use std::collections::BTreeSet;

use super::constraint::{Constraint, InvalidConstraint};
use super::count::{Count, InvalidCount};
use crate::base::{Label, NameLengthError, check_lengths};
use crate::model::fleet::{kinds, memory_mib};
use crate::model::policy::MatchPolicy;

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct NestedRequest {
    pub branches: Vec<Branch>,
    /// Each has a command in the job's work, in this order. If there are none, each innermost slot runs one task.
    pub tasks: Vec<TaskSpec>,
    pub constraint: Option<Constraint>,
    /// `None` leaves it to the site's policy.
    pub match_policy: Option<MatchPolicy>,
}

/// Some number of one type of resource, and what each of them must contain.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Branch {
    pub kind: Label,
    pub count: Count,
    /// `None` inherits from the branches above: see [`UseMode`].
    pub exclusive: Option<bool>,
    /// Empty if none.
    pub label: String,
    /// The unit of memory, which matters only on a node that the graph does not describe. Empty means GiB.
    pub unit: String,
    pub with: Vec<Self>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct TaskSpec {
    /// The label of the slot in which the tasks run. A label that matches no slot means the innermost slots.
    pub slot: String,
    pub count: TaskCount,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum TaskCount {
    PerSlot(u32),
    Total(u32),
    PerResource(Label, u32),
}

/// How a branch uses the resources that it matches.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum UseMode {
    /// The branch is outside any slot. The resource must exist, but is not held: it only leads to what is held below
    /// it.
    #[default]
    PassThrough,
    /// The branch is in a slot, but is not exclusive. A pool gives an amount, and a group stays open to others.
    Shared,
    Exclusive,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum InvalidNestedRequest {
    #[error("a nested request must name a resource")]
    Empty,
    #[error(
        "a request may name up to {} resources, nested up to {} deep",
        NestedRequest::MAX_BRANCHES,
        NestedRequest::MAX_DEPTH
    )]
    TooLarge,
    #[error("{kind}: {cause}")]
    Count { kind: Label, cause: InvalidCount },
    #[error("{kind}: a label or a unit has at most {} bytes", NestedRequest::MAX_TEXT_BYTES)]
    TextTooLong { kind: Label },
    #[error("the label {0:?} is used twice")]
    RepeatedLabel(String),
    #[error("a slot must contain something")]
    EmptySlot,
    #[error("{0:?} is not a unit of memory; use KB, MB, GB or TB")]
    UnknownMemoryUnit(String),
    #[error("a request may have up to {} kinds of task", NestedRequest::MAX_TASK_SPECS)]
    TooManyTaskSpecs,
    #[error("a count of tasks must be between 1 and {max}, not {found}")]
    TaskCount { found: u32, max: u32 },
    #[error("a label has at most {} bytes", NestedRequest::MAX_TEXT_BYTES)]
    SlotLabelTooLong,
    #[error(transparent)]
    Constraint(#[from] InvalidConstraint),
    #[error(transparent)]
    LongName(#[from] NameLengthError),
}

/// What validation has seen of a tree so far.
#[derive(Default)]
struct Visited<'a> {
    branches: usize,
    labels: BTreeSet<&'a str>,
}

impl Branch {
    pub fn is_slot(&self) -> bool {
        self.kind.as_str() == kinds::SLOT
    }

    /// How this branch uses its resources, given how the branch that contains it does.
    pub fn use_mode(&self, parent_mode: UseMode) -> UseMode {
        let is_device = matches!(self.kind.as_str(), kinds::CORE | kinds::GPU);
        match (self.exclusive, parent_mode) {
            (Some(true), _) => UseMode::Exclusive,
            (None, _) if self.is_slot() => UseMode::Exclusive,
            (Some(false), _) if self.is_slot() => UseMode::Shared,
            (_, UseMode::PassThrough) => UseMode::PassThrough,
            // A core or a GPU that a slot uses is never shared (G1).
            _ if is_device => UseMode::Exclusive,
            (None, parent_mode) => parent_mode,
            (Some(false), _) => UseMode::Shared,
        }
    }

    /// Calls `visit` for this branch and each one below it, with its use mode and its minimum total count.
    pub fn walk<'a>(&'a self, parent_mode: UseMode, times: u64, visit: &mut impl FnMut(&'a Self, UseMode, u64)) {
        let (mode, min) = (self.use_mode(parent_mode), times.saturating_mul(self.count.min_value()));
        visit(self, mode, min);
        self.with.iter().for_each(|branch| branch.walk(mode, min, visit));
    }

    fn validate<'a>(&'a self, depth: usize, visited: &mut Visited<'a>) -> Result<(), InvalidNestedRequest> {
        visited.branches += 1;
        if depth > NestedRequest::MAX_DEPTH || visited.branches > NestedRequest::MAX_BRANCHES {
            return Err(InvalidNestedRequest::TooLarge);
        }
        let kind = &self.kind;
        check_lengths("branches.type", [kind])?;
        self.count.validate().map_err(|cause| InvalidNestedRequest::Count { kind: kind.clone(), cause })?;
        if self.label.len().max(self.unit.len()) > NestedRequest::MAX_TEXT_BYTES {
            return Err(InvalidNestedRequest::TextTooLong { kind: kind.clone() });
        }
        if !self.label.is_empty() && !visited.labels.insert(&self.label) {
            return Err(InvalidNestedRequest::RepeatedLabel(self.label.clone()));
        }
        if self.is_slot() && self.with.is_empty() {
            return Err(InvalidNestedRequest::EmptySlot);
        }
        if kind.as_str() == kinds::MEMORY && memory_mib(1, &self.unit).is_none() {
            return Err(InvalidNestedRequest::UnknownMemoryUnit(self.unit.clone()));
        }
        self.with.iter().try_for_each(|branch| branch.validate(depth + 1, visited))
    }
}

impl NestedRequest {
    pub const MAX_DEPTH: usize = 16;
    pub const MAX_BRANCHES: usize = 256;
    pub const MAX_TASKS: u32 = 10_000_000;
    pub const MAX_TASK_SPECS: usize = 64;
    pub const MAX_TEXT_BYTES: usize = 256;

    /// Checks the tree against this release's limits. It is for admission.
    pub fn validate(&self) -> Result<(), InvalidNestedRequest> {
        if self.branches.is_empty() {
            return Err(InvalidNestedRequest::Empty);
        }
        let mut visited = Visited::default();
        self.branches.iter().try_for_each(|branch| branch.validate(1, &mut visited))?;
        if self.tasks.len() > Self::MAX_TASK_SPECS {
            return Err(InvalidNestedRequest::TooManyTaskSpecs);
        }
        for TaskSpec { slot, count } in &self.tasks {
            if let TaskCount::PerResource(kind, _) = count {
                check_lengths("per_resource.type", [kind])?;
            }
            let (TaskCount::PerSlot(found) | TaskCount::Total(found) | TaskCount::PerResource(_, found)) = *count;
            if !(1..=Self::MAX_TASKS).contains(&found) {
                return Err(InvalidNestedRequest::TaskCount { found, max: Self::MAX_TASKS });
            }
            if slot.len() > Self::MAX_TEXT_BYTES {
                return Err(InvalidNestedRequest::SlotLabelTooLong);
            }
        }
        if let Some(constraint) = &self.constraint {
            constraint.validate()?;
        }
        Ok(())
    }

    pub(crate) fn check_structure(&self) -> Result<(), InvalidCount> {
        self.flattened().iter().try_for_each(|(branch, ..)| branch.count.check_structure())
    }

    /// Every branch, with its use mode and its minimum total count.
    pub fn flattened(&self) -> Vec<(&Branch, UseMode, u64)> {
        let mut all = Vec::new();
        for branch in &self.branches {
            branch.walk(UseMode::PassThrough, 1, &mut |branch, mode, min| all.push((branch, mode, min)));
        }
        all
    }

    /// The minimum amount of one type that the request holds, whether shared or not.
    pub fn min_held(&self, kind: &str) -> u64 {
        let held = self.flattened().into_iter();
        let held = held.filter(|(branch, mode, _)| branch.kind.as_str() == kind && *mode != UseMode::PassThrough);
        held.fold(0, |sum, (.., min)| min.saturating_add(sum))
    }
}
