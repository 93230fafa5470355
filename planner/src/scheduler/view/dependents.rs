//! Finds the waiting jobs that a change to their target concerns. A long list of them is read a part at a time.

use std::collections::{BTreeSet, VecDeque};

use berth_ledger::{Allocation, AllocationDiff, AllocationId, ArrayProgress, Awaited, Ledger};

const READ_AT_ONCE: usize = 256;

/// The dependents of `target`, from one of them up to those that await `to`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Stretch {
    target: AllocationId,
    from: (Awaited, AllocationId),
    to: Awaited,
}

/// The stretches that have yet to be read, in the order of their turns.
#[derive(Default)]
pub(super) struct UnreadDependents {
    line: VecDeque<Stretch>,
    in_line: BTreeSet<Stretch>,
}

impl UnreadDependents {
    pub fn is_empty(&self) -> bool {
        self.line.is_empty()
    }

    pub fn read_more(&mut self, ledger: &Ledger, to_review: &mut BTreeSet<AllocationId>) {
        if let Some(stretch) = self.line.pop_front() {
            self.in_line.remove(&stretch);
            self.read(ledger, stretch, to_review);
        }
    }

    fn read(&mut self, ledger: &Ledger, stretch: Stretch, to_review: &mut BTreeSet<AllocationId>) {
        let mut dependents = ledger.dependents(stretch.target, stretch.from, stretch.to);
        to_review.extend(dependents.by_ref().take(READ_AT_ONCE).map(|(_, id)| id));
        let rest = dependents.next().map(|from| Stretch { from, ..stretch });
        self.line.extend(rest.filter(|&rest| self.in_line.insert(rest)));
    }

    pub fn note_changed(&mut self, ledger: &Ledger, diff: &AllocationDiff, to_review: &mut BTreeSet<AllocationId>) {
        let AllocationDiff { before, after } = diff;
        let (was, is) = (Stage::of(before.as_deref()), Stage::of(Some(after)));
        if was == is {
            return;
        }
        let task = after.request().options.task;
        if after.progress.is_some() {
            to_review.insert(after.id);
        }
        let mut read = |target, from, to| {
            self.read(ledger, Stretch { target, from: (from, AllocationId(0)), to }, to_review);
        };
        let came_or_went = before.is_none() || was.has_ended != is.has_ended;
        if came_or_went || was.dropped_tasks != is.dropped_tasks {
            read(after.id, Awaited::FIRST, Awaited::LAST);
        } else if was.attempt != is.attempt {
            read(after.id, Awaited::Start, Awaited::Start);
        }

        let Some(task) = task else { return };
        read(task.array, Awaited::Task(task.index), Awaited::Task(task.index));
        if came_or_went {
            read(task.array, Awaited::EachTask, Awaited::EachTask);
        }
        let progress = ledger.allocation(task.array).and_then(|array| array.progress.as_ref());
        let had_started = is.has_ended && before.as_ref().is_some_and(|before| before.run().is_some());
        if !had_started && progress.is_some_and(|progress| progress.waiting.is_empty()) {
            read(task.array, Awaited::Start, Awaited::Start);
        }
    }
}

/// How far an allocation has come, for those that depend on it.
#[derive(Default, PartialEq)]
struct Stage {
    attempt: u32,
    has_ended: bool,
    ended_tasks: u64,
    /// Changes whenever tasks end without being split from their array.
    dropped_tasks: (bool, u64),
}

impl Stage {
    fn of(allocation: Option<&Allocation>) -> Self {
        let Some(allocation) = allocation else { return Self::default() };
        let progress = allocation.progress.as_deref();
        Self {
            attempt: allocation.attempt,
            has_ended: !allocation.is_live(),
            ended_tasks: progress.map_or(0, ArrayProgress::ended_count),
            dropped_tasks: progress.map(|it| (it.stopped.is_some(), it.skipped.len())).unwrap_or_default(),
        }
    }
}
