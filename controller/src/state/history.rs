//! Reads what the leader's commands need from the history, since the ledger keeps nothing that has ended.

use std::io;
use std::ops::RangeInclusive;

use berth_ledger::{AllocationId, DependencyResult, IndexSet};
use berth_planner::RequeueInput;
use berth_proto::v1;

use super::keys;
use super::parts::Reader;
use super::replicated::State;
use super::tables::Tables;

impl State {
    /// How each of `targets` came out, for those that have ended and are still in the history.
    pub fn dependency_results(
        &self,
        tables: &impl Tables,
        targets: impl IntoIterator<Item = AllocationId>,
    ) -> io::Result<Vec<(AllocationId, DependencyResult)>> {
        let mut results = Vec::new();
        for id in targets {
            let result = self.find(tables, id)?.and_then(|target| DependencyResult::of(&target));
            results.extend(result.map(|result| (id, result)));
        }
        Ok(results)
    }

    /// Reads the allocation `id` and its command. With `indices`, it reads those of its failed tasks that the history
    /// still has.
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
                let (mut failed, mut reader) = (Vec::new(), Reader::new(tables));
                for index in IndexSet::from_runs([indices.into_inner()]).intersection(&progress.failed) {
                    let Some(task) = tables.task(id, index)? else { continue };
                    if let Some(row) = tables.get(&keys::ended(task))? {
                        failed.push(reader.allocation(&row)?.into());
                    }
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
