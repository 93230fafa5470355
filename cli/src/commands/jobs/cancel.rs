//! `berth cancel` cancels allocations, by id or by filter.

use std::collections::BTreeSet;
use std::process::ExitCode;

use berth_cli_common::allocation::title;
use berth_cli_common::connection::calls;
use berth_cli_common::connection::request_key::write_failure;
use berth_cli_common::connection::session::Session;
use berth_cli_common::failure::{Failure, FailureKind, Result};
use berth_cli_common::follow::wait_briefly_for_release;
use berth_cli_common::global_flags::GlobalFlags;
use berth_cli_common::{call, terminal};
use berth_client::Role;
use berth_proto::{convert, v1};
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
    let session = Session::open(global)?;
    let client = &session.client;
    let key = args.key.or_fresh();
    let names_one = filter.ids.len() + tasks.len() == 1;
    let CancelTargets { targets, is_partial } = select_targets(&session, filter).await?;
    let mut cancelled = Vec::new();
    let mut status = if is_partial { ExitCode::FAILURE } else { ExitCode::SUCCESS };
    let names_one = names_one && targets.len() <= 1;
    for (id, array_index) in targets.into_iter().chain(tasks.into_iter().map(|task| (task.id.0, task.index))) {
        let own_key = if names_one { key.clone() } else { derive_key(&key, id, array_index) };
        let request = v1::CancelRequest { key: own_key, id, step: args.step, array_index };
        match call!(client.allocations.cancel(request)) {
            Ok(allocation) => cancelled.push(allocation),
            Err(error) => {
                let failure = write_failure(error, &key).at(format_args!("cannot cancel {id}"));
                let cluster_is_gone = failure.kind == FailureKind::Unknown;
                status = terminal::report_failure(failure);
                if cluster_is_gone {
                    break;
                }
            }
        }
    }
    wait_briefly_for_release(client, &mut cancelled).await;
    output::print(global, &Vec::from_iter(cancelled.into_iter().map(StatusLine)))?;
    Ok(status)
}

fn has_only_ids(filter: &v1::Filter) -> bool {
    *filter == v1::Filter { ids: filter.ids.clone(), ..Default::default() }
}

/// What to cancel. Each target is an id, with an index if it is one task of an array.
#[derive(Default)]
struct CancelTargets {
    targets: Vec<(u64, Option<u32>)>,
    /// Whether a reservation that matches is kept, because cancelling it would also cancel a job that does not match.
    is_partial: bool,
}

/// Selects what to cancel, so that nothing ends that the filter does not match. Waiting jobs come first, so that none
/// of them starts on the devices that a running one frees.
async fn select_targets(session: &Session, mut filter: v1::Filter) -> Result<CancelTargets> {
    if has_only_ids(&filter) {
        return Ok(CancelTargets { targets: filter.ids.iter().map(|&id| (id, None)).collect(), is_partial: false });
    }
    if filter.user.is_empty() && session.identity.role != Role::Operator {
        filter.user.clone_from(&session.identity.name);
    }
    let list = async |filter| {
        let request = v1::ListRequest { filter: Some(filter), ..Default::default() };
        calls::list(&session.client, request).await.map(|found| found.allocations)
    };
    let mut found = list(filter.clone()).await?;
    if found.is_empty() {
        terminal::note("no allocation matches");
    }
    found.sort_by_key(|allocation| allocation.state());
    let matched = BTreeSet::from_iter(found.iter().map(|found| found.id));
    let mut selected = CancelTargets::default();
    // Only a filter on state or time can match an array without matching all of its tasks.
    let splits_arrays = !filter.states.is_empty() || filter.from.or(filter.to).is_some();
    for allocation in &found {
        let id = allocation.id;
        let kind = allocation.kind();
        let inside = match kind {
            v1::Kind::Maintenance if !filter.ids.contains(&id) => {
                terminal::note(format_args!("maintenance {id} is kept; `berth cancel {id}` ends it"));
                continue;
            }
            v1::Kind::Array if splits_arrays => list(v1::Filter { array: id, ..Default::default() }).await?,
            v1::Kind::Reservation => list(v1::Filter { within: id, ..Default::default() }).await?,
            _ => Vec::new(),
        };
        match inside.iter().find(|found| !matched.contains(&found.id) && found.state() != v1::State::Releasing) {
            None => selected.targets.push((id, None)),
            Some(_) if kind == v1::Kind::Array => {
                let waiting = convert::indices(allocation.progress.clone().and_then(|progress| progress.waiting));
                selected.targets.extend(waiting.iter().map(|index| (id, Some(index))));
            }
            Some(job) => {
                selected.is_partial = true;
                terminal::note(format_args!(
                    "error: reservation {id} is kept, since {} is inside it and does not match; \
                     `berth cancel {id}` ends both",
                    title(job)
                ));
            }
        }
    }
    Ok(selected)
}

/// Derives one target's key from the command's. Each write needs its own key, and must get the same one in a retry.
fn derive_key(key: &str, id: u64, index: Option<u32>) -> String {
    let task = index.map_or(0, |index| u64::from(index) + 1);
    let namespace = Uuid::from_u64_pair(task, id);
    Uuid::new_v5(&namespace, key.as_bytes()).to_string()
}
