//! A job runs at most once, and ends with its own exit status unless it is cancelled.

use std::collections::BTreeMap;

use berth_proto::v1::{self, State};

use super::result::{CheckResult, Violation};
use crate::faults::history::{History, Launch, STATUS_VARIABLE, has_ended};

pub(super) fn check(history: &History, ledger: &v1::ListResponse, result: &mut CheckResult) {
    let mut launches = BTreeMap::<&Launch, usize>::new();
    history.launches.iter().for_each(|launch| *launches.entry(launch).or_default() += 1);
    for (Launch { key, rank }, count) in launches.iter().filter(|(_, count)| **count > 1) {
        result.add_violation(Violation::RanTwice, format!("task {rank} of {key} began {count} times"));
    }
    result.count("task launches", history.launches.len());

    let predicted = |request: &v1::CreateRequest| request.work.as_ref()?.environment[STATUS_VARIABLE].parse().ok();
    let statuses: BTreeMap<&str, u32> =
        history.creates().filter_map(|(request, _)| Some((request.key.as_str(), predicted(request)?))).collect();
    for job in ledger.allocations.iter().filter(|job| has_ended(job) && job.state() != State::Cancelled) {
        let Some(&status) = statuses.get(job.key.as_str()) else { continue };
        result.count("exit statuses", 1);
        let expected = (if status == 0 { State::Completed } else { State::Failed }, Some(status));
        let (id, found) = (job.id, (job.state(), job.exit_code));
        let tasks: u32 = job.nodes.iter().map(|share| share.tasks).sum();
        if found != expected {
            result.add_violation(
                Violation::WrongEnding,
                format!("{id} ended as {found:?}, not {expected:?}: {}", job.reason),
            );
        } else if let Some(rank) =
            (0..tasks).find(|&rank| !launches.contains_key(&Launch { key: job.key.clone(), rank }))
        {
            result.add_violation(
                Violation::WrongEnding,
                format!("{id} has an exit status, but its task {rank} never began"),
            );
        }
    }
}
