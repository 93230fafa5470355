//! Checks what an agent reports, and turns it into the scheduler's types.

use berth_ledger::{AllocationId, Epoch, NodeName, NodeSpec, Share, Time};
use berth_planner::{AttemptReport, Ending, EndingCause, ExitReport, Inventory};
use berth_proto::convert::{InvalidMessage, name, required};
use berth_proto::v1::{self, ending};

use super::recovery;

/// An agent's texts end up in the ledger, so they are kept short.
fn truncated(mut text: String) -> String {
    berth_proto::report::truncate(&mut text);
    text
}

fn nonempty_text(text: String) -> Option<String> {
    Some(truncated(text)).filter(|text| !text.is_empty())
}

/// `node` is the name in the agent's certificate.
pub fn parse_inventory(node: &NodeName, session: u64, wire: v1::Inventory) -> Result<Inventory, InvalidMessage> {
    let spec = NodeSpec::try_from(required("hardware", wire.hardware)?)?;
    spec.validate().map_err(|cause| InvalidMessage::field(&format!("node {node}"), cause))?;
    if spec.name != *node {
        return Err(InvalidMessage::wrong_node(node, &spec.name));
    }
    let gpu_faults = wire.gpu_faults.into_iter().map(|(gpu, why)| Ok((name("gpu_faults", &gpu)?, truncated(why))));
    Ok(Inventory {
        machine: truncated(wire.machine),
        incarnation: wire.incarnation,
        session,
        instance: truncated(wire.instance),
        earlier_instances: wire.earlier_instances.into_iter().take(256).map(truncated).collect(),
        spec,
        fault: nonempty_text(wire.fault),
        address: truncated(wire.address),
        driver_fault: nonempty_text(wire.driver_fault),
        gpu_faults: gpu_faults.collect::<Result<_, InvalidMessage>>()?,
        unenforced: wire.unenforced.into_iter().take(16).map(truncated).collect(),
        stopping: wire.stopping,
    })
}

pub fn parse_attempts(report: &v1::Report) -> Result<Vec<AttemptReport>, InvalidMessage> {
    let attempt = |wire: &v1::AttemptReport, forgotten| {
        let mut wire = wire.clone();
        wire.sanitize();
        let id = required("id", wire.id)?;
        let v1::Aftermath { usage, loss, drain } = wire.aftermath.unwrap_or_default();
        Ok(AttemptReport {
            epoch: Epoch(id.epoch),
            allocation: AllocationId(id.allocation),
            number: id.number,
            steps: wire.steps.iter().map(|step| (step.number, step.ending.as_ref().map(parse_ending))).collect(),
            released: wire.released,
            stored_end: Time::from_millis(wire.end_ms),
            exit_report: ExitReport {
                usage: usage.unwrap_or_default().into(),
                lost_device: nonempty_text(loss),
                drain_reason: nonempty_text(drain),
            },
            share: wire.share.map(parse_share).transpose()?,
            released_at: (wire.released_ms != 0).then(|| Time::from_millis(wire.released_ms)),
            record: recovery::decode_record(&wire.record),
            forgotten,
        })
    };
    let results = report.results.iter().map(|wire| attempt(wire, true));
    report.attempts.iter().map(|wire| attempt(wire, false)).chain(results).collect()
}

fn parse_share(wire: v1::Share) -> Result<Share, InvalidMessage> {
    let share = Share::try_from(wire)?;
    share.check_names()?;
    Ok(share)
}

fn parse_ending(wire: &v1::Ending) -> Ending {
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
