//! Who waits for whom, and for what. An event thus concerns only the jobs that wait for that kind of event.

use imbl::OrdSet;

use super::allocations::{FIRST, LAST};
use super::quota_usage::set_membership;
use crate::base::AllocationId;
use crate::model::allocation::Allocation;
use crate::model::request::Dependency;

/// What a job waits for in another. Whichever it is, the other's end concerns it too.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Awaited {
    End,
    /// Its start. For an array, that of the last task.
    Start,
    /// The end of each of its tasks.
    EachTask,
    Task(u32),
}

impl Awaited {
    pub const FIRST: Self = Self::End;
    pub const LAST: Self = Self::Task(u32::MAX);

    fn of(dependency: Dependency, waiting: &Allocation) -> Option<(AllocationId, Self)> {
        let (target, own_task) = (dependency.target()?, waiting.request().options.task);
        let awaited = match (dependency, target.index) {
            (Dependency::AfterCorr(_), _) if waiting.progress.is_some() => Self::EachTask,
            (Dependency::AfterCorr(_), _) if let Some(task) = own_task => Self::Task(task.index),
            (_, Some(index)) => Self::Task(index),
            (Dependency::After(..), None) => Self::Start,
            (_, None) => Self::End,
        };
        Some((target.id, awaited))
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Dependents {
    /// Triples of a target, what is awaited of it, and the job that waits.
    pub by_target: OrdSet<(AllocationId, Awaited, AllocationId)>,
    /// The ways from one job to a later one, as pairs: a job that waits for a later one is paired with itself, and an
    /// array with each of its tasks that has dependencies. A circle of dependencies must take one of these.
    pub forward: OrdSet<(AllocationId, AllocationId)>,
}

impl Dependents {
    pub fn replace(&mut self, versions @ [old, new]: [Option<&Allocation>; 2]) {
        let [was, is] = versions.map(|version| version.map_or(&[][..], |it| it.binding_dependencies()));
        let [old_task, new_task] = versions.map(|version| version.and_then(|it| it.request().options.task));
        if std::ptr::eq(was, is) || was == is && (is.is_empty() || old_task == new_task) {
            return;
        }
        old.into_iter().for_each(|old| self.update(old, false));
        new.into_iter().for_each(|new| self.update(new, true));
    }

    fn update(&mut self, waiting: &Allocation, present: bool) {
        let (id, dependencies) = (waiting.id, waiting.binding_dependencies());
        for (target, awaited) in dependencies.iter().filter_map(|&dependency| Awaited::of(dependency, waiting)) {
            set_membership(&mut self.by_target, (target, awaited, id), present);
        }
        match waiting.request().options.task {
            Some(task) if !dependencies.is_empty() => set_membership(&mut self.forward, (task.array, id), present),
            _ if waiting.dependency_targets().any(|target| target >= id) => {
                set_membership(&mut self.forward, (id, id), present);
            }
            _ => {}
        }
    }

    pub fn has_any(&self, target: AllocationId) -> bool {
        self.by_target.get_next(&(target, Awaited::FIRST, FIRST)).is_some_and(|&(found, ..)| found == target)
    }

    pub fn dependent_tasks(&self, array: AllocationId) -> impl Iterator<Item = AllocationId> {
        self.forward.range((array, FIRST)..=(array, LAST)).map(|&(_, task)| task).filter(move |&task| task != array)
    }
}
