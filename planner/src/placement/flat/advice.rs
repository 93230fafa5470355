//! For a request that can never fit: small changes to it that would, each checked against the fleet.

use berth_ledger::{Memory, NodeRange, Resources};

use super::feasibility;
use super::fields::{COUNT_FLAGS, CountFlag, OMISSIONS};
use crate::placement::context::PlanContext;

const MAX_SHOWN: usize = 3;
/// Each check goes through every node that the request names, and the leader decides nothing else meanwhile.
const MAX_NAMES: usize = 256;

/// Phrases such as "with --gpus=8" and "without --constraint".
pub(crate) fn what_would_fit(context: PlanContext, resources: &Resources) -> Vec<String> {
    if resources.named_nodes.len() + resources.excluded_nodes.len() > MAX_NAMES {
        return Vec::new();
    }
    let adviser = Adviser { context, resources };
    let lowered = COUNT_FLAGS.iter().filter_map(|count_flag| adviser.lower(count_flag));
    let others = [Adviser::fewer_nodes, Adviser::less_memory].into_iter().filter_map(|advise| advise(&adviser));
    let omitted = OMISSIONS.iter().filter(|(_, omit)| adviser.fits(omit)).map(|(what, _)| format!("without {what}"));
    lowered.chain(others).chain(omitted).take(MAX_SHOWN).collect()
}

struct Adviser<'a> {
    context: PlanContext<'a>,
    resources: &'a Resources,
}

impl Adviser<'_> {
    fn fits(&self, change: impl FnOnce(&mut Resources)) -> bool {
        let mut changed = self.resources.clone();
        change(&mut changed);
        changed != *self.resources
            && changed.validate().is_ok()
            && feasibility::search_plans(self.context, &changed).is_ok()
    }

    /// A large value below `asked` that fits, found by bisection: the largest, unless fitting values have gaps.
    fn largest(&self, asked: u64, set: impl Fn(&mut Resources, u64)) -> Option<u64> {
        let fits = |value: u64| self.fits(|resources| set(resources, value));
        // Other counts may rule out the least values, as a number of nodes does for tasks.
        let nodes = self.resources.nodes.map_or(1, |range| range.min.into());
        let (mut low, mut high) = ([1, nodes].into_iter().find(|&value| value < asked && fits(value))?, asked);
        while high - low > 1 {
            let middle = low.midpoint(high);
            if fits(middle) { low = middle } else { high = middle }
        }
        Some(low)
    }

    fn lower(&self, count_flag: &CountFlag) -> Option<String> {
        let asked = *(count_flag.count)(&mut self.resources.clone())?;
        let set = |resources: &mut Resources, value: u64| {
            (count_flag.count)(resources).into_iter().for_each(|count| *count = value as u32);
        };
        Some(format!("with {}={}", count_flag.flag, self.largest(asked.into(), set)?))
    }

    fn fewer_nodes(&self) -> Option<String> {
        let set = |resources: &mut Resources, count: u64| {
            resources.nodes = Some(NodeRange { min: count as u32, max: count as u32 });
        };
        Some(format!("with --nodes={}", self.largest(self.resources.nodes?.min.into(), set)?))
    }

    fn less_memory(&self) -> Option<String> {
        let (flag, asked, memory): (_, _, fn(u64) -> Memory) = match self.resources.memory? {
            Memory::PerNode(mib) => ("--mem", mib, Memory::PerNode),
            Memory::PerCpu(mib) => ("--mem-per-cpu", mib, Memory::PerCpu),
            Memory::PerGpu(mib) => ("--mem-per-gpu", mib, Memory::PerGpu),
            Memory::WholeNode => return None,
        };
        Some(format!("with {flag}={}M", self.largest(asked, |resources, mib| resources.memory = Some(memory(mib)))?))
    }
}
