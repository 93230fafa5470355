//! `berth hold` keeps a waiting job from starting.

use std::process::ExitCode;

use berth_cli_common::call;
use berth_cli_common::connection::request_key::write_failure;
use berth_cli_common::connection::session::Session;
use berth_cli_common::connection::target;
use berth_cli_common::failure::Result;
use berth_cli_common::global_flags::GlobalFlags;
use berth_ledger::DependencyTarget;
use berth_proto::v1;
use clap::Args;

use crate::flags::KeyFlag;
use crate::output;
use crate::output::allocation::StatusLine;

#[derive(Args)]
#[command(after_help = "\
The job loses its booked window and its promised start. It waits until `berth release`.

Example:
  berth hold 7")]
pub struct HoldArgs {
    /// A job or an array that is waiting
    #[arg(value_parser = target::parse)]
    id: DependencyTarget,
    #[command(flatten)]
    key: KeyFlag,
}

pub async fn hold(global: &GlobalFlags, args: HoldArgs) -> Result<ExitCode> {
    let client = &Session::open(global)?.client;
    let request = v1::HoldRequest { key: args.key.or_fresh(), id: target::resolve_id(client, args.id).await? };
    let held = call!(client.allocations.hold(request)).map_err(|error| write_failure(error, &request.key))?;
    output::print(global, &StatusLine(held))
}
