//! An array's indices and progress in their stored form, which takes a few bytes for each run.

use berth_ledger::{ArrayProgress, IndexSet, Outcome};
use berth_proto::convert::indices;
use berth_proto::v1;

use crate::schema::store;

impl From<&IndexSet> for store::Indices {
    fn from(set: &IndexSet) -> Self {
        let ends = set.runs().flat_map(|(first, last)| [first, last]);
        let distances = ends.scan(0, |previous, end| Some(end - std::mem::replace(previous, end))).collect();
        Self { runs: Vec::new(), distances }
    }
}

impl From<store::Indices> for IndexSet {
    fn from(store::Indices { runs, distances }: store::Indices) -> Self {
        if !runs.is_empty() {
            return indices(Some(v1::Runs { runs }));
        }
        Self::from_runs(distances.as_chunks().0.iter().scan(0_u32, |last, &[gap, rest]| {
            let first = last.saturating_add(gap);
            *last = first.saturating_add(rest);
            Some((first, *last))
        }))
    }
}

impl From<&ArrayProgress> for store::Progress {
    fn from(ArrayProgress { waiting, succeeded, failed, skipped, stopped: _ }: &ArrayProgress) -> Self {
        let [waiting, succeeded, failed, skipped] = [waiting, succeeded, failed, skipped].map(|set| Some(set.into()));
        Self { waiting, succeeded, failed, skipped }
    }
}

impl store::Progress {
    pub(super) fn decode_with(self, stopped: Option<Outcome>) -> ArrayProgress {
        let sets = [self.waiting, self.succeeded, self.failed, self.skipped];
        let [waiting, succeeded, failed, skipped] = sets.map(|set| set.unwrap_or_default().into());
        ArrayProgress { waiting, succeeded, failed, skipped, stopped }
    }
}
