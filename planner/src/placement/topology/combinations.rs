//! Lists the ways to take a number of GPUs from groups whose members are interchangeable.

use berth_ledger::BitSet;

/// Each way takes a group's first members. Ways that take more from earlier groups come first.
pub(crate) fn combinations(groups: &[Vec<u32>], count: u32) -> impl Iterator<Item = BitSet> {
    let first = fill(groups, Vec::new(), count as usize);
    let members =
        move |taken: Vec<usize>| groups.iter().zip(taken).flat_map(|(group, taken)| &group[..taken]).copied().collect();
    std::iter::successors(first, |taken| next(groups, taken)).map(members)
}

/// `taken` has the counts of the first groups. This takes all that it can from each later group, until none is missing.
fn fill(groups: &[Vec<u32>], mut taken: Vec<usize>, mut missing: usize) -> Option<Vec<usize>> {
    for group in &groups[taken.len()..] {
        taken.push(group.len().min(missing));
        missing = missing.saturating_sub(group.len());
    }
    (missing == 0).then_some(taken)
}

/// Finds the last group that can pass one GPU on to later groups, and does so.
fn next(groups: &[Vec<u32>], taken: &[usize]) -> Option<Vec<usize>> {
    let (mut taken_later, mut size_later) = (0, 0);
    for at in (0..groups.len()).rev() {
        if taken[at] > 0 && taken_later < size_later {
            return fill(groups, [&taken[..at], &[taken[at] - 1]].concat(), taken_later + 1);
        }
        taken_later += taken[at];
        size_later += groups[at].len();
    }
    None
}
