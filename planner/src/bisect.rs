//! Binary search over a range of numbers.

use std::ops::RangeInclusive;

/// The largest value for which `holds` is true. It must be true for the first value, and for none after one that fails.
pub(crate) fn largest_satisfying(values: RangeInclusive<u64>, mut holds: impl FnMut(u64) -> bool) -> u64 {
    let (mut good, mut last) = values.into_inner();
    while good < last {
        let middle = good + (last - good).div_ceil(2);
        if holds(middle) { good = middle } else { last = middle - 1 }
    }
    good
}
