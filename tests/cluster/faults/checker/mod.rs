//! The judge of histories. It reads wire messages only, and shares no code with the ledger or the planner.

mod jobs;
mod overlaps;
mod reads;
mod scheduling;
mod tests;
mod watches;
mod writes;

use std::collections::BTreeMap;
use std::fmt;

use berth_proto::v1;
pub use overlaps::devices;

use super::history::{History, Outcome};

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
    /// How many of each thing were looked at, so that silence can be told from idleness.
    pub checked: BTreeMap<&'static str, usize>,
}

impl CheckResult {
    fn add_violation(&mut self, violation: Violation, detail: String) {
        self.violations.push((violation, detail));
    }

    fn count(&mut self, what: &'static str, count: usize) {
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
        writeln!(f, "{:>9} findings", self.violations.len())?;
        self.violations
            .iter()
            .take(MAX_SHOWN)
            .try_for_each(|(violation, detail)| writeln!(f, "{violation:?}: {detail}"))
    }
}

/// `ledger` lists every allocation, ended ones too, after the last call returned.
pub fn check_history(history: &History, ledger: &v1::ListResponse) -> CheckResult {
    let mut result = CheckResult::default();
    for call in &history.calls {
        let kind = match call.outcome {
            Outcome::Done(_) | Outcome::Listed(_) => "calls done",
            Outcome::Refused(_) => "calls refused",
            Outcome::Unknown => "calls unknown",
        };
        result.count(kind, 1);
    }
    overlaps::check(history, ledger, &mut result);
    writes::check(history, ledger, &mut result);
    reads::check(history, &mut result);
    watches::check(history, ledger, &mut result);
    scheduling::check(history, &mut result);
    jobs::check(history, ledger, &mut result);
    result
}
