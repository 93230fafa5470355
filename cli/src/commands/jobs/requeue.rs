//! `berth requeue` runs a job again.

use std::process::ExitCode;

use berth_cli_common::call;
use berth_cli_common::connection::request_key::write_failure;
use berth_cli_common::connection::session::Session;
use berth_cli_common::connection::target;
use berth_cli_common::failure::Result;
use berth_cli_common::follow::wait_briefly_for_release;
use berth_cli_common::global_flags::GlobalFlags;
use berth_ledger::DependencyTarget;
use berth_proto::v1;
use clap::Args;

use crate::flags::KeyFlag;
use crate::output;
use crate::output::allocation::StatusLine;

const AFTER_HELP: &str = "\
The job keeps its id, is checked again against the present policy, and goes to the back of the queue. For an array, \
the tasks that failed or never ran are run.

Example:
  berth requeue 7";

#[derive(Args)]
#[command(after_help = AFTER_HELP)]
pub struct RequeueArgs {
    /// A job that is running or has ended, or an array
    #[arg(value_parser = target::parse)]
    id: DependencyTarget,
    /// Hold it, so that it does not start again until `berth release`
    #[arg(long)]
    hold: bool,
    #[command(flatten)]
    key: KeyFlag,
}

pub async fn requeue(global: &GlobalFlags, args: RequeueArgs) -> Result<ExitCode> {
    let client = &Session::open(global)?.client;
    let request = v1::RequeueRequest {
        key: args.key.or_fresh(),
        id: target::resolve_id(client, args.id).await?,
        hold: args.hold,
    };
    let mut job = call!(client.allocations.requeue(request)).map_err(|error| write_failure(error, &request.key))?;
    wait_briefly_for_release(client, std::slice::from_mut(&mut job)).await;
    output::print(global, &StatusLine(job))
}
