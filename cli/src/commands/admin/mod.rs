//! The commands that set up, secure and check a cluster.

mod actions;
mod adopt;
mod audit;
mod backup;
mod cert;
pub mod cluster;
mod discover;
mod doctor;
mod import;
mod shims;
mod token;

use std::process::ExitCode;

use berth_cli_common::failure::Result;
use berth_cli_common::global_flags::GlobalFlags;
use clap::Subcommand;

use crate::runtime::on_one_thread;

#[derive(Subcommand)]
#[command(defer = true)]
pub enum AdminCommand {
    /// Form, inspect, change and back up the group of controllers
    #[command(subcommand, after_help = "Example:\n  berth cluster status")]
    Cluster(cluster::ClusterCommand),
    /// Make, renew and revoke certificates, and rotate the CA
    #[command(subcommand, after_help = "Example:\n  berth cert init && berth cert issue --role user --name ana")]
    Cert(cert::CertCommand),
    /// Make a short-lived token with which a node joins
    Token(token::TokenArgs),
    /// List what operators have done, and why
    Actions(actions::ActionsArgs),
    /// Check the ledger and its history against the guarantees
    Audit(audit::AuditArgs),
    /// Check this host and its cluster for common mistakes
    Doctor(doctor::DoctorArgs),
    /// Show this machine's hardware, as its agent would report it
    Discover(discover::DiscoverArgs),
    /// Turn a slurm.conf into a fleet file and a policy
    Import(import::ImportArgs),
    /// Link Slurm's commands, such as sbatch and squeue, into a folder
    Shims(shims::ShimsArgs),
    /// Confine a login to its user's allocation on this node
    Adopt(adopt::AdoptArgs),
}

impl AdminCommand {
    pub fn run(self, global: &GlobalFlags) -> Result<ExitCode> {
        match self {
            Self::Cluster(command) => on_one_thread(cluster::cluster(global, command)),
            Self::Cert(command) => on_one_thread(cert::cert(global, command)),
            Self::Token(args) => on_one_thread(token::token(global, args)),
            Self::Actions(args) => on_one_thread(actions::actions(global, args)),
            Self::Audit(args) => on_one_thread(audit::audit(global, args)),
            Self::Doctor(args) => on_one_thread(doctor::doctor(global, args)),
            Self::Discover(args) => discover::discover(global, args),
            Self::Import(args) => import::import(global, args),
            Self::Shims(args) => shims::shims(global, args),
            Self::Adopt(args) => adopt::adopt(global, args),
        }
    }
}
