//! Reads what a requeue needs from the history.

use std::io;
use std::ops::RangeInclusive;

use berth_ledger::{AllocationId, IndexSet};
use berth_planner::RequeueInput;
use berth_proto::v1;

use super::{State, Tables};

impl State {
    /// The allocation `id` with its command, or with `indices`, those of its failed tasks that the history still has.
    pub fn for_requeue(
        &self,
        tables: &impl Tables,
        id: AllocationId,
        indices: Option<RangeInclusive<u32>>,
    ) -> io::Result<Option<(RequeueInput, Option<v1::Work>)>> {
        let Some(named) = self.find(tables, id)? else { return Ok(None) };
        let work = tables.work_of(&named, 0)?;
        let (jobs, array) = match (indices, &named.progress) {
            (Some(indices), Some(progress)) => {
                let mut failed = Vec::new();
                for index in IndexSet::from_runs([indices.into_inner()]).intersection(&progress.failed) {
                    let task = tables.task(id, index)?.map(|task| self.find(tables, task)).transpose()?;
                    failed.extend(task.flatten().filter(|task| !task.is_live()));
                }
                (failed, Some(named))
            }
            _ => {
                let array = named.request().options.task.map(|task| self.find(tables, task.array)).transpose()?;
                (vec![named], array.flatten())
            }
        };
        Ok(Some((
            RequeueInput { jobs, array, dependency_results: Vec::new(), has_work: work.is_some(), hold: false },
            work,
        )))
    }
}
