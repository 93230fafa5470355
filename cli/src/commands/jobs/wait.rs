//! `berth wait` waits for an allocation to end.

use std::process::ExitCode;

use berth_cli_common::allocation::status_sentence;
use berth_cli_common::connection::session::Session;
use berth_cli_common::connection::target;
use berth_cli_common::failure::{Failure, Result};
use berth_cli_common::follow::Tracker;
use berth_cli_common::global_flags::GlobalFlags;
use berth_ledger::DependencyTarget;
use berth_proto::v1;
use clap::Args;

use crate::output;

#[derive(Args)]
#[command(after_help = "Example:\n  berth wait 7")]
pub struct WaitArgs {
    /// A job or reservation
    #[arg(value_parser = target::parse)]
    id: DependencyTarget,
}

pub async fn wait(global: &GlobalFlags, args: WaitArgs) -> Result<ExitCode> {
    let client = &Session::open(global)?.client;
    let ended = Tracker::start(client, target::wait_for_own_record(client, args.id).await?).until_ended().await?;
    output::print(global, &ended)?;
    succeed_if_completed(&ended)
}

pub fn succeed_if_completed(ended: &v1::Allocation) -> Result<ExitCode> {
    if ended.state() == v1::State::Completed {
        Ok(ExitCode::SUCCESS)
    } else {
        Err(Failure::failed(status_sentence(ended)))
    }
}
