//! What the commands take from their surroundings: variables, the cluster's name, and the connection to it.

use berth_cli_common::connection::session::Session;
use berth_cli_common::failure::Result;
use berth_cli_common::global_flags::GlobalFlags;
use clap::Parser;

/// The release whose output these commands follow. Some clients choose their flags by it.
pub const SLURM_VERSION: &str = "22.05.8";

pub fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok()
}

pub fn cluster_name() -> String {
    variable("SLURM_CLUSTER_NAME").filter(|name| !name.is_empty()).unwrap_or_else(|| "berth".into())
}

/// The timeout is longer than that of Berth's own commands, because tools that call Slurm's commands seldom retry.
pub fn global_flags() -> GlobalFlags {
    #[derive(Parser)]
    struct Bare {
        #[command(flatten)]
        global: GlobalFlags,
    }
    Bare::parse_from(["berth", "--timeout=60"]).global
}

pub fn connect() -> Result<Session> {
    Session::open(&global_flags())
}

pub fn version() -> String {
    format!("slurm {SLURM_VERSION} (berth {})\n", env!("CARGO_PKG_VERSION"))
}
