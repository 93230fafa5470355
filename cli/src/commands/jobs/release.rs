//! `berth release` ends a reservation, or releases a held job.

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

#[derive(Args)]
#[command(after_help = "Example:\n  berth release 7")]
pub struct ReleaseArgs {
    /// A reservation to end, or a held job to release
    #[arg(value_parser = target::parse)]
    id: DependencyTarget,
    #[command(flatten)]
    key: KeyFlag,
}

pub async fn release(global: &GlobalFlags, args: ReleaseArgs) -> Result<ExitCode> {
    let client = &Session::open(global)?.client;
    let request = v1::ReleaseRequest { key: args.key.or_fresh(), id: target::resolve_id(client, args.id).await? };
    let mut released =
        call!(client.allocations.release(request)).map_err(|error| write_failure(error, &request.key))?;
    wait_briefly_for_release(client, std::slice::from_mut(&mut released)).await;
    output::print(global, &StatusLine(released))
}
