//! `scontrol show` and `scontrol ping` fetch what to show.

use std::collections::BTreeMap;

use berth_cli_common::failure::{Context, Failure, Result};
use berth_cli_common::files::{MAX_FLEET_MIB, read_text};
use berth_cli_common::text::{escape, joined};
use berth_cli_common::{call, terminal};
use berth_client::Client;
use berth_formats::hostlist;
use berth_formats::slurm::JobRef;
use berth_proto::{convert, v1};

use super::keyword::keyword;
use super::records::{Record, job, node, partition, reservation, step};
use crate::environment::{SLURM_VERSION, cluster_name, connect, variable};
use crate::model::fleet::{self, Fleet, NO_RESERVATIONS};
use crate::model::job::SlurmJob;
use crate::model::selection::{JobSelection, MIN_JOB_AGE_S};
use crate::output::listing::natural_key;
use crate::output::notation::{self, compress_hosts, date, long_duration, or_placeholder};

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

pub async fn show(words: &[String], on_one_line: bool, details: bool) -> Result<String> {
    let mut words = words.iter().flat_map(|word| word.splitn(2, '='));
    let subject = words.next().unwrap_or_default();
    let name = words.next();
    let known = keyword(subject, &SUBJECTS).ok_or_else(|| {
        Failure::usage(format_args!(
            "invalid entity: {subject}; show job, step, node, partition, reservation, config or hostnames"
        ))
    })?;
    if known.starts_with("host") {
        return host_list(known, name);
    }
    let client = &connect()?.client;
    let (records, if_none) = match known {
        "jobs" | "jobid" => {
            let (jobs, _) = jobs(client, name).await?;
            (jobs.iter().map(|found| job(found, details)).collect(), "No jobs in the system\n")
        }
        "steps" => {
            let (jobs, selection) = jobs(client, name).await?;
            let running = jobs.iter().filter(|job| job.record.ended.is_none()).flat_map(SlurmJob::steps);
            (
                running.filter(|item| selection.matches_step(item)).map(|item| step(&item)).collect(),
                "No job steps in the system\n",
            )
        }
        "nodes" | "nodename" => {
            let names = name.map(hostlist::expand).transpose().malformed("the nodes")?.map(convert::to_strings);
            let fleet = Fleet::fetch(client).await?;
            (
                records_by_name("Node", &fleet.nodes, names, |item| item.hardware.name.clone(), |item| node(item))?,
                "No nodes in the system\n",
            )
        }
        "partitions" | "partitionname" => {
            let names = name.map(|name| vec![name.into()]);
            let all = Fleet::fetch(client).await?.partitions;
            (
                records_by_name("Partition", &all, names, |item| item.name.clone(), |item| partition(item))?,
                "No partitions in the system\n",
            )
        }
        "reservations" | "reservationname" => {
            let names = name.map(|name| vec![name.into()]);
            let all = fleet::reservations(client).await?;
            (records_by_name("Reservation", &all, names, SlurmJob::id, reservation)?, NO_RESERVATIONS)
        }
        _ => return configuration(client).await,
    };
    let text = |record: &Record| {
        if on_one_line {
            joined(record.iter().map(|line| escape(line)), " ") + "\n"
        } else {
            joined(record.iter().map(|line| escape(line)), "\n   ") + "\n\n"
        }
    };
    Ok(or_placeholder(joined(records.iter().map(text), ""), if_none))
}

fn host_list(subject: &str, list: Option<&str>) -> Result<String> {
    let list = list.map(str::to_owned).or_else(|| variable("SLURM_JOB_NODELIST"));
    let mut list = list.ok_or_else(|| Failure::usage("host list is empty"))?;
    if list.starts_with('/') {
        list = read_text(list.as_ref(), MAX_FLEET_MIB)?;
    }
    let mut names = convert::to_strings(hostlist::expand(&list).malformed("Invalid hostlist")?);
    if subject == "hostlistsorted" {
        names.sort_by_cached_key(|name| natural_key(name));
    }
    Ok(if subject == "hostnames" { names.join("\n") } else { compress_hosts(names) } + "\n")
}

async fn jobs(client: &Client, named: Option<&str>) -> Result<(Vec<SlurmJob>, JobSelection)> {
    let jobs = JobRef::parse_list(named.unwrap_or_default()).map_err(Failure::usage)?;
    let ended_since = Some(if jobs.is_empty() { notation::now() - MIN_JOB_AGE_S } else { 0 });
    let selection = JobSelection { ended_since, ..JobSelection::of(jobs) };
    match selection.fetch(client).await? {
        found if found.is_empty() && named.is_some() => {
            Err(Failure::failed("slurm_load_jobs error: Invalid job id specified"))
        }
        found => Ok((found, selection)),
    }
}

fn records_by_name<T>(
    kind: &str,
    all: &[T],
    names: Option<Vec<String>>,
    name: impl Fn(&T) -> String,
    record: impl Fn(&T) -> Record,
) -> Result<Vec<Record>> {
    let Some(names) = names else { return Ok(all.iter().map(record).collect()) };
    let known = BTreeMap::from_iter(all.iter().map(|item| (name(item), item)));
    let one = |name: &String| {
        known.get(name).map(|item| record(item)).ok_or_else(|| Failure::failed(format_args!("{kind} {name} not found")))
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
        ("PriorityDecayHalfLife", long_duration(policy.half_life.map_or(0, |span| span.seconds))),
        ("SchedulerType", "sched/backfill".into()),
        ("SelectType", format!("select/{select}")),
        ("SelectTypeParameters", unit.into()),
        ("SLURM_VERSION", SLURM_VERSION.into()),
    ];
    let lines = joined(settings.map(|(key, value)| format!("{key:<23} = {}\n", escape(&value))), "");
    Ok(format!("Configuration data as of {}\n{lines}\n{}", date(Some(notation::now()), ""), ping(client).await?))
}
