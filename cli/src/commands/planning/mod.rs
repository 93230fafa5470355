//! The commands that try out a request or a policy, and book nothing.

mod plan;
mod replay;

use std::process::ExitCode;

use berth_cli_common::failure::Result;
use berth_cli_common::global_flags::GlobalFlags;
use clap::Subcommand;

use crate::runtime::on_one_thread;

#[derive(Subcommand)]
#[command(defer = true)]
pub enum PlanningCommand {
    /// Show the earliest window for a request, booking nothing
    When(plan::WhenArgs),
    /// Show where and when a request would run on the nodes of a fleet file, with no cluster
    Plan(plan::PlanArgs),
    /// Run a job trace through the planner, with no cluster, to try a policy or a purchase
    Replay(replay::ReplayArgs),
}

impl PlanningCommand {
    pub fn run(self, global: &GlobalFlags) -> Result<ExitCode> {
        match self {
            Self::When(args) => on_one_thread(plan::when(global, args)),
            Self::Plan(args) => plan::plan(global, args),
            Self::Replay(args) => replay::replay(global, args),
        }
    }
}
