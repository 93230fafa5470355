//! The lines that tell a job's owner, in the step's standard error, why its tasks were stopped.

use std::fs;

use berth_ledger::Exit;
use berth_proto::v1;
use berth_proto::v1::ending::Cause;

use crate::exec::job::Job;
use crate::os::clock;

/// Why a script was stopped, in the words that people search Slurm's output files for.
pub fn for_script(job: &Job, cause: Cause) -> Option<String> {
    let assignment = &job.plan.assignment;
    let is_preempted = || fs::read(job.folder.preempted_marker()).map_or(assignment.gives_way, |bytes| bytes == [1]);
    let now = clock::utc();
    let what = match cause {
        Cause::Stopped => format!("CANCELLED AT {now}"),
        Cause::Deadline if is_preempted() => format!("CANCELLED AT {now} DUE TO PREEMPTION"),
        Cause::Deadline => format!("CANCELLED AT {now} DUE TO TIME LIMIT"),
        Cause::OutOfMemory => "HAD AN oom-kill EVENT: IT RAN OUT OF MEMORY".to_owned(),
        _ => return None,
    };
    let id = assignment.id.unwrap_or_default().allocation;
    Some(format!("*** JOB {id} ON {} {what} ***", job.node()))
}

pub fn for_failed_task(v1::ending::FailedTask { node, rank, exit }: &v1::ending::FailedTask) -> Option<String> {
    let how = match exit.and_then(v1::Exit::decode)? {
        Exit::Code(code) => format!("exited with status {code}"),
        Exit::Signal(signal) => format!("was killed by signal {signal}"),
    };
    Some(format!("task {rank} on {node} {how}, so the other tasks were stopped"))
}
