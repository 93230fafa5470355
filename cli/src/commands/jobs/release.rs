//! `berth release` ends a reservation, or releases a held job.

use std::process::ExitCode;

use berth_cli_common::call;
use berth_cli_common::connection::request_key::write_failure;
use berth_cli_common::connection::session::Session;
use berth_cli_common::connection::target;
use berth_cli_common::failure::Result;
use berth_cli_common::follow::settle;
use berth_cli_common::global_flags::Global;
use berth_ledger::DependencyTarget;
use berth_proto::v1;
use clap::Args;

use crate::flags::Key;
use crate::output;
use crate::output::allocation::Sentence;

#[derive(Args)]
#[command(after_help = "Example:\n  berth release 7")]
pub struct ReleaseArgs {
    /// A reservation, or a held job to let go
    #[arg(value_parser = target::parse)]
    id: DependencyTarget,
    #[command(flatten)]
    key: Key,
}

pub async fn release(global: &Global, args: ReleaseArgs) -> Result<ExitCode> {
    let client = &Session::open(global)?.client;
    let request = v1::ReleaseRequest { key: args.key.or_fresh(), id: target::id(client, args.id).await? };
    let mut released =
        call!(client.allocations.release(request)).map_err(|error| write_failure(error, &request.key))?;
    settle(client, std::slice::from_mut(&mut released)).await;
    output::print(global, &Sentence(released))
}
