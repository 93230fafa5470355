//! What a stand-in agent reports of its jobs. A job runs until it is stopped, unless its name says otherwise.

use berth_proto::v1;
use berth_proto::v1::ending::Cause;
use berth_proto::v1::exit::Status;

/// A job of this name succeeds at once.
const SUCCEEDS: &str = "succeeds";
/// An array of this name fails its odd tasks at once, and succeeds with the others.
const ALTERNATES: &str = "alternates";

pub fn report(orders: v1::Orders) -> v1::Report {
    v1::Report { attempts: orders.assignments.into_iter().map(report_attempt).collect(), ..Default::default() }
}

fn report_attempt(job: v1::Assignment) -> v1::AttemptReport {
    let ended = |cause: Cause, status| {
        let exit = Some(v1::Exit { status: Some(status) });
        Some(v1::Ending { cause: cause.into(), exit, ran: true, ..Default::default() })
    };
    let stopped = || ended(Cause::Stopped, Status::Signal(15));
    let ending = match &*job.name {
        SUCCEEDS => ended(Cause::Exited, Status::Code(0)),
        ALTERNATES => ended(Cause::Exited, Status::Code(job.array_task.map_or(0, |task| task.index % 2))),
        _ if job.stop => stopped(),
        _ => None,
    };
    let step = |step: &v1::StepOrder| v1::attempt_report::StepReport {
        number: step.number,
        ending: if step.stop { stopped() } else { ending.clone() },
    };
    let steps = job.steps.iter().map(step).collect();
    let (id, share, end_ms) = (job.id, job.share, job.end_ms);
    v1::AttemptReport { id, steps, released: ending.is_some(), share, end_ms, has_record: true, ..Default::default() }
}
