//! The commands that show and manage nodes, GPUs and the rules for sharing them.

mod calendar;
mod find;
mod gpus;
pub mod graph;
mod maintenance;
mod nodes;
mod policy;
mod resources;
mod usage;

use std::process::ExitCode;

use berth_cli_common::failure::Result;
use berth_cli_common::global_flags::GlobalFlags;
use clap::Subcommand;

use crate::runtime::on_one_thread;

#[derive(Subcommand)]
#[command(defer = true)]
pub enum FleetCommand {
    /// List the nodes
    Nodes(nodes::NodesArgs),
    /// List the GPUs, and who holds each
    Gpus(gpus::GpusArgs),
    /// Draw who holds each GPU, and when
    Calendar(calendar::CalendarArgs),
    /// Add up GPU-hours by user and account
    Usage(usage::UsageArgs),
    /// Count the nodes, cores and GPUs that are free, allocated and down
    Resources(resources::ResourcesArgs),
    /// List the parts of the fleet that match a query
    Find(find::FindArgs),
    /// Show or set the cluster's pools and resource graph
    #[command(subcommand, after_help = "Example:\n  berth graph show")]
    Graph(graph::GraphCommand),
    /// Show or set the cluster's limits, partitions, accounts, caps and shares
    #[command(subcommand, after_help = "Example:\n  berth policy show")]
    Policy(policy::PolicyCommand),
    /// Send no new work to a node or GPU
    Drain(maintenance::DrainArgs),
    /// Put a drained node or GPU back in service
    Resume(maintenance::ResumeArgs),
    /// Declare a node dead, or remove it from the cluster
    #[command(subcommand, after_help = "Example:\n  berth node dead gpu01")]
    Node(maintenance::NodeCommand),
}

impl FleetCommand {
    pub fn run(self, global: &GlobalFlags) -> Result<ExitCode> {
        match self {
            Self::Nodes(args) => on_one_thread(nodes::nodes(global, args)),
            Self::Gpus(args) => on_one_thread(gpus::gpus(global, args)),
            Self::Calendar(args) => on_one_thread(calendar::calendar(global, args)),
            Self::Usage(args) => on_one_thread(usage::usage(global, args)),
            Self::Resources(args) => on_one_thread(resources::resources(global, args)),
            Self::Find(args) => on_one_thread(find::find(global, args)),
            Self::Graph(command) => on_one_thread(graph::graph(global, command)),
            Self::Policy(command) => on_one_thread(policy::policy(global, command)),
            Self::Drain(args) => on_one_thread(maintenance::drain(global, args)),
            Self::Resume(args) => on_one_thread(maintenance::resume(global, args)),
            Self::Node(command) => on_one_thread(maintenance::node(global, command)),
        }
    }
}
