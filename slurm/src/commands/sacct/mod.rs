//! `sacct` lists present and past jobs, with their steps.

mod fields;

use std::ops::RangeInclusive;
use std::process::ExitCode;

use berth_cli_common::failure::{Context, Failure, Result};
use berth_cli_common::terminal;
use berth_cli_common::text::joined;
use berth_client::Role;
use berth_formats::slurm::{Column, CommandLine, Format, parse_past_time};
use berth_formats::time::parse_limit;
use berth_ledger::TimeLimit;
use jiff::ZonedDateTime;

use self::fields::{FIELDS, Row};
use crate::checks::refuse_operands;
use crate::environment::connect;
use crate::model::job::SlurmJob;
use crate::model::selection::JobSelection;
use crate::output::account_table::{ColumnHeader, TableStyle};
use crate::output::listing::pad_or_cut;
use crate::output::notation::{Units, or_placeholder};

const DEFAULT_FORMAT: &str = "JobID,JobName,Partition,Account,AllocCPUS,State,ExitCode";
const BRIEF_FORMAT: &str = "JobID,State,ExitCode";
const LONG_FORMAT: &str = "JobID,JobIDRaw,JobName,Partition,MaxVMSize,MaxVMSizeNode,MaxVMSizeTask,AveVMSize,MaxRSS,MaxRSSNode,\
    MaxRSSTask,AveRSS,MaxPages,MaxPagesNode,MaxPagesTask,AvePages,MinCPU,MinCPUNode,MinCPUTask,AveCPU,NTasks,AllocCPUS,\
    Elapsed,State,ExitCode,AveCPUFreq,ReqCPUFreqMin,ReqCPUFreqMax,ReqCPUFreqGov,ReqMem,ConsumedEnergy,MaxDiskRead,\
    MaxDiskReadNode,MaxDiskReadTask,AveDiskRead,MaxDiskWrite,MaxDiskWriteNode,MaxDiskWriteTask,AveDiskWrite,ReqTRES,\
    AllocTRES,TRESUsageInAve,TRESUsageInMax,TRESUsageInMaxNode,TRESUsageInMaxTask,TRESUsageInMin,TRESUsageInMinNode,\
    TRESUsageInMinTask,TRESUsageInTot,TRESUsageOutMax,TRESUsageOutMaxNode,TRESUsageOutMaxTask,TRESUsageOutAve,\
    TRESUsageOutTot";

pub async fn sacct(mut options: CommandLine) -> Result<ExitCode> {
    refuse_operands(&options)?;
    if options.take_switch("helpformat") {
        let all = fields::all();
        let line =
            |fields: &[fields::Field]| joined(fields.iter().map(|(name, ..)| pad_or_cut(name, 20, false)), "") + "\n";
        return terminal::print_text(&joined(all.chunks(4).map(line), ""));
    }
    let columns = columns(&mut options)?;
    let style = TableStyle::read(&mut options);
    let session = connect()?;
    let jobs = options.take_joined("jobs");
    let mut selection = JobSelection::read(&mut options, &session, &jobs).await?;
    let is_for_all =
        options.take_switch("allusers") || !selection.jobs.is_empty() || session.identity.role == Role::Operator;
    if selection.users.is_empty() && !is_for_all {
        selection.users.push(session.identity.name.clone());
    }
    if let Some(units) = options.take_value("units") {
        selection.units = Units::parse(&units).ok_or_else(|| Failure::usage("--units: give K, M, G, T or P"))?;
    }
    let window = window(&mut options, selection.jobs.is_empty())?;
    // A job that has ended was pending and running earlier, so states are matched against the time window below, and
    // not by the selection.
    let states = std::mem::take(&mut selection.states);
    selection.includes_reservations = true;
    selection.ended_since = Some(*window.start());
    let cpus = count_range(&mut options, "ncpus")?;
    let nodes = count_range(&mut options, "nnodes")?;
    let min_limit = limit(&mut options, "timelimit-min")?.unwrap_or(0);
    let max_limit = limit(&mut options, "timelimit-max")?.unwrap_or(i64::MAX);
    let limits = min_limit..=max_limit;
    let only_jobs = options.take_switch("allocations");
    let truncates = options.take_switch("truncate");
    options.finish(&["allclusters", "local"])?;

    let mut rows = Vec::new();
    for job in selection.fetch(&session.client).await? {
        let has_wanted_size = cpus.contains(&job.tres().cpus)
            && nodes.contains(&job.tres().nodes)
            && limits.contains(&job.limit_seconds());
        if !has_wanted_size || !was_in_state(&job, &states, &window) {
            continue;
        }
        let steps = job.steps().into_iter().filter(|step| !only_jobs && selection.matches_step(step));
        let has_own_row =
            selection.jobs.is_empty() || only_jobs || selection.references_to(&job).any(|named| named.step.is_none());
        let within = if truncates { window.clone() } else { i64::MIN..=i64::MAX };
        let row = |step| Row { job: job.clone(), step, within: within.clone() };
        if has_own_row {
            rows.push(row(None));
        }
        rows.extend(steps.map(|step| row(Some(step))));
    }
    let cells = |row: &Row| Vec::from_iter(columns.iter().map(|(_, (.., value))| value(row)));
    let headers =
        Vec::from_iter(columns.iter().map(|(column, (name, width, _))| ColumnHeader::new(column, name, *width)));
    terminal::print_text(&style.text(&headers, rows.iter().map(cells)))
}

fn columns(options: &mut CommandLine) -> Result<Vec<(Column, fields::Field)>> {
    let mut lists = Vec::new();
    for (flag, list) in [("brief", BRIEF_FORMAT), ("long", LONG_FORMAT)] {
        if options.take_switch(flag) {
            lists.push(list.to_owned());
        }
    }
    if options.has("format") {
        lists.push(options.take_joined("format"));
    }
    let list = or_placeholder(lists.join(","), DEFAULT_FORMAT);
    let all = fields::all();
    let mut columns = Vec::new();
    for column in Format::parse_sacct_fields(&list).malformed("--format")?.columns {
        let name = column.field.to_ascii_lowercase();
        if name == "all" {
            columns.extend(all.iter().map(|field| (column.clone(), *field)));
            continue;
        }
        // When a prefix matches several fields, prefer one that Berth fills to a blank one.
        let by_prefix = FIELDS.iter().chain(&all).find(|(known, ..)| known.to_ascii_lowercase().starts_with(&name));
        let field = all.iter().find(|(known, ..)| known.eq_ignore_ascii_case(&name)).or(by_prefix);
        let unknown = || Failure::usage(format_args!("Invalid field requested: {:?}", column.field));
        let field = *field.ok_or_else(unknown)?;
        columns.push((column, field));
    }
    Ok(columns)
}

/// The time window, in seconds. By default it begins at midnight, unless jobs are named.
fn window(options: &mut CommandLine, defaults_to_today: bool) -> Result<RangeInclusive<i64>> {
    let now = ZonedDateTime::now();
    let mut read = |flag: &str| {
        let text = options.take_value(flag);
        let time = text.map(|text| parse_past_time(&text, &now)).transpose().malformed(format_args!("--{flag}"))?;
        Result::<_>::Ok(time.map(|time| time.millis().div_euclid(1000)))
    };
    let start = read("starttime")?;
    let end = read("endtime")?.unwrap_or(i64::MAX);
    let midnight = now.start_of_day().map_or(0, |midnight| midnight.timestamp().as_second());
    let start = start.unwrap_or(if defaults_to_today { midnight } else { 0 });
    if start > end { Err(Failure::usage("the start time is after the end time")) } else { Ok(start..=end) }
}

/// Whether the job was in one of `states`, or in any if there are none, at some time in the window. With no end
/// to the window, only its state now counts.
fn was_in_state(job: &SlurmJob, states: &[&str], window: &RangeInclusive<i64>) -> bool {
    let overlaps = |from: Option<i64>, to: Option<i64>| {
        from.is_some_and(|from| from <= *window.end()) && to.is_none_or(|to| to >= *window.start())
    };
    let started = job.start().filter(|_| !job.is_pending());
    let was = |state: &&str| match *state {
        state if *window.end() == i64::MAX => state == job.state(),
        "PENDING" => overlaps(job.submitted(), started),
        "RUNNING" => job.has_started() && overlaps(started, job.ended()),
        state => state == job.state() && overlaps(job.ended().or(job.submitted()), job.ended()),
    };
    if states.is_empty() { overlaps(job.submitted(), job.ended()) } else { states.iter().any(was) }
}

fn count_range(options: &mut CommandLine, flag: &str) -> Result<RangeInclusive<u64>> {
    let Some(text) = options.take_value(flag) else { return Ok(0..=u64::MAX) };
    let (min, max) = text.split_once('-').unwrap_or((&text, &text));
    let count = |text: &str| text.parse::<u64>().malformed(format_args!("--{flag}"));
    Ok(count(min)?..=count(max)?)
}

fn limit(options: &mut CommandLine, flag: &str) -> Result<Option<i64>> {
    let limit =
        options.take_value(flag).map(|text| parse_limit(&text)).transpose().malformed(format_args!("--{flag}"))?;
    match limit {
        Some(TimeLimit::Exactly(span)) => Ok(Some((span.millis() / 1000) as i64)),
        _ => Ok(None),
    }
}
