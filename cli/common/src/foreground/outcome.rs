//! Works out a command's exit status from how its step ended on each node, and reports what went wrong.

use std::collections::BTreeSet;
use std::process::ExitCode;

use berth_ledger::Exit;
use berth_proto::v1;
use berth_proto::v1::ending::Cause;

use crate::failure::OWN_FAILURE_STATUS;
use crate::follow::StepEnd;
use crate::terminal;

/// How a command in the foreground finished.
pub struct Outcome<T> {
    /// The status to exit with.
    pub status: ExitCode,
    /// `None` if the user left before the end.
    pub ended: Option<T>,
}

/// Names each node whose output is missing, and returns whether any is.
pub fn report_missing_output(ends: &[StepEnd]) -> bool {
    let missing = Vec::from_iter(ends.iter().filter_map(|end| end.as_ref().err()));
    missing.iter().for_each(terminal::warn);
    !missing.is_empty()
}

/// How the step ended on each node where that is known.
pub fn endings(ends: &[StepEnd]) -> impl Iterator<Item = &v1::Ending> {
    ends.iter().filter_map(|end| end.as_ref().ok()?.as_ref())
}

/// Reports each task that failed, in the same words as Slurm's `srun`.
pub fn report_failed_tasks(ends: &[StepEnd]) {
    for v1::ending::FailedTask { node, rank, exit } in endings(ends).flat_map(|ending| &ending.failed_tasks) {
        let how = match exit.and_then(v1::Exit::decode) {
            Some(Exit::Signal(signal)) => format!("Killed by signal {signal}"),
            Some(Exit::Code(code)) => format!("Exited with exit code {code}"),
            None => continue,
        };
        terminal::note(format_args!("error: {node}: task {rank}: {how}"));
    }
}

/// The status of the task whose failure stopped the others. Their own statuses only show that they were stopped.
pub fn first_failure(ends: &[StepEnd]) -> Option<Exit> {
    Exit::worst(endings(ends).filter(|ending| ending.stops_step).filter_map(|ending| ending.exit?.decode()))
}

/// The command's own exit status. If that is 0 or unknown although something went wrong, it is the interrupt's status
/// or 125.
pub fn exit_status(own: Option<u8>, went_well: bool, interrupted: Option<u8>) -> u8 {
    match own {
        Some(status) if status != 0 || went_well => status,
        _ => interrupted.unwrap_or(OWN_FAILURE_STATUS),
    }
}

/// Reports everything that went wrong. Returns the step's exit status, and whether all went well.
pub fn summarize_step(name: &str, ends: Vec<StepEnd>) -> (Option<Exit>, bool) {
    let output_is_whole = !report_missing_output(&ends);
    let first_failure = first_failure(&ends);
    let one_failed = first_failure.is_some();
    let problems = BTreeSet::from_iter(endings(&ends).filter_map(|ending| describe_early_end(ending, one_failed)));
    for problem in &problems {
        terminal::note(format_args!("{name} {problem}"));
    }
    let worst = Exit::worst(endings(&ends).filter_map(|ending| ending.exit?.decode()));
    (first_failure.or(worst), output_is_whole && problems.is_empty())
}

/// Says why a step ended early on one node, if it did.
fn describe_early_end(ending: &v1::Ending, one_failed: bool) -> Option<String> {
    Some(match ending.cause() {
        Cause::Exited | Cause::Stopped if one_failed => "was stopped, because one of its tasks failed".to_owned(),
        Cause::Exited => return None,
        Cause::Deadline => "was stopped, because the allocation's time was up".to_owned(),
        Cause::Stopped => "was cancelled, or its allocation ended".to_owned(),
        Cause::OutOfMemory => "ran out of memory".to_owned(),
        Cause::BadWork => format!("could not start: {}", ending.detail),
        Cause::NodeFault | Cause::Unspecified => format!("was lost by its node: {}", ending.detail),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_command_that_was_cut_short_never_looks_like_a_success() {
        assert_eq!(exit_status(Some(0), true, None), 0);
        assert_eq!(exit_status(Some(3), false, None), 3);
        assert_eq!(exit_status(Some(143), false, Some(130)), 143);
        assert_eq!(exit_status(Some(0), false, None), 125);
        assert_eq!(exit_status(None, false, None), 125);
        assert_eq!(exit_status(None, false, Some(130)), 130);
    }
}
