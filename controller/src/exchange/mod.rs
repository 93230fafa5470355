//! The controller's side of the exchange with an agent: reports in, orders out. No I/O of its own.

mod orders;
mod recovery;

use berth_ledger::{Allocation, AllocationId, Epoch, NodeName, NodeSpec, Run, Share, Time};
use berth_planner::{Aftermath, AttemptReport, Ending, EndingCause, Inventory};
use berth_proto::convert::{Malformed, name, required};
use berth_proto::v1::{self, ending};
pub use orders::Assignments;
pub use recovery::look_up;

/// An agent's words end up in the ledger, so they are kept short.
fn brief(mut text: String) -> String {
    berth_proto::report::truncate(&mut text);
    text
}

fn said(text: String) -> Option<String> {
    Some(brief(text)).filter(|text| !text.is_empty())
}

/// `node` is the name in the agent's certificate.
pub fn inventory(node: &NodeName, wire: v1::Inventory) -> Result<Inventory, Malformed> {
    let spec = NodeSpec::try_from(required("hardware", wire.hardware)?)?;
    spec.validate().map_err(|cause| Malformed::field(&format!("node {node}"), cause))?;
    if spec.name != *node {
        return Err(Malformed(format!(
            "this agent's certificate is for node {node}, so it cannot describe {}",
            spec.name
        )));
    }
    let gpu_faults = wire.gpu_faults.into_iter().map(|(gpu, why)| Ok((name("gpu_faults", &gpu)?, brief(why))));
    Ok(Inventory {
        machine: brief(wire.machine),
        incarnation: wire.incarnation,
        instance: brief(wire.instance),
        earlier_instances: wire.earlier_instances.into_iter().take(256).map(brief).collect(),
        spec,
        fault: said(wire.fault),
        address: brief(wire.address),
        driver_fault: said(wire.driver_fault),
        gpu_faults: gpu_faults.collect::<Result<_, Malformed>>()?,
        unenforced: wire.unenforced.into_iter().take(16).map(brief).collect(),
        stopping: wire.stopping,
    })
}

pub fn attempts(report: &v1::Report) -> Result<Vec<AttemptReport>, Malformed> {
    let attempt = |wire: &v1::AttemptReport, forgotten| {
        let mut wire = wire.clone();
        wire.sanitize();
        let id = required("id", wire.id)?;
        let v1::Aftermath { usage, loss, drain } = wire.aftermath.unwrap_or_default();
        Ok(AttemptReport {
            epoch: Epoch(id.epoch),
            allocation: AllocationId(id.allocation),
            number: id.number,
            steps: wire.steps.iter().map(|step| (step.number, step.ending.as_ref().map(ending))).collect(),
            released: wire.released,
            stored_end: Time::from_millis(wire.end_ms),
            aftermath: Aftermath { usage: usage.unwrap_or_default().into(), loss: said(loss), drain: said(drain) },
            share: wire.share.map(reported_share).transpose()?,
            released_at: (wire.released_ms != 0).then(|| Time::from_millis(wire.released_ms)),
            record: recovery::decode_record(&wire.record),
            forgotten,
        })
    };
    let results = report.results.iter().map(|wire| attempt(wire, true));
    report.attempts.iter().map(|wire| attempt(wire, false)).chain(results).collect()
}

fn reported_share(wire: v1::Share) -> Result<Share, Malformed> {
    let share = Share::try_from(wire)?;
    share.validate().map(|()| share).map_err(Malformed)
}

fn ending(wire: &v1::Ending) -> Ending {
    let cause = match wire.cause() {
        ending::Cause::Exited => EndingCause::Exited,
        ending::Cause::Deadline => EndingCause::Deadline,
        ending::Cause::Stopped => EndingCause::Stopped,
        ending::Cause::OutOfMemory => EndingCause::OutOfMemory,
        ending::Cause::BadWork => EndingCause::BadWork,
        ending::Cause::NodeFault | ending::Cause::Unspecified => EndingCause::NodeFault,
    };
    Ending {
        cause,
        exit: wire.exit.and_then(v1::Exit::decode),
        detail: wire.detail.clone(),
        ran: wire.ran,
        stops_step: wire.stops_step,
    }
}

/// Puts the arrival of a heartbeat on the same side of a step of ledger time as the committed deadlines are.
pub fn heard_as_committed(heard: Time, step: berth_ledger::Window, last_entry: Time) -> Time {
    match (heard >= step.end, last_entry >= step.end) {
        (false, true) => heard + step.length(),
        (true, false) => heard - step.length(),
        _ => heard,
    }
}

pub fn attempt_id(allocation: &Allocation, run: &Run, node: &NodeName) -> v1::AttemptId {
    v1::AttemptId { epoch: run.epoch.0, allocation: allocation.id.0, number: allocation.attempt_on(node) }
}
