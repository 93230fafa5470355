//! What a check of a history finds.

use std::collections::BTreeMap;
use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Violation {
    Overlap,
    LostWrite,
    DoubledWrite,
    /// An effect that nobody asked for, or that was refused.
    PhantomWrite,
    StaleRead,
    /// A reply or an event that disagrees with another about the same moment.
    Contradiction,
    WatchGap,
    WatchRepeat,
    RanTwice,
    WrongEnding,
    BrokenPromise,
    CapExceeded,
    UnmetDependency,
}

#[derive(Debug, Default)]
pub struct CheckResult {
    pub violations: Vec<(Violation, String)>,
    /// How many things of each kind were checked, so that a run that checked nothing does not pass for a clean one.
    pub checked: BTreeMap<&'static str, usize>,
}

impl CheckResult {
    pub(super) fn add_violation(&mut self, violation: Violation, detail: String) {
        self.violations.push((violation, detail));
    }

    pub(super) fn count(&mut self, what: &'static str, count: usize) {
        *self.checked.entry(what).or_default() += count;
    }

    pub fn has(&self, violation: Violation) -> bool {
        self.violations.iter().any(|(found, _)| *found == violation)
    }
}

impl fmt::Display for CheckResult {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const MAX_SHOWN: usize = 20;
        self.checked.iter().try_for_each(|(what, count)| writeln!(f, "{count:>9} {what}"))?;
        writeln!(f, "{:>9} violations", self.violations.len())?;
        self.violations
            .iter()
            .take(MAX_SHOWN)
            .try_for_each(|(violation, detail)| writeln!(f, "{violation:?}: {detail}"))
    }
}
