//! The ways to take a number of GPUs from groups whose members are interchangeable.

use berth_ledger::BitSet;

/// Each way takes a group's first members. Ways that take more from earlier groups come first.
pub(crate) fn choices(groups: &[Vec<u32>], count: u32) -> impl Iterator<Item = BitSet> {
    let first = fill(groups, Vec::new(), count as usize);
    std::iter::successors(first, |taken| next(groups, taken))
        .map(move |taken| groups.iter().zip(taken).flat_map(|(group, taken)| &group[..taken]).copied().collect())
}

/// Goes on from the groups that `taken` has settled, taking all that it can from each.
fn fill(groups: &[Vec<u32>], mut taken: Vec<usize>, mut missing: usize) -> Option<Vec<usize>> {
    for group in &groups[taken.len()..] {
        taken.push(group.len().min(missing));
        missing = missing.saturating_sub(group.len());
    }
    (missing == 0).then_some(taken)
}

/// Moves one GPU from the last group that can pass it to later ones.
fn next(groups: &[Vec<u32>], taken: &[usize]) -> Option<Vec<usize>> {
    let (mut later, mut room) = (0, 0);
    for at in (0..groups.len()).rev() {
        if taken[at] > 0 && later < room {
            return fill(groups, [&taken[..at], &[taken[at] - 1]].concat(), later + 1);
        }
        later += taken[at];
        room += groups[at].len();
    }
    None
}
