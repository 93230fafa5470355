//! What comes before a job's first process and after its last: the prolog, the emptying of its cgroup, the epilog.

use std::path::Path;
use std::thread;
use std::time::Duration;

use berth_proto::convert::to_strings;
use berth_proto::v1;
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::signal::{SIGCONT, SIGHUP, SIGTERM};
use nix::sys::time::TimeValLike;

use super::site_script::{self, ScriptError};
use crate::Error;
use crate::os::files::{self, Durability};
use crate::os::{clock, processes};
use crate::storage::{AttemptFolder, LaunchPlan};

/// The time from SIGTERM to SIGKILL for logins.
const LOGIN_GRACE: Duration = Duration::from_secs(1);

/// A prolog or an epilog has failed.
#[derive(Debug, thiserror::Error)]
#[error("for allocation {allocation}, {cause}")]
pub struct HookError {
    allocation: u64,
    cause: ScriptError,
}

pub fn prolog(plan: &LaunchPlan) -> Result<(), HookError> {
    run("prolog", plan.prolog.as_deref(), plan)
}

/// Runs the epilog, and stores the exit report. If the prolog or the epilog has failed, the report asks for the node to
/// be drained.
pub fn epilog_and_report(
    plan: &LaunchPlan,
    folder: &AttemptFolder,
    usage: Option<v1::Usage>,
    prolog_error: Option<HookError>,
) -> Result<(), Error> {
    let epilog = run("epilog", plan.epilog.as_deref(), plan);
    let drain = prolog_error.or(epilog.err()).map(|error| error.to_string()).unwrap_or_default();
    let report = v1::Aftermath { usage, drain, ..Default::default() };
    files::store(&folder.exit_report(), &report, Durability::SurvivesRestart)
}

fn run(role: &'static str, program: Option<&str>, plan: &LaunchPlan) -> Result<(), HookError> {
    let Some(program) = program else { return Ok(()) };
    let (assignment, share) = (&plan.assignment, plan.assignment.share.clone().unwrap_or_default());
    let id = assignment.id.unwrap_or_default();
    let variables = [
        ("BERTH_JOB_ID", id.allocation.to_string()),
        ("BERTH_ATTEMPT", id.number.to_string()),
        ("BERTH_JOB_USER", assignment.user.clone()),
        ("BERTH_NODE", share.name),
        ("BERTH_CORES", to_strings(&share.cores).join(",")),
        ("BERTH_GPUS", to_strings(share.gpus.iter().map(|gpu| &gpu.uuid)).join(",")),
    ];
    let ran = site_script::run(role, Path::new(program), &variables, Duration::from_millis(plan.script_limit_ms));
    ran.map_err(|cause| HookError { allocation: id.allocation, cause })
}

/// Ends the logins, which are the only processes that no step runner has, and removes the cgroup. Returns what the job
/// used.
pub fn empty_cgroup(plan: &LaunchPlan) -> v1::Usage {
    let (cgroup, kill_at) = (&plan.cgroup, clock::since_boot() + LOGIN_GRACE);
    let logins = cgroup.processes();
    [SIGHUP, SIGTERM, SIGCONT].into_iter().for_each(|signal| processes::signal(&logins, signal));
    while !logins.is_empty() && clock::since_boot() < kill_at && !cgroup.processes().is_empty() {
        thread::sleep(Duration::from_millis(10));
    }
    let usage = usage(plan);
    while !cgroup.destroy() {
        thread::sleep(Duration::from_millis(5));
    }
    usage
}

/// Without a cgroup the figures are those of this process's children, and the peak is that of the largest one.
fn usage(plan: &LaunchPlan) -> v1::Usage {
    let children = getrusage(UsageWho::RUSAGE_CHILDREN).ok();
    let own_ms = children.map_or(0, |used| (used.user_time() + used.system_time()).num_milliseconds() as u64);
    let own_mib = children.map_or(0, |used| (used.max_rss() as u64).div_ceil(1024));
    v1::Usage {
        peak_memory_mib: plan.cgroup.peak_memory_mib().unwrap_or(own_mib),
        cpu_ms: plan.cgroup.cpu_time().map_or(own_ms, |time| time.as_millis() as u64),
        ..Default::default()
    }
}
