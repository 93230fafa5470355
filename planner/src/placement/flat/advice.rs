//! Suggests small changes with which a request that can never fit would. Each is checked against the idle fleet.

use berth_ledger::work::Budget;
use berth_ledger::{Memory, NodeRange, Resources};

use super::feasibility;
use super::request_fields::{COUNT_FLAGS, CountFlag, OMISSIONS};
use crate::bisect::largest_satisfying;
use crate::placement::context::PlanContext;
use crate::placement::effort::SEARCH_BUDGET;
use crate::placement::error::Suggestion;

const MAX_SHOWN: usize = 3;
/// Each check goes through every node that the request names, and the leader decides nothing else meanwhile.
const MAX_NAMES: usize = 256;

pub(crate) fn what_would_fit(context: PlanContext, resources: &Resources) -> Vec<Suggestion> {
    if resources.named_nodes.len() + resources.excluded_nodes.len() > MAX_NAMES {
        return Vec::new();
    }
    let adviser = Adviser { context, resources, budget: Budget::of(SEARCH_BUDGET / 2) };
    let lowered = COUNT_FLAGS.iter().filter_map(|count_flag| adviser.lower(count_flag));
    let others = [Adviser::fewer_nodes, Adviser::less_memory].into_iter().filter_map(|advise| advise(&adviser));
    let omitted = OMISSIONS.iter().filter(|(_, omit)| adviser.fits(omit)).map(|&(part, _)| Suggestion::Without(part));
    lowered.chain(others).chain(omitted).take(MAX_SHOWN).collect()
}

struct Adviser<'a> {
    context: PlanContext<'a>,
    resources: &'a Resources,
    /// Once it is spent, nothing more is found to fit.
    budget: Budget,
}

impl Adviser<'_> {
    fn fits(&self, change: impl FnOnce(&mut Resources)) -> bool {
        let mut changed = self.resources.clone();
        change(&mut changed);
        !self.budget.is_spent()
            && changed != *self.resources
            && changed.validate().is_ok()
            && feasibility::search_plans(self.context, &changed).is_ok()
    }

    /// A large value below `asked` that fits, found by bisection: the largest, unless fitting values have gaps.
    fn largest(&self, asked: u64, set: impl Fn(&mut Resources, u64)) -> Option<u64> {
        let fits = |value: u64| self.fits(|resources| set(resources, value));
        // A value of 1 may be too small: a request for several nodes needs at least as many tasks.
        let min_nodes = self.resources.nodes.map_or(1, |range| range.min.into());
        let low = [1, min_nodes].into_iter().find(|&value| value < asked && fits(value))?;
        Some(largest_satisfying(low..=asked - 1, fits))
    }

    fn lower(&self, count_flag: &CountFlag) -> Option<Suggestion> {
        let asked = *(count_flag.count)(&mut self.resources.clone())?;
        let set = |resources: &mut Resources, value: u64| {
            if let Some(count) = (count_flag.count)(resources) {
                *count = value as u32;
            }
        };
        Some(Suggestion::Count { flag: count_flag.flag, count: self.largest(asked.into(), set)? })
    }

    fn fewer_nodes(&self) -> Option<Suggestion> {
        let set = |resources: &mut Resources, count: u64| {
            resources.nodes = Some(NodeRange { min: count as u32, max: count as u32 });
        };
        let asked = self.resources.nodes?.min;
        Some(Suggestion::Count { flag: "--nodes", count: self.largest(asked.into(), set)? })
    }

    fn less_memory(&self) -> Option<Suggestion> {
        let (flag, asked, memory): (_, _, fn(u64) -> Memory) = match self.resources.memory? {
            Memory::PerNode(mib) => ("--mem", mib, Memory::PerNode),
            Memory::PerCpu(mib) => ("--mem-per-cpu", mib, Memory::PerCpu),
            Memory::PerGpu(mib) => ("--mem-per-gpu", mib, Memory::PerGpu),
            Memory::WholeNode => return None,
        };
        let mib = self.largest(asked, |resources, mib| resources.memory = Some(memory(mib)))?;
        Some(Suggestion::Memory { flag, mib })
    }
}
