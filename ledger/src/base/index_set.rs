//! A set of an array's indices, kept as runs so that a million in a row cost nothing.

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct IndexSet(Vec<(u32, u32)>);

impl IndexSet {
    /// Runs include both ends, and may come in any order and overlap.
    pub fn from_runs(runs: impl IntoIterator<Item = (u32, u32)>) -> Self {
        let mut runs: Vec<_> = runs.into_iter().filter(|(first, last)| first <= last).collect();
        runs.sort_unstable();
        runs.dedup_by(|next, run| {
            let joins = next.0 <= run.1.saturating_add(1);
            run.1 = if joins { run.1.max(next.1) } else { run.1 };
            joins
        });
        Self(runs)
    }

    pub fn runs(&self) -> &[(u32, u32)] {
        &self.0
    }

    pub fn iter(&self) -> impl Iterator<Item = u32> {
        self.0.iter().flat_map(|&(first, last)| first..=last)
    }

    pub fn len(&self) -> u64 {
        self.0.iter().map(|(first, last)| u64::from(last - first) + 1).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn first(&self) -> Option<u32> {
        self.0.first().map(|run| run.0)
    }

    pub fn last(&self) -> Option<u32> {
        self.0.last().map(|run| run.1)
    }

    fn run_of(&self, index: u32) -> Option<usize> {
        let at = self.0.partition_point(|run| run.1 < index);
        self.0.get(at).is_some_and(|run| run.0 <= index).then_some(at)
    }

    pub fn contains(&self, index: u32) -> bool {
        self.run_of(index).is_some()
    }

    pub fn insert(&mut self, index: u32) {
        *self = Self::from_runs(self.0.drain(..).chain([(index, index)]));
    }

    pub fn remove(&mut self, index: u32) {
        let Some(at) = self.run_of(index) else { return };
        let (first, last) = self.0[at];
        let (before, after) = ((first < index).then(|| (first, index - 1)), (index < last).then(|| (index + 1, last)));
        self.0.splice(at..=at, before.into_iter().chain(after));
    }

    /// The indices that are not in `other`.
    pub fn difference(&self, other: &Self) -> Self {
        let mut runs = Vec::new();
        for &(first, last) in &self.0 {
            let mut next = Some(first);
            let from = other.0.partition_point(|run| run.1 < first);
            for run in other.0[from..].iter().take_while(|run| run.0 <= last) {
                runs.extend(next.zip(run.0.checked_sub(1)));
                next = run.1.checked_add(1);
            }
            runs.extend(next.map(|next| (next, last)));
        }
        Self::from_runs(runs)
    }

    /// The indices that are in both, ascending.
    pub fn intersection<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = u32> + 'a {
        self.0.iter().flat_map(|&(first, last)| {
            let from = other.0.partition_point(|run| run.1 < first);
            let overlapping = other.0[from..].iter().take_while(move |run| run.0 <= last);
            overlapping.flat_map(move |run| run.0.max(first)..=run.1.min(last))
        })
    }
}
