//! A set of an array's indices, kept as runs so that a million in a row cost nothing.
//!
//! The runs are in a persistent map. A copy, and a change to one index, are cheap however broken up the set is.

use imbl::OrdMap;
use imbl::ordmap::DiffItem;

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct IndexSet {
    len: u64,
    /// The first index of each run, by its last. No two runs touch.
    runs: OrdMap<u32, u32>,
}

fn run_length(first: u32, last: u32) -> u64 {
    u64::from(last - first) + 1
}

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
        let mut set = Self::default();
        runs.into_iter().for_each(|(first, last)| set.put(first, last));
        set
    }

    pub fn runs(&self) -> impl Iterator<Item = (u32, u32)> {
        self.runs.iter().map(|(&last, &first)| (first, last))
    }

    pub fn run_count(&self) -> usize {
        self.runs.len()
    }

    /// The runs that reach into `from..=to`, cut to those bounds.
    pub fn runs_within(&self, from: u32, to: u32) -> impl Iterator<Item = (u32, u32)> {
        let reaching = self.runs.range(from..).take_while(move |(_, first)| **first <= to);
        reaching.map(move |(&last, &first)| (first.max(from), last.min(to)))
    }

    pub fn iter(&self) -> impl Iterator<Item = u32> {
        self.runs().flat_map(|(first, last)| first..=last)
    }

    pub fn len(&self) -> u64 {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn first(&self) -> Option<u32> {
        self.first_from(0)
    }

    /// The lowest index that is at least `from`.
    pub fn first_from(&self, from: u32) -> Option<u32> {
        self.runs.get_next(&from).map(|(_, &first)| first.max(from))
    }

    pub fn last(&self) -> Option<u32> {
        self.runs.get_max().map(|&(last, _)| last)
    }

    pub fn contains(&self, index: u32) -> bool {
        self.first_from(index) == Some(index)
    }

    pub fn insert(&mut self, index: u32) {
        if !self.contains(index) {
            self.insert_run(index, index);
        }
    }

    pub fn remove(&mut self, index: u32) {
        self.remove_run(index, index);
    }

    pub fn insert_run(&mut self, mut first: u32, mut last: u32) {
        while let Some(touching) = self.take_first_within(first.saturating_sub(1), last.saturating_add(1)) {
            (first, last) = (first.min(touching.0), last.max(touching.1));
        }
        self.put(first, last);
    }

    pub fn remove_run(&mut self, from: u32, to: u32) {
        while let Some((first, last)) = self.take_first_within(from, to) {
            if first < from {
                self.put(first, from - 1);
            }
            if to < last {
                self.put(to + 1, last);
            }
        }
    }

    /// The run must touch no other.
    fn put(&mut self, first: u32, last: u32) {
        self.runs.insert(last, first);
        self.len += run_length(first, last);
    }

    /// Removes the whole of the first run that reaches into `from..=to`.
    fn take_first_within(&mut self, from: u32, to: u32) -> Option<(u32, u32)> {
        let (&last, &first) = self.runs.get_next(&from).filter(|(_, first)| **first <= to)?;
        self.runs.remove(&last);
        self.len -= run_length(first, last);
        Some((first, last))
    }

    /// The indices that are not in `other`.
    pub fn difference(&self, other: &Self) -> Self {
        let mut runs = Vec::new();
        for (first, last) in self.runs() {
            let mut next = Some(first);
            for run in other.runs_within(first, last) {
                runs.extend(next.zip(run.0.checked_sub(1)));
                next = run.1.checked_add(1);
            }
            runs.extend(next.map(|next| (next, last)));
        }
        Self::from_runs(runs)
    }

    /// The indices that are in only one of the two. If one is a changed copy of the other, it costs what the changes did.
    pub fn symmetric_difference(&self, other: &Self) -> Self {
        let (mut ours, mut theirs) = (Self::default(), Self::default());
        for item in self.runs.diff(&other.runs) {
            if let DiffItem::Remove(&last, &first) | DiffItem::Update { old: (&last, &first), .. } = item {
                ours.put(first, last);
            }
            if let DiffItem::Add(&last, &first) | DiffItem::Update { new: (&last, &first), .. } = item {
                theirs.put(first, last);
            }
        }
        Self::from_runs(ours.difference(&theirs).runs().chain(theirs.difference(&ours).runs()))
    }

    /// The indices that are in both, ascending.
    pub fn intersection<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = u32> + 'a {
        self.runs().flat_map(|(first, last)| other.runs_within(first, last)).flat_map(|(first, last)| first..=last)
    }
}
