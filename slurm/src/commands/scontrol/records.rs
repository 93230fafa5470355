//! The `Key=Value` lines that `scontrol show` prints for each job, step, node, partition and reservation.

use std::collections::BTreeMap;

use berth_cli_common::text::{escape_field, joined, or_empty, ranges};
use berth_proto::v1;

use crate::environment::SLURM_VERSION;
use crate::model::all_partition;
use crate::model::fleet::{self, Partition, SlurmNode, hundredths};
use crate::model::job::SlurmJob;
use crate::model::step::SlurmStep;
use crate::output::notation::{Tres, Units, UnixUser, compress_hosts, date, long_duration, or_null, or_placeholder};

/// The lines that describe one thing.
pub type Record = Vec<String>;

/// Escapes the free text after a key, so that no later word in it looks like another `Key=`. Lower-case text, such as
/// `lr=0.1` in a path, is left alone.
fn escape_value(text: &str) -> String {
    let word = |(at, word): (usize, &str)| {
        escape_field(word, if at > 0 && word.starts_with(|c: char| c.is_ascii_uppercase()) { "=" } else { "" })
    };
    text.split_inclusive(char::is_whitespace).enumerate().map(word).collect()
}

#[rustfmt::skip]
pub fn job(job: &SlurmJob, details: bool) -> Record {
    let record = &job.record;
    let options = job.options();
    let asked = job.resources().clone().with_node_names();
    let tres = job.tres();
    let user = &record.user;
    let person = UnixUser::named(&record.user);
    let (memory_of, memory) = job.memory();
    let [submitted, eligible, start, end] = [job.submitted(), job.eligible(), job.start(), job.end()].map(|time| date(time, "Unknown"));
    let deadline = date(options.deadline.map(|at| at.seconds), "N/A");
    let least = or_empty(options.least_time.map(|least| long_duration(least.seconds)));
    let throttle = or_empty(job.throttle().map(|most| format!(" ArrayTaskThrottle={most}")));
    let array = or_empty(job.task_text().map(|tasks| format!(" ArrayJobId={} ArrayTaskId={tasks}{throttle}", job.array_id())));
    let scheduled = or_empty(Some(job.scheduled_nodes()).filter(|nodes| !nodes.is_empty()).map(|nodes| format!(" SchedNodeList={nodes}")));
    let is_batch = record.log_files.is_some();
    let if_any = |key: &str, value: String| (!value.is_empty()).then(|| format!("{key}={value}"));
    let lines = [
        Some(format!("JobId={}{array} JobName={}", job.raw_id(), escape_value(&record.name))),
        Some(format!("UserId={user}({}) GroupId={}({}) MCS_label=N/A", person.uid, person.group(), person.gid)),
        Some(format!("Priority={} Nice={} Account={} QOS=normal", u8::from(!record.held), options.nice, or_null(&options.account))),
        Some(format!("JobState={} Reason={} Dependency={}", job.state(), job.reason(), or_null(job.dependency()))),
        Some(format!("Requeue={} Restarts={} BatchFlag={} Reboot=0 ExitCode={}", u8::from(options.requeue), job.restarts(), u8::from(is_batch), job.exit_text())),
        details.then(|| format!("DerivedExitCode={}", job.exit_text())),
        Some(format!("RunTime={} TimeLimit={} TimeMin={}", long_duration(job.elapsed_seconds()), long_duration(job.limit_seconds()), or_placeholder(least, "N/A"))),
        Some(format!("SubmitTime={submitted} EligibleTime={eligible}")),
        Some(format!("AccrueTime={eligible}")),
        Some(format!("StartTime={start} EndTime={end} Deadline={deadline}")),
        Some(format!("SuspendTime=None SecsPreSuspend=0 LastSchedEval={submitted} Scheduler=Main")),
        Some(format!("Partition={} AllocNode:Sid=(null):0", job.partition())),
        Some(format!("ReqNodeList={} ExcNodeList={}", or_null(compress_hosts(&asked.named_nodes)), or_null(compress_hosts(&asked.excluded_nodes)))),
        Some(format!("NodeList={}{scheduled}", or_null(job.node_list()))),
        if_any("BatchHost", or_empty(job.first_node())),
        Some(format!("NumNodes={} NumCPUs={} NumTasks={} CPUs/Task={} ReqB:S:C:T=0:{}:{}:{}", tres.nodes, tres.cpus, job.task_count(), asked.cpus_per_task.unwrap_or(1),
            job.layout(|layout| layout.sockets_per_node).replace('*', "0"), job.layout(|layout| layout.cores_per_socket), job.layout(|layout| layout.threads_per_core))),
        Some(format!("TRES={}", tres.text(Tres::CONTROLLER, job.units))),
        Some(format!("Socks/Node={} NtasksPerN:B:S:C={}:0:{}:{} CoreSpec={}", job.layout(|layout| layout.sockets_per_node), asked.tasks_per_node.unwrap_or(0),
            job.layout(|layout| layout.tasks_per_socket), job.layout(|layout| layout.tasks_per_core), job.layout(|layout| layout.core_spec))),
    ];
    let devices = if details && job.has_started() { devices(&record.nodes) } else { Vec::new() };
    let rest = [
        Some(format!("MinCPUsNode={} MinMemory{memory_of}={memory} MinTmpDiskNode=0", job.cpus_per_node())),
        Some(format!("Features={} DelayBoot=00:00:00", or_null(job.features()))),
        if_any("Reservation", or_empty(options.within)),
        Some(format!("OverSubscribe={} Contiguous=0 Licenses=(null) Network=(null)", if asked.exclusive { "NO" } else { "OK" })),
        Some(format!("Command={}", or_null(escape_value(&job.command())))),
        Some(format!("WorkDir={}", or_null(escape_value(&record.directory)))),
        if_any("Comment", escape_value(&options.comment)).map(|line| line + " "),
        if_any("StdErr", escape_value(&job.stderr())),
        is_batch.then(|| "StdIn=/dev/null".into()),
        if_any("StdOut", escape_value(&job.stdout())),
        Some("Power=".into()),
        if_any("TresPerJob", job.gres(|gpus| gpus.total)),
        if_any("TresPerNode", job.gres(|gpus| gpus.per_node)),
        if_any("TresPerSocket", job.gres(|gpus| gpus.per_socket)),
        if_any("TresPerTask", job.gres(|gpus| gpus.per_task)),
        Some(String::new()),
    ];
    lines.into_iter().flatten().chain(devices).chain(rest.into_iter().flatten()).collect()
}

/// The lines that `--details` adds, which name the exact CPUs and GPUs.
fn devices(shares: &[v1::Share]) -> Record {
    fn by_type(shares: &[v1::Share]) -> BTreeMap<&str, Vec<u32>> {
        let mut types = BTreeMap::<_, Vec<_>>::new();
        for gpu in shares.iter().flat_map(|share| &share.gpus) {
            types.entry(&*gpu.r#type).or_default().push(gpu.index);
        }
        types
    }
    let of_node = |share: &v1::Share| {
        let threads = share.cpus.div_ceil(share.cores.len().max(1) as u32);
        let cpus = Vec::from_iter(share.cores.iter().flat_map(|core| core * threads..(core + 1) * threads));
        let gpus = by_type(std::slice::from_ref(share)).into_iter();
        let gpus = joined(gpus.map(|(kind, all)| format!("gpu:{kind}:{}(IDX:{})", all.len(), ranges(&all))), ",");
        format!("  Nodes={} CPU_IDs={} Mem={} GRES={gpus}", share.name, ranges(&cpus), share.memory_mib)
    };
    let total = joined(by_type(shares).into_iter().map(|(kind, all)| format!("gpu:{kind}:{}", all.len())), ",");
    [format!("JOB_GRES={}", or_null(total))].into_iter().chain(shares.iter().map(of_node)).collect()
}

#[rustfmt::skip]
pub fn step(step: &SlurmStep) -> Record {
    let job = &step.job;
    let tres = step.tres();
    let start = date(job.start().filter(|_| step.number == 0), "Unknown");
    vec![
        format!("StepId={} UserId={} StartTime={start} TimeLimit=UNLIMITED", step.id(), UnixUser::named(&job.record.user).uid),
        format!("State={} Partition={} NodeList={}", job.state(), job.partition(), step.node_list()),
        format!("Nodes={} CPUs={} Tasks={} Name={} Network=(null)", tres.nodes, tres.cpus, step.task_count(), escape_value(&step.name())),
        format!("TRES={}", tres.text("cpu gres/gpu mem node", job.units)),
        "ResvPorts=(null)".into(),
        "CPUFreqReq=Default".into(),
        "SrunHost:Pid=(null):0".into(),
    ]
}

#[rustfmt::skip]
pub fn node(node: &SlurmNode) -> Record {
    let v1::Hardware { name, boards, partitions, .. } = &node.hardware;
    let total = node.total();
    let used = node.used();
    let load = or_placeholder(or_empty(node.load().map(hundredths)), "N/A");
    let free = or_placeholder(or_empty(node.free_memory_mib()), "N/A");
    let mut lines = vec![
        format!("NodeName={name} Arch={} CoresPerSocket={} ", std::env::consts::ARCH, node.cores_per_socket()),
        format!("CPUAlloc={} CPUEfctv={} CPUTot={} CPULoad={load}", used.cpus, node.usable_cpus(), total.cpus),
        format!("AvailableFeatures={}", node.features()),
        format!("ActiveFeatures={}", node.features()),
        format!("Gres={}", node.gres()),
        format!("NodeAddr={name} NodeHostName={name} Version={SLURM_VERSION}"),
        "OS=Linux ".into(),
        format!("RealMemory={} AllocMem={} FreeMem={free} Sockets={} Boards={}", total.memory_mib, used.memory_mib, node.sockets(), boards.max(&1)),
        format!("State={} ThreadsPerCore={} TmpDisk=0 Weight=1 Owner=N/A MCS_label=N/A", node.state().flags, node.threads()),
        format!("Partitions={} ", or_placeholder(partitions.join(","), all_partition::ALL_PARTITION)),
        "BootTime=None SlurmdStartTime=None".into(),
        "LastBusyTime=Unknown".into(),
        format!("CfgTRES={}", total.text("cpu mem billing gres/gpu", Units::Exact)),
        format!("AllocTRES={}", used.text("cpu mem gres/gpu", Units::Exact)),
        "CapWatts=n/a".into(),
        "CurrentWatts=0 AveWatts=0".into(),
        "ExtSensorsJoules=n/s ExtSensorsWatts=0 ExtSensorsTemp=n/s".into(),
    ];
    if !node.is_up() {
        lines.push(format!("Reason={}", escape_value(&node.status.reason)));
    }
    lines
}

#[rustfmt::skip]
pub fn partition(partition: &Partition) -> Record {
    let rules = &partition.rules;
    let total = partition.nodes.iter().map(|node| node.total()).sum::<Tres>();
    vec![
        format!("PartitionName={}", partition.name),
        format!("AllowGroups=ALL AllowAccounts={} AllowQos=ALL", or_placeholder(rules.accounts.join(","), "ALL")),
        format!("AllocNodes=ALL Default={} QoS=N/A", if rules.is_default { "YES" } else { "NO" }),
        format!("DefaultTime={} DisableRootJobs=NO ExclusiveUser=NO GraceTime=0 Hidden=NO", long_duration(partition.default_limit())),
        format!("MaxNodes=UNLIMITED MaxTime={} MinNodes=0 LLN=NO MaxCPUsPerNode=UNLIMITED", long_duration(partition.max_limit())),
        format!("Nodes={}", or_null(compress_hosts(partition.nodes.iter().map(|node| &node.hardware.name)))),
        format!("PriorityJobFactor=1 PriorityTier={} RootOnly=NO ReqResv=NO OverSubscribe=NO", rules.priority.saturating_add(1)),
        "OverTimeLimit=NONE PreemptMode=OFF".into(),
        format!("State=UP TotalCPUs={} TotalNodes={} SelectTypeParameters=NONE", total.cpus, total.nodes),
        "JobDefaults=(null)".into(),
        "DefMemPerNode=UNLIMITED MaxMemPerNode=UNLIMITED".into(),
        format!("TRES={}", total.text(Tres::CONTROLLER, Units::Exact)),
    ]
}

#[rustfmt::skip]
pub fn reservation(window: &SlurmJob) -> Record {
    let record = &window.record;
    let tres = window.tres();
    let flags = if record.kind() == v1::Kind::Maintenance { "MAINT" } else { "" };
    let users = [&record.user].into_iter().chain(&window.options().shared_with);
    let cores = record.nodes.iter().map(|share| share.cores.len());
    vec![
        format!("ReservationName={} StartTime={} EndTime={} Duration={}", record.id, date(window.start(), "Unknown"), date(window.end(), "Unknown"), long_duration(window.limit_seconds())),
        format!("Nodes={} NodeCnt={} CoreCnt={} Features=(null) PartitionName={} Flags={flags}", compress_hosts(window.node_names()), tres.nodes, cores.sum::<usize>(), or_null(&record.partition)),
        format!("TRES={}", tres.text("cpu gres/gpu", Units::Exact)),
        format!("Users={} Groups=(null) Accounts=(null) Licenses=(null) State={} BurstBuffer=(null) Watts=n/a", joined(users, ","), fleet::reservation_state(window)),
        "MaxStartDelay=(null)".into(),
    ]
}
