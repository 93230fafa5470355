//! `scontrol update` changes a job, or drains or resumes nodes.

use berth_cli_common::call;
use berth_cli_common::connection::calls;
use berth_cli_common::connection::request_key::fresh_key;
use berth_cli_common::failure::{Context, Failure, Result};
use berth_cli_common::out_of_service::warn_if_still_out_of_service;
use berth_cli_common::terminal::warn;
use berth_cli_common::text::or_empty;
use berth_client::Client;
use berth_formats::hostlist;
use berth_formats::slurm::{Command, CommandLineParser, JobRef};
use berth_formats::time::parse_limit;
use berth_ledger::{Span, TimeLimit};
use berth_proto::{convert, v1};
use jiff::ZonedDateTime;

use super::job_actions::resolve_ids;
use super::keyword::keyword;
use crate::environment::connect;
use crate::submit::submission::use_slurm_gpu_rule;

/// Each of a job's keys, with the `sbatch` flag that means the same.
#[rustfmt::skip]
const FLAGS: [(&str, &str); 22] = [
    ("account", "account"), ("comment", "comment"), ("cpuspertask", "cpus-per-task"), ("deadline", "deadline"),
    ("dependency", "dependency"), ("eligibletime", "begin"), ("excnodelist", "exclude"), ("features", "constraint"),
    ("gres", "gres"), ("jobname", "job-name"), ("minmemorycpu", "mem-per-cpu"), ("minmemorynode", "mem"),
    ("name", "job-name"), ("nice", "nice"), ("nodelist", "nodelist"), ("numnodes", "nodes"), ("numtasks", "ntasks"),
    ("partition", "partition"), ("reqnodelist", "nodelist"), ("reservationname", "reservation"),
    ("starttime", "begin"), ("taskspernode", "ntasks-per-node"),
];

pub async fn update(words: &[String]) -> Result<()> {
    let mut pairs = Vec::new();
    let mut words = words.iter();
    while let Some(word) = words.next() {
        let pair = word.split_once('=').or_else(|| Some((word.as_str(), words.next()?.as_str())));
        pairs.push(pair.ok_or_else(|| Failure::usage(format_args!("{word} needs a value, as in {word}=VALUE")))?);
    }
    let mut take = |wanted| {
        let position = pairs.iter().position(|(key, _)| keyword(key, &[wanted]).is_some())?;
        let (_, value) = pairs.remove(position);
        Some(value)
    };
    if let Some(jobs) = take("jobid") {
        let client = &connect()?.client;
        for job in JobRef::parse_list(jobs).map_err(Failure::usage)? {
            for id in resolve_ids(client, &job).await? {
                update_job(client, id, &pairs).await.map_err(|failure| failure.at(format_args!("job {id}")))?;
            }
        }
        return Ok(());
    }
    let nodes = take("nodename");
    let state = take("state");
    let reason = take("reason");
    match (nodes.zip(state), pairs.first()) {
        (Some((nodes, state)), None) => update_nodes(nodes, state, reason.unwrap_or_default()).await,
        _ => Err(Failure::failed(
            "it changes a job, or a node's State and Reason; `berth policy apply` changes the rest",
        )),
    }
}

async fn update_job(client: &Client, id: u64, pairs: &[(&str, &str)]) -> Result<()> {
    let mut flags = Vec::new();
    let mut throttle = None;
    for &(key, value) in pairs {
        let lower = key.to_ascii_lowercase();
        match (lower.as_str(), FLAGS.iter().find(|(known, _)| *known == lower)) {
            (_, Some((_, flag))) => flags.push(format!("--{flag}={value}")),
            ("arraytaskthrottle", _) => throttle = Some(value.parse().malformed(key)?),
            ("requeue", _) => flags.push(if value == "0" { "--no-requeue" } else { "--requeue" }.into()),
            ("timelimit" | "timelimit+" | "timelimit-", _) => {
                // `TimeLimit+=10` means the same as `TimeLimit=+10`.
                let sign = &key["timelimit".len()..];
                flags.extend(change_limit(client, id, &format!("{sign}{value}")).await?);
            }
            _ => return Err(Failure::failed(format_args!("Update of this parameter is not supported: {key}"))),
        }
    }
    if flags.is_empty() && throttle.is_none() {
        return if pairs.is_empty() { Err(Failure::usage("No changes specified")) } else { Ok(()) };
    }
    let flags = CommandLineParser::new(Command::Sbatch).parse(flags)?.job;
    let mut job = flags.resolve_changes(&ZonedDateTime::now()).map_err(Failure::usage)?;
    job.warnings.iter().for_each(warn);
    use_slurm_gpu_rule(&mut job);
    let clear = flags.cleared_options(&job);
    let changes = Some((&job.spec).into());
    let request = v1::UpdateRequest { key: fresh_key(), id, name: or_empty(job.name), changes, clear, throttle };
    Ok(call!(client.allocations.update(request)).map(drop)?)
}

/// Changes a job's time limit. A running job is extended at once. For a waiting job, this returns the flag to update it
/// with.
async fn change_limit(client: &Client, id: u64, text: &str) -> Result<Option<String>> {
    let job = calls::get(client, id, false).await?;
    let old = convert::span("its limit", job.time_limit.unwrap_or_default()).map_err(Failure::failed)?.millis();
    let TimeLimit::Exactly(given) = parse_limit(text.trim_start_matches(['+', '-'])).malformed("TimeLimit")? else {
        return Ok(Some("--time=0".into()));
    };
    let millis = match text.chars().next() {
        Some('+') => old.saturating_add(given.millis()),
        Some('-') => old.saturating_sub(given.millis()).max(1),
        _ => given.millis(),
    };
    let Some(start) = job.start.filter(|_| job.state() == v1::State::Running) else {
        return Ok(Some(format!("--time={millis}ms")));
    };
    let until = convert::time("its start", start).map_err(Failure::failed)? + Span::from_millis(millis);
    call!(client.allocations.extend(v1::ExtendRequest {
        key: fresh_key(),
        id,
        until: Some(convert::timestamp(until)),
        by: None
    }))?;
    Ok(None)
}

async fn update_nodes(nodes: &str, state: &str, reason: &str) -> Result<()> {
    let drains = match keyword(state, &["drain", "resume", "undrain", "idle"]) {
        Some(state) => state == "drain",
        None => {
            let advice = "give DRAIN or RESUME; `berth node dead` gives up on a node that is gone";
            return Err(Failure::failed(format_args!("State={state} is refused: {advice}")));
        }
    };
    if drains && reason.is_empty() {
        return Err(Failure::usage("You must specify a reason when DOWNING or DRAINING a node. Request denied"));
    }
    let client = &connect()?.client;
    for node in convert::to_strings(hostlist::expand(nodes).malformed("NodeName")?) {
        let key = fresh_key();
        let reason = reason.to_owned();
        if drains {
            let request = v1::DrainRequest { key, node, reason, ..Default::default() };
            call!(client.fleet.drain(request))?;
        } else {
            let request = v1::ResumeRequest { key, node, reason, ..Default::default() };
            if let Some(node) = call!(client.fleet.resume(request))?.node {
                warn_if_still_out_of_service(&node, "");
            }
        }
    }
    Ok(())
}
