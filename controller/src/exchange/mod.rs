//! The controller's side of the exchange with an agent: reports in, orders out. No I/O of its own.

mod recovery;

use std::io;

use berth_ledger::{
    Allocation, AllocationId, Epoch, Kind, Ledger, NodeName, NodeSpec, Phase, Portion, Run, Share, Step, Task, Time,
    Warning,
};
use berth_planner::{Aftermath, AttemptReport, Ending, EndingCause, Inventory};
use berth_proto::convert::{Malformed, name, required, step_parts, texts};
use berth_proto::v1::{self, ending};
use prost::Message;
pub use recovery::look_up;

use crate::state::Tables;

/// Past this, a reply carries no more scripts and environments. The rest follow the agent's next report.
const WORK_BYTES_PER_REPLY: usize = 2 << 20;
const LONGEST_GRACE_MS: u64 = 10_000;

/// An agent's words end up in the ledger, so they are kept short.
fn brief(mut text: String) -> String {
    text.truncate(text.floor_char_boundary(1024));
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
        let id = required("id", wire.id)?;
        let v1::Aftermath { usage, loss, drain } = wire.aftermath.clone().unwrap_or_default();
        Ok(AttemptReport {
            epoch: Epoch(id.epoch),
            allocation: AllocationId(id.allocation),
            number: id.number,
            steps: wire.steps.iter().map(|step| (step.number, step.ending.as_ref().map(ending))).collect(),
            released: wire.released,
            stored_end: Time::from_millis(wire.end_ms),
            aftermath: Aftermath { usage: usage.unwrap_or_default().into(), loss: said(loss), drain: said(drain) },
            share: wire.share.clone().map(reported_share).transpose()?,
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
        detail: brief(wire.detail.clone()),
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

/// A node's assignments, with deadlines in ledger time so that two sets of them can be compared.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Assignments {
    assignments: Vec<v1::Assignment>,
    results_request: Option<v1::ResultsRequest>,
}

impl Assignments {
    /// `ledger` and `tables` must hold committed entries only. `report` is the agent's latest.
    pub fn for_node(ledger: &Ledger, tables: &impl Tables, node: &NodeName, report: &v1::Report) -> io::Result<Self> {
        let mut room = WORK_BYTES_PER_REPLY;
        let (mut assignments, results_request) = (Vec::new(), recovery::results_request(ledger, node));
        for allocation in ledger.holders(node).filter(|holder| holder.submission.kind != Kind::Maintenance) {
            let Some(run) = allocation.run() else { break };
            let mut assignment = assignment(ledger, allocation, run, node);
            let reported = report.attempts.iter().find(|attempt| attempt.id == assignment.id);
            // The node may know better than the backup: of a later end, or that the attempt is long over.
            if results_request.is_some() && run.epoch < ledger.header().epoch {
                let Some(reported) = reported else { continue };
                assignment.end_ms = assignment.end_ms.max(reported.end_ms);
            }
            let has_record = reported.is_some_and(|attempt| attempt.has_record && attempt.end_ms >= assignment.end_ms);
            if (assignment.stop || !has_record) && room > 0 {
                assignment.record = recovery::encode_record(allocation, run);
                room = room.saturating_sub(assignment.record.len());
            }
            for step in assignment.steps.iter_mut().filter(|step| !step.stop && !assignment.stop) {
                let recorded =
                    reported.is_some_and(|attempt| attempt.steps.iter().any(|known| known.number == step.number));
                // A job from before a restore may have run and been forgotten by its node: it must not run again.
                let may_have_run = step.number == 0 && run.epoch != ledger.header().epoch;
                if !recorded && !may_have_run && room > 0 {
                    step.work = tables.work_of(allocation, step.number)?;
                    room = room.saturating_sub(step.work.as_ref().map_or(0, Message::encoded_len));
                }
            }
            assignments.push(assignment);
        }
        for reported in &report.attempts {
            if assignments.iter().all(|assignment| assignment.id != reported.id) {
                assignments.extend(recovery::stop_order(ledger, tables, node, reported)?);
            }
        }
        Ok(Self { assignments, results_request })
    }

    /// `heard` is the ledger time at which the heartbeat being answered arrived.
    pub fn orders(&self, epoch: Epoch, index: u64, heard: Time) -> v1::Orders {
        let timed = |assignment: &v1::Assignment| v1::Assignment {
            remaining_ms: assignment.end_ms.saturating_sub(heard.millis()),
            ..assignment.clone()
        };
        let assignments = self.assignments.iter().map(timed).collect();
        v1::Orders { epoch: epoch.0, index, assignments, results_request: self.results_request.clone() }
    }
}

fn assignment(ledger: &Ledger, allocation: &Allocation, run: &Run, node: &NodeName) -> v1::Assignment {
    let (submission, shares) = (&allocation.submission, &run.placement.shares);
    let share = shares.iter().find(|share| share.node == *node);
    let step_order = |step: &Step| {
        let at = step.tasks.iter().position(|(name, _)| name == node)?;
        let task = |Task { rank, command, cores, threads, gpus }| {
            let cores = cores.iter().filter(|_| share.is_some_and(|share| share.cores != cores)).collect();
            v1::Task {
                rank,
                command,
                cores,
                threads: threads.iter().map(|thread| thread.0).collect(),
                gpus: texts(gpus),
            }
        };
        let log_files = match &submission.kind {
            Kind::BatchJob(paths) if step.number == 0 => Some((&paths.expand(allocation)).into()),
            _ => None,
        };
        let first = shares.iter().find(|share| share.node == step.tasks[0].0)?;
        Some(v1::StepOrder {
            number: step.number,
            work: None,
            log_files,
            tasks: allocation.tasks_on(step, node).into_iter().map(task).collect(),
            total_tasks: step.total_tasks(),
            node_rank: at as u32,
            master_address: address(ledger, &first.node),
            master_port: port(first, step.portions.first(), submission.request.terms.within.is_some()),
            parts: step_parts(&step.tasks),
            portion: share.zip(step.portions.get(at)).map(|(share, own)| (&run.portion_given(share, own)).into()),
            slurm_number: submission.slurm_step_number(step.number),
            stop: step.cancelled,
        })
    };
    let (resources, terms) = (v1::Resources::from(&submission.request.resources), &submission.request.terms);
    v1::Assignment {
        id: Some(attempt_id(allocation, run, node)),
        user: submission.user.to_string(),
        name: submission.name.to_string(),
        share: share.map(|share| (&run.share_given(share)).into()),
        is_reservation: submission.kind == Kind::Reservation,
        nodes: shares.iter().map(|share| share.node.to_string()).collect(),
        remaining_ms: 0,
        record: Vec::new(),
        replace_files: allocation.abandoned,
        warning: terms.warning.map(|Warning { signal, lead, script_only }| v1::Warning {
            signal: signal.into(),
            lead_ms: lead.millis(),
            script_only,
        }),
        within: terms.within.map_or(0, |reservation| reservation.0),
        end_ms: allocation.deadline().map_or(0, Time::millis),
        array_task: terms.task.map(Into::into),
        account: terms.account.as_ref().map(ToString::to_string).unwrap_or_default(),
        cpus_per_node: shares.iter().map(|share| share.cpus).collect(),
        tasks_per_node: shares.iter().map(|share| share.tasks).collect(),
        // The rest of the margin is for a late start, SIGKILL and the release.
        grace_ms: (run.placement.margin.millis() / 3).min(LONGEST_GRACE_MS),
        stop: !matches!(allocation.phase, Phase::Running(_)),
        steps: allocation.main_step().iter().chain(&run.steps).filter_map(step_order).collect(),
        total_tasks: shares.iter().map(|share| share.tasks).sum(),
        resources: Some(v1::Resources {
            named_nodes: Vec::new(),
            excluded_nodes: Vec::new(),
            layout: resources.layout.map(|layout| v1::TaskLayout { distribution: None, ..layout }),
            // The node needs to know only that there is one.
            nested: resources.nested.is_some().then(Default::default),
            ..resources
        }),
        partition: allocation.partition(ledger.fleet()).map(ToString::to_string).unwrap_or_default(),
    }
}

fn address(ledger: &Ledger, node: &NodeName) -> String {
    let known = ledger.fleet().node(node.as_str()).map(|known| known.condition.address.clone());
    known.filter(|address| !address.is_empty()).unwrap_or_else(|| node.to_string())
}

/// No two allocations hold one core or GPU, so its number picks a port with no further record. Only a job inside a
/// reservation has another's, and it takes the next port. Each node has its own range, for nodes that share a host, and
/// all lie below the ports that Linux hands out by itself. A step with only some of a share goes by its own devices.
fn port(share: &Share, portion: Option<&Portion>, is_inside: bool) -> u32 {
    const FIRST: u32 = 20_000;
    const STARTS: u32 = 32_768 - FIRST - 2 * (NodeSpec::MAX_CORES + NodeSpec::MAX_GPUS);
    let start = share.node.as_str().bytes().fold(0, |hash, byte| (hash + u32::from(byte)) * 1021 % STARTS);
    let of_gpu = |at: u32| share.gpus.get(at as usize).map(|gpu| NodeSpec::MAX_CORES + gpu.index % NodeSpec::MAX_GPUS);
    let of_step = portion.and_then(|portion| {
        let core = portion.threads.first()?.core();
        portion.gpus.iter().next().and_then(of_gpu).or(Some(core))
    });
    FIRST + start + 2 * of_step.or(share.cores.iter().next()).or(of_gpu(0)).unwrap_or_default() + u32::from(is_inside)
}
