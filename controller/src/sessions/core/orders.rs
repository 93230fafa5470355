//! What a node is told to run. Each reply carries a bounded amount of work, and users take turns at it.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::io;
use std::sync::Arc;

use berth_ledger::{
    Allocation, Epoch, Kind, Ledger, NodeName, NodeSpec, Phase, Run, Share, Step, StepShare, Task, Time, WarningSignal,
};
use berth_proto::convert::{step_parts, to_strings};
use berth_proto::v1;
use prost::Message;
use sha2::{Digest, Sha256};

use super::attempt_id::attempt_id;
use super::recovery;
use crate::state::Tables;

/// Past this, a reply carries no more steps to start. The rest follow the agent's next report.
const WORK_BYTES_PER_REPLY: usize = 2 << 20;
/// The same bound, for the records that a restore needs.
const RECORD_BYTES_PER_REPLY: usize = 2 << 20;
const MAX_GRACE_MS: u64 = 10_000;

/// A node's assignments, with deadlines in ledger time so that two sets of them can be compared.
#[derive(Debug, Default)]
pub struct Assignments {
    assignments: Vec<v1::Assignment>,
    results_request: Option<v1::ResultsRequest>,
}

impl Assignments {
    /// `ledger` and `tables` must hold committed entries only. `report` is the agent's latest.
    pub fn for_node(ledger: &Ledger, tables: &impl Tables, node: &NodeName, report: &v1::Report) -> io::Result<Self> {
        let results_request = recovery::results_request(ledger, node);
        let mut assignments = Vec::new();
        let mut unsent = Vec::new();
        let mut record_room = RECORD_BYTES_PER_REPLY;
        for allocation in ledger.holders(node).filter(|holder| holder.submission.kind != Kind::Maintenance) {
            let Some(run) = allocation.run() else { break };
            let mut assignment = assignment(ledger, allocation, run, node);
            let reported = report.attempts.iter().find(|attempt| attempt.id == assignment.id);
            if reported.is_none() {
                add_layout(&mut assignment, allocation, run);
            }
            // The node may know better than the backup: of a later end, or that the attempt is long over.
            if results_request.is_some() && run.epoch < ledger.header().epoch {
                let Some(reported) = reported else { continue };
                assignment.end_ms = assignment.end_ms.max(reported.end_ms);
            }
            let has_record = reported.is_some_and(|attempt| attempt.has_record && attempt.end_ms >= assignment.end_ms);
            if (assignment.stop || !has_record) && record_room > 0 {
                assignment.record = recovery::encode_record(allocation, run);
                record_room = record_room.saturating_sub(assignment.record.len());
            }
            let steps = allocation.main_step().map(Arc::new).into_iter().chain(run.steps.iter().cloned());
            for step in steps.filter(|step| step.tasks.iter().any(|(name, _)| name == node)) {
                let (number, stop) = (step.number, step.cancelled);
                let recorded = reported.is_some_and(|attempt| attempt.steps.iter().any(|known| known.number == number));
                // A job from before a restore may have run and been forgotten by its node: it must not run again.
                let may_have_run = number == 0 && run.epoch != ledger.header().epoch;
                if !stop && !assignment.stop && !recorded && !may_have_run {
                    let (assignment_index, step_index) = (assignments.len(), assignment.steps.len());
                    unsent.push(UnsentStep { allocation, step, assignment_index, step_index });
                }
                assignment.steps.push(v1::StepOrder { number, stop, ..Default::default() });
            }
            assignments.push(assignment);
        }
        add_work(&mut assignments, unsent, ledger, tables, node)?;
        for reported in &report.attempts {
            if assignments.iter().all(|assignment| assignment.id != reported.id) {
                assignments.extend(recovery::stop_order(ledger, tables, node, reported)?);
            }
        }
        Ok(Self { assignments, results_request })
    }

    /// What a session keeps to tell whether the orders have changed. A copy would hold megabytes of scripts for each node.
    pub(super) fn digest(&self) -> [u8; 32] {
        let mut hash = Sha256::new_with_prefix([u8::from(self.results_request.is_some())]);
        self.results_request.iter().for_each(|request| hash.update(request.encode_length_delimited_to_vec()));
        self.assignments.iter().for_each(|assignment| hash.update(assignment.encode_length_delimited_to_vec()));
        hash.finalize().into()
    }

    /// `arrived` is the ledger time at which the heartbeat being answered arrived.
    pub fn orders(self, epoch: Epoch, index: u64, arrived: Time) -> v1::Orders {
        let Self { mut assignments, results_request } = self;
        for assignment in &mut assignments {
            assignment.remaining_ms = assignment.end_ms.saturating_sub(arrived.millis());
        }
        v1::Orders { epoch: epoch.0, index, assignments, results_request }
    }
}

/// A step whose work the node does not have yet.
struct UnsentStep<'a> {
    allocation: &'a Allocation,
    step: Arc<Step>,
    /// Where its order goes.
    assignment_index: usize,
    step_index: usize,
}

/// Fills in the orders of as many unsent steps as one reply has room for.
fn add_work(
    assignments: &mut [v1::Assignment],
    unsent: Vec<UnsentStep>,
    ledger: &Ledger,
    tables: &impl Tables,
    node: &NodeName,
) -> io::Result<()> {
    let mut room = WORK_BYTES_PER_REPLY;
    for UnsentStep { allocation, step, assignment_index, step_index } in round_robin_by_user(unsent) {
        if room > 0
            && let Some(work) = tables.work_of(allocation, step.number)?
            && let Some(order) = step_order(ledger, allocation, &step, node, work)
        {
            room = room.saturating_sub(order.encoded_len());
            assignments[assignment_index].steps[step_index] = order;
        }
    }
    Ok(())
}

/// Each user's first step, then each user's second, and so on. Low numbers go first, so a job's own command precedes
/// later steps, and an allocation that keeps starting steps falls behind the others.
fn round_robin_by_user(mut steps: Vec<UnsentStep>) -> Vec<UnsentStep> {
    steps.sort_by_key(|unsent| (unsent.step.number, unsent.allocation.id));
    let (mut turns, mut taken) = (Vec::<Vec<_>>::new(), BTreeMap::new());
    for unsent in steps {
        let turn = *taken.entry(&unsent.allocation.submission.user).and_modify(|turn| *turn += 1).or_insert(0);
        turns.resize_with(turns.len().max(turn + 1), Vec::new);
        turns[turn].push(unsent);
    }
    turns.into_iter().flatten().collect()
}

fn step_order(
    ledger: &Ledger,
    allocation: &Allocation,
    step: &Step,
    node: &NodeName,
    work: v1::Work,
) -> Option<v1::StepOrder> {
    let run = allocation.run()?;
    let (submission, shares) = (&allocation.submission, &run.placement.shares);
    let share = shares.on(node)?;
    let at = step.tasks.iter().position(|(name, _)| name == node)?;
    let task = |Task { rank, command, cores, threads, gpus }| {
        let cores = cores.iter().filter(|_| share.cores != cores).collect();
        v1::Task {
            rank,
            command,
            cores,
            threads: threads.iter().map(|thread| thread.0).collect(),
            gpus: to_strings(gpus),
        }
    };
    let log_files = match &submission.kind {
        Kind::BatchJob(paths) if step.number == 0 => Some((&paths.expand(allocation)).into()),
        _ => None,
    };
    let first = shares.on(&step.tasks[0].0)?;
    Some(v1::StepOrder {
        number: step.number,
        work: Some(work),
        log_files,
        tasks: allocation.tasks_on(step, node).into_iter().map(task).collect(),
        total_tasks: step.total_tasks(),
        node_rank: at as u32,
        master_address: node_address(ledger, &first.node),
        master_port: master_port(first, step.shares.first(), submission.request.options.within.is_some()),
        parts: step_parts(&step.tasks),
        portion: step.shares.get(at).map(|own| (&run.usable_step_share(share, own)).into()),
        slurm_number: submission.slurm_step_number(step.number),
        stop: false,
    })
}

/// Builds an assignment without its steps, its record and its layout.
fn assignment(ledger: &Ledger, allocation: &Allocation, run: &Run, node: &NodeName) -> v1::Assignment {
    let (submission, shares) = (&allocation.submission, &run.placement.shares);
    let options = &submission.request.options;
    v1::Assignment {
        id: Some(attempt_id(allocation, run, node)),
        user: submission.user.to_string(),
        name: submission.name.to_string(),
        share: shares.on(node).map(|share| (&run.usable_share(share)).into()),
        is_reservation: submission.kind == Kind::Reservation,
        gives_way: options.preemptible && allocation.is_cut_short(),
        replace_files: allocation.abandoned,
        warning: options.warning.map(|WarningSignal { signal, lead, script_only }| v1::Warning {
            signal: signal.into(),
            lead_ms: lead.millis(),
            script_only,
        }),
        within: options.within.map_or(0, |reservation| reservation.0),
        end_ms: allocation.deadline().map_or(0, Time::millis),
        array_task: options.task.map(Into::into),
        account: options.account.as_ref().map(ToString::to_string).unwrap_or_default(),
        // The rest of the margin is for a late start, SIGKILL and the release.
        grace_ms: (run.placement.margin.millis() / 3).min(MAX_GRACE_MS),
        stop: !matches!(allocation.phase, Phase::Running(_)),
        total_tasks: shares.iter().map(|share| share.tasks).sum(),
        partition: allocation.partition(ledger.fleet()).map(ToString::to_string).unwrap_or_default(),
        ..Default::default()
    }
}

/// Adds the part that grows with the number of nodes. An agent keeps it from the first orders that name the attempt.
fn add_layout(assignment: &mut v1::Assignment, allocation: &Allocation, run: &Run) {
    let (shares, resources) = (&run.placement.shares, v1::Resources::with_node_ranges(&allocation.request().resources));
    assignment.nodes = shares.iter().map(|share| share.node.to_string()).collect();
    assignment.cpus_per_node = shares.iter().map(|share| share.cpus).collect();
    assignment.tasks_per_node = shares.iter().map(|share| share.tasks).collect();
    assignment.resources = Some(v1::Resources {
        named_ranges: Vec::new(),
        excluded_ranges: Vec::new(),
        layout: resources.layout.map(|layout| v1::TaskLayout { distribution: None, ..layout }),
        // The node needs to know only that the request is nested.
        nested: resources.nested.is_some().then(Default::default),
        ..resources
    });
}

fn node_address(ledger: &Ledger, node: &NodeName) -> String {
    let known = ledger.fleet().node(node.as_str()).map(|known| known.condition.address.clone());
    known.filter(|address| !address.is_empty()).unwrap_or_else(|| node.to_string())
}

/// Picks the port at which a step's tasks meet, with no record of which ports are in use.
///
/// No two allocations hold the same core or GPU, so the number of one of its devices picks the port. Only a job inside
/// a reservation shares its devices, and it takes the next port. A step with only part of a share goes by its own
/// devices. Each node has its own range, in case nodes share a host, and all lie below the ports that Linux hands out
/// by itself.
fn master_port(share: &Share, step_share: Option<&StepShare>, is_inside: bool) -> u32 {
    const FIRST_PORT: u32 = 20_000;
    const FIRST_EPHEMERAL_PORT: u32 = 32_768;
    const PORTS_PER_NODE: u32 = 2 * (NodeSpec::MAX_CORES + NodeSpec::MAX_GPUS);
    const RANGE_STARTS: u32 = FIRST_EPHEMERAL_PORT - FIRST_PORT - PORTS_PER_NODE;
    let name_hash = share.node.as_str().bytes().fold(0, |hash, byte| (hash + u32::from(byte)) * 1021 % RANGE_STARTS);
    // A node's devices are numbered with the cores first, and then the GPUs.
    let gpu_device = |position: u32| {
        share.gpus.get(position as usize).map(|gpu| NodeSpec::MAX_CORES + gpu.index % NodeSpec::MAX_GPUS)
    };
    let step_device = step_share.and_then(|step_share| {
        let core = step_share.threads.first()?.core();
        step_share.gpus.iter().next().and_then(gpu_device).or(Some(core))
    });
    let device = step_device.or(share.cores.iter().next()).or(gpu_device(0)).unwrap_or_default();
    FIRST_PORT + name_hash + 2 * device + u32::from(is_inside)
}
