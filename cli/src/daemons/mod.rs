//! `berth controller`, `berth agent` and `berth login-node`: their settings, logs and signals.
//!
//! What the daemons do once they have started is in their own crates.

pub mod agent;
mod command_line;
pub mod controller;
pub mod enrolment;
mod logging;
pub mod login;
mod notify;
mod settings;
mod systemd;

use std::process::ExitCode;

use berth_cli_common::failure::Result;
use berth_cli_common::global_flags::GlobalFlags;
use clap::Subcommand;

use crate::runtime::{on_many_threads, on_one_thread};

#[derive(Subcommand)]
#[command(defer = true)]
pub enum DaemonCommand {
    /// Run a controller
    Controller(controller::ControllerSettings),
    /// Run a node's agent
    Agent(Box<agent::AgentSettings>),
    /// Give each user of a login node a certificate, so that they need no set-up
    LoginNode(login::LoginSettings),
}

impl DaemonCommand {
    pub fn run(self, global: &GlobalFlags) -> Result<ExitCode> {
        match self {
            Self::Controller(flags) => on_many_threads(controller::run(global, flags)),
            Self::Agent(flags) => on_one_thread(agent::run(global, *flags)),
            Self::LoginNode(flags) => on_one_thread(login::run(global, flags)),
        }
    }
}
