//! Checks the history of a fault run. It reads wire messages only, and shares no code with the ledger or the planner.

mod jobs;
mod overlaps;
mod reads;
mod result;
mod scheduling;
mod tests;
mod watches;
mod writes;

use berth_proto::v1;
pub use overlaps::devices;
pub use result::CheckResult;
#[cfg(feature = "planted-faults")]
pub use result::Violation;

use super::history::{History, Outcome};

/// Runs every check. `ledger` must list every allocation, ended ones too, as of after the last call returned.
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
