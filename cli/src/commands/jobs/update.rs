//! `berth update` changes what an allocation asks for.

use std::process::ExitCode;

use berth_cli_common::connection::request_key::write_failure;
use berth_cli_common::connection::session::Session;
use berth_cli_common::connection::target;
use berth_cli_common::failure::{Failure, Result};
use berth_cli_common::global_flags::GlobalFlags;
use berth_cli_common::submit::request;
use berth_cli_common::text::or_empty;
use berth_cli_common::{call, terminal};
use berth_formats::options::JobFlags;
use berth_ledger::DependencyTarget;
use berth_proto::v1;
use clap::Args;
use jiff::ZonedDateTime;

use crate::flags::KeyFlag;
use crate::output;
use crate::output::allocation::StatusLine;

const UPDATE_HELP: &str = "\
Each flag replaces what was asked for before. A booking keeps its promised start if the new request can still start by \
then, and otherwise it is promised a new one. Once an allocation has started, or if its window is fixed, only its \
name, comment, sharing and --requeue can change.

Examples:
  berth update 7 -t 30m --gpus 2
  berth update 7 --dependency ''
  berth update 8 --share-with ana,ben";

#[derive(Args)]
#[command(after_help = UPDATE_HELP)]
pub struct UpdateArgs {
    /// A job, an array or a reservation
    #[arg(value_parser = target::parse)]
    id: DependencyTarget,
    /// For an array: how many tasks may run at once; 0 removes the limit
    #[arg(long, value_name = "N")]
    throttle: Option<u32>,
    #[command(flatten)]
    key: KeyFlag,
    #[command(flatten)]
    flags: JobFlags,
}

pub async fn update(global: &GlobalFlags, UpdateArgs { id, throttle, key, flags }: UpdateArgs) -> Result<ExitCode> {
    let now = ZonedDateTime::now();
    let job = flags.resolve_changes(&now).map_err(|error| Failure::usage_if(error.is_malformed(), error))?;
    job.warnings.iter().for_each(terminal::warn);
    let unchanged = request::resolve(&JobFlags::default(), &now)?;
    request::warn_ignored_work_flags(&job, &now, "what a job runs, and where it writes, cannot be updated")?;
    let clear = flags.cleared_options(&job);
    if job.spec.options.hold || job.spec.options.array.is_some() {
        return Err(Failure::usage("use `berth hold` to hold a job, and --throttle to change an array"));
    }
    if job.spec == unchanged.spec && job.name.is_none() && clear.is_empty() && throttle.is_none() {
        return Err(Failure::usage("say what to change, such as -t 30m or --gpus 2"));
    }
    let client = &Session::open(global)?.client;
    let key = key.or_fresh();
    let id = target::resolve_id(client, id).await?;
    let changes = Some((&job.spec).into());
    let request = v1::UpdateRequest { key, id, name: or_empty(job.name), changes, clear, throttle };
    let updated = call!(client.allocations.update(request)).map_err(|error| write_failure(error, &request.key))?;
    output::print(global, &StatusLine(updated))
}
