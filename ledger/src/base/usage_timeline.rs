//! How much of something is in use over time, as a sum of amounts that each last for a window.

use std::ops::RangeInclusive;
use std::sync::Arc;

use super::time::{Span, Time, Window};

/// A clone takes constant time. An edit or a question takes time in proportion to the logarithm of the number of
/// windows, however many of them overlap.
///
/// It is a binary trie of the instants at which the total steps up or down. A trie needs no balancing, and no choice of
/// times makes it deeper than a time has bits.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct UsageTimeline(Option<Arc<Steps>>);

/// The steps in one range of keys.
#[derive(Clone, Debug, PartialEq, Eq)]
struct Steps {
    first: u64,
    last: u64,
    sum: i64,
    /// The highest that their running sum gets.
    peak: i64,
    /// `None` for a single step.
    halves: Option<[Arc<Steps>; 2]>,
}

#[derive(Clone, Copy, PartialEq)]
enum Pick {
    First,
    Last,
}

/// Keys sort as times do.
fn key_of(time: Time) -> u64 {
    time.millis().cast_unsigned() ^ 1 << 63
}

fn time_of(key: u64) -> Time {
    Time::from_millis((key ^ 1 << 63).cast_signed())
}

fn signed(amount: u64) -> i64 {
    i64::try_from(amount).unwrap_or(i64::MAX)
}

impl UsageTimeline {
    pub fn add(&mut self, window: Window, amount: u64) {
        self.raise(window, signed(amount));
    }

    /// At least `amount` must be in use throughout `window`.
    pub fn remove(&mut self, window: Window, amount: u64) {
        self.raise(window, -signed(amount));
    }

    fn raise(&mut self, window: Window, by: i64) {
        if by == 0 || window.end <= window.start {
            return;
        }
        for (key, by) in [(key_of(window.start), by), (key_of(window.end), -by)] {
            self.0 = match self.0.take() {
                Some(mut steps) => Steps::add(&mut steps, key, by).then_some(steps),
                None => Some(Steps::single(key, by)),
            };
        }
    }

    pub fn at(&self, time: Time) -> u64 {
        self.0.as_ref().map_or(0, |steps| steps.sum_up_to(key_of(time))).max(0).cast_unsigned()
    }

    /// The first instant of `window` at which more than `max` is in use.
    pub fn first_excess(&self, window: Window, max: u64) -> Option<Time> {
        self.excess_at_start(window, max).or_else(|| self.step_above(window, signed(max), Pick::First))
    }

    /// The first step after `time` that leaves more than `max` in use, before `end`.
    pub fn next_excess(&self, time: Time, end: Time, max: u64) -> Option<Time> {
        self.step_above(Window { start: time, end }, signed(max), Pick::First)
    }

    /// The step that follows the last instant of `window` at which more than `max` is in use. It may lie past `window`.
    pub fn end_of_excess(&self, window: Window, max: u64) -> Option<Time> {
        let last = self.step_above(window, signed(max), Pick::Last).or_else(|| self.excess_at_start(window, max))?;
        Some(self.step_above(Window { start: last, end: Time::MAX }, i64::MIN, Pick::First).unwrap_or(Time::MAX))
    }

    fn excess_at_start(&self, window: Window, max: u64) -> Option<Time> {
        (window.start < window.end && self.at(window.start) > max).then_some(window.start)
    }

    /// A step inside `window`, and not at its start, that leaves more than `max` in use.
    fn step_above(&self, window: Window, max: i64, pick: Pick) -> Option<Time> {
        let instant = Span::from_millis(1);
        let keys = key_of(window.start + instant)..=key_of(window.end - instant);
        self.0.as_ref()?.find(0, &keys, max, pick).map(time_of)
    }
}

impl Steps {
    fn single(key: u64, by: i64) -> Arc<Self> {
        Arc::new(Self { first: key, last: key, sum: by, peak: by, halves: None })
    }

    /// Their ranges must not overlap.
    fn joined(mut halves: [Arc<Self>; 2]) -> Arc<Self> {
        halves.sort_unstable_by_key(|half| half.first);
        let low_bits = u64::MAX >> (halves[0].first ^ halves[1].first).leading_zeros();
        let (first, (sum, peak)) = (halves[0].first & !low_bits, Self::sum_and_peak(&halves));
        Arc::new(Self { first, last: first | low_bits, sum, peak, halves: Some(halves) })
    }

    fn sum_and_peak([low, high]: &[Arc<Self>; 2]) -> (i64, i64) {
        (low.sum.wrapping_add(high.sum), low.peak.max(low.sum.wrapping_add(high.peak)))
    }

    /// Returns false if no step is left, in which case the caller must drop `steps`.
    fn add(steps: &mut Arc<Self>, key: u64, by: i64) -> bool {
        if !(steps.first..=steps.last).contains(&key) {
            *steps = Self::joined([steps.clone(), Self::single(key, by)]);
            return true;
        }
        let own = Arc::make_mut(steps);
        let Some(halves) = &mut own.halves else {
            own.sum = own.sum.wrapping_add(by);
            own.peak = own.sum;
            return own.sum != 0;
        };
        let side = usize::from(key > own.first.midpoint(own.last));
        if Self::add(&mut halves[side], key, by) {
            (own.sum, own.peak) = Self::sum_and_peak(halves);
        } else {
            *steps = halves[1 - side].clone();
        }
        true
    }

    fn sum_up_to(&self, key: u64) -> i64 {
        match &self.halves {
            _ if self.last <= key => self.sum,
            Some([low, high]) if self.first <= key => low.sum_up_to(key).wrapping_add(high.sum_up_to(key)),
            _ => 0,
        }
    }

    /// `before` is the sum of all earlier steps.
    fn find(&self, before: i64, keys: &RangeInclusive<u64>, max: i64, pick: Pick) -> Option<u64> {
        if self.last < *keys.start() || *keys.end() < self.first || before.wrapping_add(self.peak) <= max {
            return None;
        }
        let Some([low, high]) = &self.halves else { return Some(self.first) };
        let mut halves = [(low, before), (high, before.wrapping_add(low.sum))];
        if pick == Pick::Last {
            halves.reverse();
        }
        halves.into_iter().find_map(|(half, before)| half.find(before, keys, max, pick))
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn window() -> impl Strategy<Value = Window> {
        (-20_i64..20, 0_u64..20)
            .prop_map(|(start, ms)| Window::starting(Time::from_millis(start), Span::from_millis(ms)))
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn it_agrees_with_a_sum_at_each_instant(
            uses in vec((window(), 0_u64..4, any::<bool>()), 0..12),
            asked in window(),
            max in 0_u64..8,
        ) {
            let (mut timeline, mut fresh) = (UsageTimeline::default(), UsageTimeline::default());
            uses.iter().for_each(|&(window, amount, _)| timeline.add(window, amount));
            for &(window, amount, stays) in &uses {
                if stays { fresh.add(window, amount) } else { timeline.remove(window, amount) }
            }
            prop_assert_eq!(&timeline, &fresh);

            let used = |time| uses.iter().filter(|it| it.2 && it.0.contains(time)).map(|it| it.1).sum::<u64>();
            let instants = || (-21..41).map(Time::from_millis);
            prop_assert!(instants().all(|time| timeline.at(time) == used(time)));
            let excess = Vec::from_iter(instants().filter(|&time| asked.contains(time) && used(time) > max));
            prop_assert_eq!(timeline.first_excess(asked, max), excess.first().copied());
            let step_after = |&last: &Time| instants().find(|&time| time > last && used(time) != used(last));
            prop_assert_eq!(timeline.end_of_excess(asked, max), excess.last().and_then(step_after));
        }
    }
}
