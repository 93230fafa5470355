//! `scontrol show`

use std::collections::BTreeMap;

use berth_client::Client;
use berth_formats::hostlist;
use berth_formats::slurm::JobRef;
use berth_proto::{convert, v1};

use super::keyword;
use crate::failure::{Context, Failure, Result};
use crate::render::{escape, escape_field, joined, optional, ranges};
use crate::session::call;
use crate::slurm::fleet::{self, Fleet, NO_RESERVATIONS, Node, Partition, hundredths};
use crate::slurm::job::Job;
use crate::slurm::listing::natural;
use crate::slurm::notation::{self, Person, Tres, Units, clock, date, hosts, or, or_null};
use crate::slurm::selection::{MIN_JOB_AGE_S, Selection};
use crate::slurm::step::Step;
use crate::slurm::{SLURM_VERSION, cluster_name, connect, variable};
use crate::terminal;

const SUBJECTS: [&str; 13] = [
    "jobs",
    "jobid",
    "nodes",
    "nodename",
    "partitions",
    "partitionname",
    "reservations",
    "reservationname",
    "steps",
    "config",
    "hostnames",
    "hostlist",
    "hostlistsorted",
];

/// The lines that describe one thing.
type Record = Vec<String>;

pub async fn show(words: &[String], on_one_line: bool, details: bool) -> Result<String> {
    let mut words = words.iter().flat_map(|word| word.splitn(2, '='));
    let (subject, name) = (words.next().unwrap_or_default(), words.next());
    let known = keyword(subject, &SUBJECTS).ok_or_else(|| {
        Failure::usage(format_args!(
            "invalid entity: {subject}; show job, step, node, partition, reservation, config or hostnames"
        ))
    })?;
    if known.starts_with("host") {
        return host_list(known, name);
    }
    let client = &connect()?.client;
    let (records, none) = match known {
        "jobs" | "jobid" => {
            (jobs(client, name).await?.0.iter().map(|it| job(it, details)).collect(), "No jobs in the system\n")
        }
        "steps" => {
            let (jobs, selection) = jobs(client, name).await?;
            let running = jobs.iter().filter(|job| job.record.ended.is_none()).flat_map(Job::steps);
            (
                running.filter(|it| selection.wants_step(it)).map(|it| step(&it)).collect(),
                "No job steps in the system\n",
            )
        }
        "nodes" | "nodename" => {
            let names = name.map(hostlist::expand).transpose().malformed("the nodes")?.map(convert::to_strings);
            let fleet = Fleet::fetch(client).await?;
            (
                pick("Node", &fleet.nodes, names, |it| it.hardware.name.clone(), |it| node(it))?,
                "No nodes in the system\n",
            )
        }
        "partitions" | "partitionname" => {
            let (names, all) = (name.map(|name| vec![name.into()]), Fleet::fetch(client).await?.partitions);
            (pick("Partition", &all, names, |it| it.name.clone(), |it| partition(it))?, "No partitions in the system\n")
        }
        "reservations" | "reservationname" => {
            let (names, all) = (name.map(|name| vec![name.into()]), fleet::reservations(client).await?);
            (pick("Reservation", &all, names, Job::id, reservation)?, NO_RESERVATIONS)
        }
        _ => return configuration(client).await,
    };
    let text = |record: &Record| match on_one_line {
        true => joined(record.iter().map(|line| escape(line)), " ") + "\n",
        false => joined(record.iter().map(|line| escape(line)), "\n   ") + "\n\n",
    };
    Ok(or(joined(records.iter().map(text), ""), none))
}

/// Free text after a key. No later word of it may pass for another `Key=`, but `lr=0.1` in a path stays as it is.
fn value(text: &str) -> String {
    let word = |(at, word): (usize, &str)| {
        escape_field(word, if at > 0 && word.starts_with(|c: char| c.is_ascii_uppercase()) { "=" } else { "" })
    };
    text.split_inclusive(char::is_whitespace).enumerate().map(word).collect()
}

fn host_list(subject: &str, list: Option<&str>) -> Result<String> {
    let list = list.map(str::to_owned).or_else(|| variable("SLURM_JOB_NODELIST"));
    let mut list = list.ok_or_else(|| Failure::usage("host list is empty"))?;
    if list.starts_with('/') {
        list = crate::files::read_text(list.as_ref(), crate::files::FLEET_MIB)?;
    }
    let mut names = convert::to_strings(hostlist::expand(&list).malformed("Invalid hostlist")?);
    if subject == "hostlistsorted" {
        names.sort_by_cached_key(|name| natural(name));
    }
    Ok(if subject == "hostnames" { names.join("\n") } else { hosts(names) } + "\n")
}

async fn jobs(client: &Client, named: Option<&str>) -> Result<(Vec<Job>, Selection)> {
    let jobs = JobRef::parse_list(named.unwrap_or_default()).map_err(Failure::usage)?;
    let ended_since = Some(if jobs.is_empty() { notation::now() - MIN_JOB_AGE_S } else { 0 });
    let selection = Selection { ended_since, ..Selection::of(jobs) };
    match selection.fetch(client).await? {
        none if none.is_empty() && named.is_some() => {
            Err(Failure::failed("slurm_load_jobs error: Invalid job id specified"))
        }
        found => Ok((found, selection)),
    }
}

fn pick<T>(
    kind: &str,
    all: &[T],
    names: Option<Vec<String>>,
    name: impl Fn(&T) -> String,
    record: impl Fn(&T) -> Record,
) -> Result<Vec<Record>> {
    let Some(names) = names else { return Ok(all.iter().map(record).collect()) };
    let known = BTreeMap::from_iter(all.iter().map(|it| (name(it), it)));
    let one = |name: &String| {
        known.get(name).map(|it| record(it)).ok_or_else(|| Failure::failed(format_args!("{kind} {name} not found")))
    };
    names.iter().map(one).collect()
}

pub async fn ping(client: &Client) -> Result<String> {
    let status = call!(client.cluster.status(v1::StatusRequest::default()))?;
    if status.leader.is_empty() {
        terminal::warn("the controllers have no leader");
    }
    let mut members = status.members;
    members.sort_by_key(|member| member.address != status.leader);
    let line = |(at, member): (usize, &v1::Member)| {
        let role = if at == 0 { "primary".into() } else { format!("backup{at}") };
        format!(
            "Slurmctld({role}) at {} is {}\n",
            escape(&member.address),
            if member.reachable { "UP" } else { "DOWN" }
        )
    };
    Ok(members.iter().enumerate().map(line).collect())
}

async fn configuration(client: &Client) -> Result<String> {
    let policy = call!(client.cluster.get_policy(v1::GetPolicyRequest::default()))?;
    let (select, unit) = match policy.unit() {
        v1::policy::Unit::Node => ("linear", "CR_MEMORY"),
        v1::policy::Unit::Socket => ("cons_tres", "CR_SOCKET_MEMORY"),
        v1::policy::Unit::Cpu => ("cons_tres", "CR_CPU_MEMORY"),
        v1::policy::Unit::Core | v1::policy::Unit::Unspecified => ("cons_tres", "CR_CORE_MEMORY"),
    };
    let settings = [
        ("AccountingStorageType", "accounting_storage/slurmdbd".to_owned()),
        ("ClusterName", cluster_name()),
        ("GresTypes", "gpu".into()),
        ("JobRequeue", "1".into()),
        ("MaxArraySize", (berth_ledger::JobOptions::MAX_ARRAY_TASKS + 1).to_string()),
        ("MinJobAge", format!("{MIN_JOB_AGE_S} sec")),
        ("MpiDefault", "none".into()),
        ("PriorityDecayHalfLife", clock(policy.half_life.map_or(0, |span| span.seconds))),
        ("SchedulerType", "sched/backfill".into()),
        ("SelectType", format!("select/{select}")),
        ("SelectTypeParameters", unit.into()),
        ("SLURM_VERSION", SLURM_VERSION.into()),
    ];
    let lines = joined(settings.map(|(key, value)| format!("{key:<23} = {}\n", escape(&value))), "");
    Ok(format!("Configuration data as of {}\n{lines}\n{}", date(Some(notation::now()), ""), ping(client).await?))
}

#[rustfmt::skip]
fn job(job: &Job, details: bool) -> Record {
    let (record, terms, asked, tres) = (&job.record, job.terms(), job.asked(), job.tres());
    let (user, person, (memory_of, memory)) = (&record.user, Person::named(&record.user), job.memory());
    let [submitted, eligible, start, end] = [job.submitted(), job.eligible(), job.start(), job.end()].map(|it| date(it, "Unknown"));
    let (deadline, least) = (date(terms.deadline.map(|at| at.seconds), "N/A"), optional(terms.least_time.map(|it| clock(it.seconds))));
    let throttle = optional(job.throttle().map(|most| format!(" ArrayTaskThrottle={most}")));
    let array = optional(job.task_text().map(|tasks| format!(" ArrayJobId={} ArrayTaskId={tasks}{throttle}", job.array_id())));
    let scheduled = optional(Some(job.scheduled_nodes()).filter(|it| !it.is_empty()).map(|it| format!(" SchedNodeList={it}")));
    let is_batch = record.log_files.is_some();
    let if_any = |key: &str, value: String| (!value.is_empty()).then(|| format!("{key}={value}"));
    let lines = [
        Some(format!("JobId={}{array} JobName={}", job.raw_id(), value(&record.name))),
        Some(format!("UserId={user}({}) GroupId={}({}) MCS_label=N/A", person.uid, person.group(), person.gid)),
        Some(format!("Priority={} Nice={} Account={} QOS=normal", u8::from(!record.held), terms.nice, or_null(&terms.account))),
        Some(format!("JobState={} Reason={} Dependency={}", job.state(), job.reason(), or_null(job.dependency()))),
        Some(format!("Requeue={} Restarts={} BatchFlag={} Reboot=0 ExitCode={}", u8::from(terms.requeue), job.restarts(), u8::from(is_batch), job.exit_text())),
        details.then(|| format!("DerivedExitCode={}", job.exit_text())),
        Some(format!("RunTime={} TimeLimit={} TimeMin={}", clock(job.elapsed()), clock(job.limit()), or(least, "N/A"))),
        Some(format!("SubmitTime={submitted} EligibleTime={eligible}")),
        Some(format!("AccrueTime={eligible}")),
        Some(format!("StartTime={start} EndTime={end} Deadline={deadline}")),
        Some(format!("SuspendTime=None SecsPreSuspend=0 LastSchedEval={submitted} Scheduler=Main")),
        Some(format!("Partition={} AllocNode:Sid=(null):0", job.partition())),
        Some(format!("ReqNodeList={} ExcNodeList={}", or_null(hosts(&asked.named_nodes)), or_null(hosts(&asked.excluded_nodes)))),
        Some(format!("NodeList={}{scheduled}", or_null(job.node_list()))),
        if_any("BatchHost", optional(job.first_node())),
        Some(format!("NumNodes={} NumCPUs={} NumTasks={} CPUs/Task={} ReqB:S:C:T=0:{}:{}:{}", tres.nodes, tres.cpus, job.task_count(), asked.cpus_per_task.unwrap_or(1),
            job.layout(|it| it.sockets_per_node).replace('*', "0"), job.layout(|it| it.cores_per_socket), job.layout(|it| it.threads_per_core))),
        Some(format!("TRES={}", tres.text(Tres::CONTROLLER, job.units))),
        Some(format!("Socks/Node={} NtasksPerN:B:S:C={}:0:{}:{} CoreSpec={}", job.layout(|it| it.sockets_per_node), asked.tasks_per_node.unwrap_or(0),
            job.layout(|it| it.tasks_per_socket), job.layout(|it| it.tasks_per_core), job.layout(|it| it.core_spec))),
    ];
    let devices = if details && job.has_started() { devices(&record.nodes) } else { Vec::new() };
    let rest = [
        Some(format!("MinCPUsNode={} MinMemory{memory_of}={memory} MinTmpDiskNode=0", job.cpus_per_node())),
        Some(format!("Features={} DelayBoot=00:00:00", or_null(job.features()))),
        if_any("Reservation", optional(terms.within)),
        Some(format!("OverSubscribe={} Contiguous=0 Licenses=(null) Network=(null)", if asked.exclusive { "NO" } else { "OK" })),
        Some(format!("Command={}", or_null(value(&job.command())))),
        Some(format!("WorkDir={}", or_null(value(&record.directory)))),
        if_any("Comment", value(&terms.comment)).map(|line| line + " "),
        if_any("StdErr", value(&job.stderr())),
        is_batch.then(|| "StdIn=/dev/null".into()),
        if_any("StdOut", value(&job.stdout())),
        Some("Power=".into()),
        if_any("TresPerJob", job.gres(|gpus| gpus.total)),
        if_any("TresPerNode", job.gres(|gpus| gpus.per_node)),
        if_any("TresPerSocket", job.gres(|gpus| gpus.per_socket)),
        if_any("TresPerTask", job.gres(|gpus| gpus.per_task)),
        Some(String::new()),
    ];
    lines.into_iter().flatten().chain(devices).chain(rest.into_iter().flatten()).collect()
}

/// What `--details` adds: the very CPUs and GPUs.
fn devices(shares: &[v1::Share]) -> Record {
    fn by_type(shares: &[v1::Share]) -> BTreeMap<&str, Vec<u32>> {
        let mut types = BTreeMap::<_, Vec<_>>::new();
        shares.iter().flat_map(|it| &it.gpus).for_each(|gpu| types.entry(&*gpu.r#type).or_default().push(gpu.index));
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
fn step(step: &Step) -> Record {
    let (job, tres) = (&step.job, step.tres());
    let start = date(job.start().filter(|_| step.number == 0), "Unknown");
    vec![
        format!("StepId={} UserId={} StartTime={start} TimeLimit=UNLIMITED", step.id(), Person::named(&job.record.user).uid),
        format!("State={} Partition={} NodeList={}", job.state(), job.partition(), step.node_list()),
        format!("Nodes={} CPUs={} Tasks={} Name={} Network=(null)", tres.nodes, tres.cpus, step.task_count(), value(&step.title())),
        format!("TRES={}", tres.text("cpu gres/gpu mem node", job.units)),
        "ResvPorts=(null)".into(),
        "CPUFreqReq=Default".into(),
        "SrunHost:Pid=(null):0".into(),
    ]
}

#[rustfmt::skip]
fn node(node: &Node) -> Record {
    let (v1::Hardware { name, boards, partitions, .. }, total, used) = (&node.hardware, node.total(), node.used());
    let (load, free) = (or(optional(node.load().map(hundredths)), "N/A"), or(optional(node.free_memory_mib()), "N/A"));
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
        format!("Partitions={} ", or(partitions.join(","), fleet::EVERY_NODE)),
        "BootTime=None SlurmdStartTime=None".into(),
        "LastBusyTime=Unknown".into(),
        format!("CfgTRES={}", total.text("cpu mem billing gres/gpu", Units::Exact)),
        format!("AllocTRES={}", used.text("cpu mem gres/gpu", Units::Exact)),
        "CapWatts=n/a".into(),
        "CurrentWatts=0 AveWatts=0".into(),
        "ExtSensorsJoules=n/s ExtSensorsWatts=0 ExtSensorsTemp=n/s".into(),
    ];
    lines.extend((!node.is_up()).then(|| format!("Reason={}", value(&node.status.reason))));
    lines
}

#[rustfmt::skip]
fn partition(partition: &Partition) -> Record {
    let (rules, total) = (&partition.rules, partition.nodes.iter().map(|node| node.total()).sum::<Tres>());
    vec![
        format!("PartitionName={}", partition.name),
        format!("AllowGroups=ALL AllowAccounts={} AllowQos=ALL", or(rules.accounts.join(","), "ALL")),
        format!("AllocNodes=ALL Default={} QoS=N/A", if rules.is_default { "YES" } else { "NO" }),
        format!("DefaultTime={} DisableRootJobs=NO ExclusiveUser=NO GraceTime=0 Hidden=NO", clock(partition.default_limit())),
        format!("MaxNodes=UNLIMITED MaxTime={} MinNodes=0 LLN=NO MaxCPUsPerNode=UNLIMITED", clock(partition.max_limit())),
        format!("Nodes={}", or_null(hosts(partition.nodes.iter().map(|node| &node.hardware.name)))),
        format!("PriorityJobFactor=1 PriorityTier={} RootOnly=NO ReqResv=NO OverSubscribe=NO", rules.priority.saturating_add(1)),
        "OverTimeLimit=NONE PreemptMode=OFF".into(),
        format!("State=UP TotalCPUs={} TotalNodes={} SelectTypeParameters=NONE", total.cpus, total.nodes),
        "JobDefaults=(null)".into(),
        "DefMemPerNode=UNLIMITED MaxMemPerNode=UNLIMITED".into(),
        format!("TRES={}", total.text(Tres::CONTROLLER, Units::Exact)),
    ]
}

#[rustfmt::skip]
fn reservation(window: &Job) -> Record {
    let (record, tres) = (&window.record, window.tres());
    let flags = if record.kind() == v1::Kind::Maintenance { "MAINT" } else { "" };
    let (users, cores) = ([&record.user].into_iter().chain(&window.terms().shared_with), record.nodes.iter().map(|it| it.cores.len()));
    vec![
        format!("ReservationName={} StartTime={} EndTime={} Duration={}", record.id, date(window.start(), "Unknown"), date(window.end(), "Unknown"), clock(window.limit())),
        format!("Nodes={} NodeCnt={} CoreCnt={} Features=(null) PartitionName={} Flags={flags}", hosts(window.node_names()), tres.nodes, cores.sum::<usize>(), or_null(&record.partition)),
        format!("TRES={}", tres.text("cpu gres/gpu", Units::Exact)),
        format!("Users={} Groups=(null) Accounts=(null) Licenses=(null) State={} BurstBuffer=(null) Watts=n/a", joined(users, ","), fleet::reservation_state(window)),
        "MaxStartDelay=(null)".into(),
    ]
}
