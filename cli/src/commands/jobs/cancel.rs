//! `berth cancel` cancels allocations, by id or by filter.

use std::collections::BTreeSet;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use berth_cli_common::allocation::title;
use berth_cli_common::connection::request_key::write_failure;
use berth_cli_common::connection::session::Session;
use berth_cli_common::failure::{Failure, FailureKind, Result};
use berth_cli_common::follow::{RETRY_PAUSE, wait_briefly_for_release};
use berth_cli_common::global_flags::GlobalFlags;
use berth_cli_common::{call, terminal};
use berth_client::{CallError, Client, describe_status, is_transient};
use berth_proto::v1;
use berth_proto::v1::cancel_outcome::Outcome;
use clap::Args;
use uuid::Uuid;

use super::filter::FilterFlags;
use crate::flags::KeyFlag;
use crate::output;
use crate::output::allocation::StatusLine;

const AFTER_HELP: &str = "\
Filters select among your own allocations, or among everyone's if you are an operator. Nothing that does not match is \
cancelled, and a maintenance window is cancelled only by its id. --json prints an array.

Examples:
  berth cancel 7 8
  berth cancel --user ana --state queued,booked";

#[derive(Args)]
#[command(after_help = AFTER_HELP)]
pub struct CancelArgs {
    /// Stop only this step, as `berth logs` numbers them; 0 is the whole allocation
    #[arg(long, value_name = "N", default_value_t = 0)]
    step: u32,
    #[command(flatten)]
    key: KeyFlag,
    #[command(flatten)]
    filter: FilterFlags,
}

pub async fn cancel(global: &GlobalFlags, args: CancelArgs) -> Result<ExitCode> {
    let (filter, tasks) = args.filter.resolve()?;
    if !tasks.is_empty() && !has_only_ids(&filter) {
        return Err(Failure::usage("give tasks of arrays, or filters, not both"));
    }
    if filter == v1::Filter::default() && tasks.is_empty() {
        return Err(Failure::usage("say what to cancel: give ids, or a filter such as --user"));
    }
    if args.step > 0 && (filter.ids.len() != 1 || !tasks.is_empty()) {
        return Err(Failure::usage("--step: give the id of one allocation"));
    }
    let client = &Session::open(global)?.client;
    let key = args.key.or_fresh();
    let mut progress = Progress::default();
    let finished = if has_only_ids(&filter) {
        let whole = filter.ids.into_iter().map(|id| (id, None));
        let targets = whole.chain(tasks.into_iter().map(|task| (task.id.0, task.index))).collect();
        cancel_each(client, &key, targets, args.step, &mut progress).await
    } else {
        let request = v1::CancelMatchingRequest { key, filter: Some(filter), step: args.step };
        cancel_matching(client, &request, global.timeout, &mut progress).await
    };
    let Progress { mut cancelled, mut status } = progress;
    match finished {
        Err(failure) if cancelled.is_empty() && failure.kind != FailureKind::Unknown => return Err(failure),
        Err(failure) => status = terminal::report_failure(failure),
        Ok(()) => {}
    }
    wait_briefly_for_release(client, &mut cancelled).await;
    output::print(global, &Vec::from_iter(cancelled.into_iter().map(StatusLine)))?;
    Ok(status)
}

fn has_only_ids(filter: &v1::Filter) -> bool {
    *filter == v1::Filter { ids: filter.ids.clone(), ..Default::default() }
}

/// What has been cancelled so far, and the status to exit with.
#[derive(Default)]
struct Progress {
    cancelled: Vec<v1::Allocation>,
    status: ExitCode,
}

impl Progress {
    fn report(&mut self, v1::CancelOutcome { id, outcome, .. }: v1::CancelOutcome) {
        let failure = match outcome {
            None => return,
            Some(Outcome::Cancelled(allocation)) => return self.cancelled.push(*allocation),
            Some(Outcome::KeptMaintenance(_)) => {
                return terminal::note(format_args!("maintenance {id} is kept; `berth cancel {id}` ends it"));
            }
            Some(Outcome::KeptReservation(kept)) => Failure::failed(format_args!(
                "reservation {id} is kept, since {} is inside it and does not match; `berth cancel {id}` ends both",
                title(&kept.job_inside.unwrap_or_default())
            )),
            Some(Outcome::Refused(refused)) => Failure::failed(format_args!("cannot cancel {id}: {}", refused.message)),
        };
        self.status = terminal::report_failure(failure);
    }
}

/// Each target is an id, with an index if it is one task of an array. It goes on after a refusal.
async fn cancel_each(
    client: &Client,
    key: &str,
    targets: Vec<(u64, Option<u32>)>,
    step: u32,
    progress: &mut Progress,
) -> Result<()> {
    let names_one = targets.len() == 1;
    for (id, array_index) in targets {
        let own_key = if names_one { key.to_owned() } else { derive_key(key, id, array_index) };
        let request = v1::CancelRequest { key: own_key, id, step, array_index };
        let answer = call!(client.allocations.cancel(request));
        match answer.map_err(|error| write_failure(error, key).at(format_args!("cannot cancel {id}"))) {
            Ok(allocation) => progress.cancelled.push(allocation),
            Err(failure) if failure.kind == FailureKind::Unknown => return Err(failure),
            Err(failure) => progress.status = terminal::report_failure(failure),
        }
    }
    Ok(())
}

/// Repeats the call whenever its stream breaks, as it does in a failover. It gives up once the stream has kept
/// breaking for `timeout` with no new outcome.
async fn cancel_matching(
    client: &Client,
    request: &v1::CancelMatchingRequest,
    timeout: Duration,
    progress: &mut Progress,
) -> Result<()> {
    let (mut reported, mut broken_since) = (BTreeSet::new(), None);
    loop {
        let opened = call!(client.allocations.cancel_matching(*request));
        let mut outcomes = opened.map_err(|error| write_failure(error, &request.key))?;
        let broken = loop {
            match outcomes.message().await {
                Ok(Some(outcome)) if reported.insert((outcome.id, outcome.array_index)) => {
                    broken_since = None;
                    progress.report(outcome);
                }
                Ok(Some(_)) => {}
                Ok(None) => {
                    if reported.is_empty() {
                        terminal::note("no allocation matches");
                    }
                    return Ok(());
                }
                Err(status) => break status,
            }
        };
        if !is_transient(&broken) {
            return Err(CallError::Refused(broken).into());
        }
        if broken_since.get_or_insert_with(Instant::now).elapsed() >= timeout {
            return Err(write_failure(CallError::Unanswered(vec![describe_status(&broken)]), &request.key));
        }
        client.try_next_controller();
        tokio::time::sleep(RETRY_PAUSE).await;
    }
}

/// Derives one target's key from the command's. Each write needs its own key, and must get the same one in a retry.
fn derive_key(key: &str, id: u64, index: Option<u32>) -> String {
    let task = index.map_or(0, |index| u64::from(index) + 1);
    let namespace = Uuid::from_u64_pair(task, id);
    Uuid::new_v5(&namespace, key.as_bytes()).to_string()
}
