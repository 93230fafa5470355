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
pub enum Breach {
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
    PastCap,
    UnmetDependency,
}

#[derive(Debug, Default)]
pub struct Verdict {
    pub findings: Vec<(Breach, String)>,
    /// How many of each thing were looked at, so that silence can be told from idleness.
    pub checked: BTreeMap<&'static str, usize>,
}

impl Verdict {
    fn find(&mut self, breach: Breach, detail: String) {
        self.findings.push((breach, detail));
    }

    fn count(&mut self, what: &'static str, count: usize) {
        *self.checked.entry(what).or_default() += count;
    }

    pub fn found(&self, breach: Breach) -> bool {
        self.findings.iter().any(|(found, _)| *found == breach)
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const MOST_SHOWN: usize = 20;
        self.checked.iter().try_for_each(|(what, count)| writeln!(f, "{count:>9} {what}"))?;
        writeln!(f, "{:>9} findings", self.findings.len())?;
        self.findings.iter().take(MOST_SHOWN).try_for_each(|(breach, detail)| writeln!(f, "{breach:?}: {detail}"))
    }
}

/// `ledger` lists every allocation, ended ones too, after the last call returned.
pub fn judge(history: &History, ledger: &v1::ListResponse) -> Verdict {
    let mut verdict = Verdict::default();
    for call in &history.calls {
        let kind = match call.outcome {
            Outcome::Done(_) | Outcome::Listed(_) => "calls done",
            Outcome::Refused(_) => "calls refused",
            Outcome::Unknown => "calls unknown",
        };
        verdict.count(kind, 1);
    }
    overlaps::check(history, ledger, &mut verdict);
    writes::check(history, ledger, &mut verdict);
    reads::check(history, &mut verdict);
    watches::check(history, ledger, &mut verdict);
    scheduling::check(history, &mut verdict);
    jobs::check(history, ledger, &mut verdict);
    verdict
}
