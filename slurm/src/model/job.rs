//! An allocation as Slurm would describe it.

use std::rc::Rc;
use std::sync::LazyLock;

use berth_cli_common::allocation::{MinimumSize, is_waiting};
use berth_cli_common::text::{enum_name, joined, or_empty};
use berth_formats::slurm::STATES;
use berth_ledger::IndexSet;
use berth_proto::v1::request::Start;
use berth_proto::v1::resources::Memory;
use berth_proto::v1::{self, Obstacle, State, dependency};

use super::all_partition::ALL_PARTITION;
use crate::environment::variable;
use crate::output::notation::{self, Tres, Units, compress_hosts, or_placeholder};

pub const COMMAND_VARIABLE: &str = "BERTH_SBATCH_COMMAND";

static NO_RESOURCES: LazyLock<v1::Resources> = LazyLock::new(Default::default);
static NO_OPTIONS: LazyLock<v1::Terms> = LazyLock::new(Default::default);

#[derive(Clone)]
pub struct SlurmJob {
    pub record: Rc<v1::Allocation>,
    /// The unstarted tasks of an array that this row stands for. `record` is then the array's, or the first task's.
    pub tasks: Option<IndexSet>,
    pub units: Units,
    pub now: i64,
}

impl SlurmJob {
    pub fn resources(&self) -> &v1::Resources {
        self.record.request.as_ref().and_then(|request| request.resources.as_ref()).unwrap_or(&NO_RESOURCES)
    }

    pub fn options(&self) -> &v1::Terms {
        self.record.request.as_ref().and_then(|request| request.terms.as_ref()).unwrap_or(&NO_OPTIONS)
    }

    /// The id of its array, or its own id if it is not in one.
    pub fn array_id(&self) -> u64 {
        self.options().task.map_or(self.record.id, |task| task.array)
    }

    pub fn raw_id(&self) -> u64 {
        if self.tasks.is_some() { self.array_id() } else { self.record.id }
    }

    pub fn indices(&self) -> Option<IndexSet> {
        self.tasks.clone().or_else(|| self.options().task.map(|task| IndexSet::from_runs([(task.index, task.index)])))
    }

    pub fn throttle(&self) -> Option<u32> {
        self.options().array.as_ref()?.throttle
    }

    /// Its task indices, such as `3` or `0-11%3`.
    pub fn task_text(&self) -> Option<String> {
        let indices = self.indices()?;
        let throttle = self.throttle().filter(|_| indices.len() > 1).map(|most| format!("%{most}"));
        Some(notation::indices(&indices) + &or_empty(throttle))
    }

    /// Its id as Slurm prints it, such as `7`, `7_3` or `7_[0-11%3]`.
    pub fn id(&self) -> String {
        match self.task_text() {
            None => self.record.id.to_string(),
            Some(tasks) if tasks.contains([',', '-']) => format!("{}_[{tasks}]", self.array_id()),
            Some(task) => format!("{}_{task}", self.array_id()),
        }
    }

    /// Whether this row stands for the tasks that were still in an array when the array was stopped.
    fn is_cancelled_array(&self) -> bool {
        let waiting = self.record.progress.as_ref().map(|progress| progress.waiting.as_ref());
        waiting.is_some_and(|waiting| waiting.is_none_or(|waiting| waiting.runs.is_empty()))
    }

    pub fn is_pending(&self) -> bool {
        is_waiting(&self.record) && !self.is_cancelled_array()
    }

    pub fn has_started(&self) -> bool {
        !is_waiting(&self.record) && !self.record.nodes.is_empty()
    }

    pub fn state(&self) -> &'static str {
        match self.record.state() {
            State::Failed if self.record.attempt == 0 && self.options().deadline.is_some() => "DEADLINE",
            _ if self.is_cancelled_array() => "CANCELLED",
            State::Unspecified | State::Queued | State::Booked => "PENDING",
            State::Running => "RUNNING",
            State::Releasing => "COMPLETING",
            State::Completed => "COMPLETED",
            State::Failed => "FAILED",
            State::Cancelled => "CANCELLED",
            State::Timeout => "TIMEOUT",
            State::OutOfMemory => "OUT_OF_MEMORY",
            State::NodeFail => "NODE_FAIL",
        }
    }

    pub fn state_code(&self) -> &'static str {
        STATES.iter().find(|(name, _)| *name == self.state()).map_or("", |(_, code)| code)
    }

    /// The Slurm reason that comes closest. `berth why` gives the full explanation.
    pub fn reason(&self) -> &'static str {
        let record = &self.record;
        match self.state() {
            "PENDING" if record.held_by_operator => "JobHeldAdmin",
            "PENDING" if record.held => "JobHeldUser",
            "PENDING" if self.begin().is_some_and(|begin| begin > self.now) => "BeginTime",
            "PENDING" => match (record.obstacle(), record.wait_facts.as_ref().map_or("", |facts| &facts.rule)) {
                (Obstacle::Throttle, _) => "JobArrayTaskLimit",
                (Obstacle::Dependency, _) => "Dependency",
                (Obstacle::Hardware, _) => "ReqNodeNotAvail",
                (Obstacle::Reservation, _) => "Reservation",
                (Obstacle::BeginTime, _) => "BeginTime",
                (Obstacle::UserCap, "caps.gpus") => "QOSMaxGRESPerUser",
                (Obstacle::AccountCap, "caps.gpus") => "AssocGrpGRES",
                (Obstacle::UserCap | Obstacle::AccountCap, _) => "AssocGrpGRESRunMinutes",
                (Obstacle::Access, _) => "PartitionConfig",
                (Obstacle::Resources | Obstacle::Nodes | Obstacle::Gap | Obstacle::Deadline, _) => "Resources",
                _ => "Priority",
            },
            "FAILED" if record.reason.is_empty() => "NonZeroExitCode",
            "FAILED" => "JobLaunchFailure",
            "TIMEOUT" => "TimeLimit",
            "OUT_OF_MEMORY" => "OutOfMemory",
            "NODE_FAIL" => "NodeDown",
            "DEADLINE" => "DeadLine",
            "CANCELLED" if record.reason.contains("can never be met") => "DependencyNeverSatisfied",
            _ => "None",
        }
    }

    pub fn partition(&self) -> String {
        if self.has_started() || self.resources().partitions.is_empty() {
            or_placeholder(&self.record.partition, ALL_PARTITION)
        } else {
            self.resources().partitions.join(",")
        }
    }

    pub fn node_names(&self) -> impl Iterator<Item = &str> {
        self.record.nodes.iter().map(|share| share.name.as_str())
    }

    /// Its nodes as a hostlist, which is empty until it has started.
    pub fn node_list(&self) -> String {
        if self.has_started() { compress_hosts(self.node_names()) } else { String::new() }
    }

    /// The nodes that a pending job is booked on.
    pub fn scheduled_nodes(&self) -> String {
        if self.is_pending() { compress_hosts(self.node_names()) } else { String::new() }
    }

    pub fn first_node(&self) -> Option<&str> {
        self.node_names().next().filter(|_| self.has_started())
    }

    pub fn submitted(&self) -> Option<i64> {
        self.record.submitted.map(|at| at.seconds)
    }

    fn begin(&self) -> Option<i64> {
        self.record.request.as_ref()?.start.map(|(Start::NotBefore(at) | Start::At(at))| at.seconds)
    }

    pub fn eligible(&self) -> Option<i64> {
        self.begin().max(self.submitted()).filter(|_| !self.record.held && self.reason() != "Dependency")
    }

    /// Its start. For a booked job, this is the promised start.
    pub fn start(&self) -> Option<i64> {
        let promise = self.record.start_by.filter(|_| self.record.state() == State::Booked);
        promise.or(self.record.start).or(self.record.ended).map(|at| at.seconds)
    }

    pub fn ended(&self) -> Option<i64> {
        self.record.ended.map(|ended| self.record.end.unwrap_or(ended).seconds)
    }

    /// When it ended, or when it is expected to end.
    pub fn end(&self) -> Option<i64> {
        if self.is_pending() {
            Some(self.start()? + self.limit_seconds())
        } else {
            self.ended().or(self.record.end.map(|at| at.seconds))
        }
    }

    pub fn limit_seconds(&self) -> i64 {
        self.record.time_limit.map_or(0, |limit| limit.seconds)
    }

    pub fn elapsed_seconds(&self) -> i64 {
        self.start().filter(|_| self.has_started()).map_or(0, |start| (self.ended().unwrap_or(self.now) - start).max(0))
    }

    /// Its exit code and signal. A job that could not be launched has neither, and gets the code 1 so that it does not
    /// look successful.
    pub fn exit(&self) -> (u32, u32) {
        let status = self.record.exit_code.unwrap_or((self.state() == "FAILED").into());
        self.record.signal.map_or((status, 0), |signal| (0, signal))
    }

    /// The script's path. The cluster does not store it, so it is known only inside the job itself.
    pub fn command(&self) -> String {
        let is_own = variable("SLURM_JOB_ID") == Some(self.record.id.to_string());
        variable(COMMAND_VARIABLE).filter(|_| is_own).unwrap_or_default()
    }

    pub fn exit_text(&self) -> String {
        format!("{}:{}", self.exit().0, self.exit().1)
    }

    pub fn task_count(&self) -> u64 {
        match self.record.nodes.iter().map(|share| u64::from(share.tasks)).sum() {
            0 => MinimumSize::of_allocation(&self.record).tasks,
            placed => placed,
        }
    }

    /// The resources that it holds or is booked on. Before it is booked, these are the least that it could get.
    pub fn tres(&self) -> Tres {
        if !self.record.nodes.is_empty() {
            return self.record.nodes.iter().map(share_tres).sum();
        }
        let minimum = MinimumSize::of_allocation(&self.record);
        let MinimumSize { nodes, cpus, .. } = minimum;
        let gpus = minimum.gpu_count();
        let memory_mib = match self.resources().memory {
            Some(Memory::MemoryPerNodeMib(mib)) => mib.saturating_mul(nodes),
            Some(Memory::MemoryPerCpuMib(mib)) => mib.saturating_mul(cpus),
            Some(Memory::MemoryPerGpuMib(mib)) => mib.saturating_mul(gpus),
            Some(Memory::AllMemory(_)) | None => 0,
        };
        Tres { cpus, memory_mib, nodes, gpus }
    }

    pub fn cpus_per_node(&self) -> u32 {
        self.resources().cpus_per_task.unwrap_or(1).saturating_mul(self.resources().tasks_per_node.unwrap_or(1))
    }

    /// Whether its memory is counted per `CPU` or per `Node`, and the amount.
    pub fn memory(&self) -> (&'static str, String) {
        let (each, mib) = match self.resources().memory {
            Some(Memory::MemoryPerCpuMib(mib)) => ("CPU", mib),
            Some(Memory::MemoryPerNodeMib(mib)) => ("Node", mib),
            _ => ("Node", self.record.nodes.iter().map(|share| share.memory_mib).min().unwrap_or(0)),
        };
        (each, self.units.size(mib))
    }

    /// Its GPUs as `gres:gpu:h100:2`, or empty if the request does not have the count that `count` picks.
    pub fn gres(&self, count: fn(&v1::GpuRequest) -> Option<u32>) -> String {
        let Some((gpus, count)) = self.resources().gpus.as_ref().and_then(|gpus| Some((gpus, count(gpus)?))) else {
            return String::new();
        };
        match gpus.r#type.as_str() {
            "" if gpus.mix.is_empty() => format!("gres:gpu:{count}"),
            "" => joined(gpus.mix.iter().map(|some| format!("gres:gpu:{}:{}", some.r#type, some.count)), ","),
            kind => format!("gres:gpu:{kind}:{count}"),
        }
    }

    pub fn layout(&self, count: fn(&v1::TaskLayout) -> Option<u32>) -> String {
        or_placeholder(or_empty(self.resources().layout.as_ref().and_then(count)), "*")
    }

    pub fn features(&self) -> String {
        let all = &self.resources().features;
        let choices = &self.resources().feature_choices;
        let any = joined(choices.iter().map(|choice| choice.features.join("&")), "|");
        match (all.join("&"), any) {
            (all, any) if any.is_empty() => all,
            (all, any) if all.is_empty() => any,
            (all, any) => format!("{all}&({any})"),
        }
    }

    pub fn dependency(&self) -> String {
        let one = |dependency: &v1::Dependency| {
            let kind = enum_name(dependency.kind().as_str_name()).replace('_', "");
            let task = or_empty(dependency.array_index.map(|index| format!("_{index}")));
            let has_target = dependency.kind() != dependency::Kind::Singleton;
            let is_unmet = !has_target || self.record.held || self.record.blocked_by.contains(&dependency.id);
            let target = or_empty(has_target.then(|| format!(":{}{task}", dependency.id)));
            (is_unmet && self.record.state() == State::Queued).then(|| format!("{kind}{target}(unfulfilled)"))
        };
        joined(
            self.options().dependencies.iter().filter_map(one),
            if self.options().any_dependency { "?" } else { "," },
        )
    }

    pub fn stdout(&self) -> String {
        or_empty(self.record.log_files.as_ref().map(|files| &files.stdout))
    }

    pub fn stderr(&self) -> String {
        or_empty(self.record.log_files.as_ref().map(|files| or_placeholder(&files.stderr, &files.stdout)))
    }

    pub fn restarts(&self) -> u32 {
        self.record.attempt.saturating_sub(self.has_started().into())
    }
}

pub fn share_tres(share: &v1::Share) -> Tres {
    Tres { cpus: share.cpus.into(), memory_mib: share.memory_mib, nodes: 1, gpus: share.gpus.len() as u64 }
}
