//! The command line.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Parser, Subcommand};
use jiff::SignedDuration;

use crate::commands::{
    actions, adopt, alloc, amend, attach, audit, calendar, cancel, cluster, discover, exec, fleet, graph, logs,
    maintenance, manual, plan, policy, query, replay, requeue, run, submit, survey, token, usage, why,
};
use crate::{cert, daemons, dev, doctor};

const AFTER_HELP: &str = "\
Examples:
  berth dev --demo             Start a cluster with simulated GPUs on this machine
  berth run -g 1 hostname      Then, in another terminal, run a command on one of them

Exit status:
  0  done
  1  failed, or refused by this fleet or policy
  2  bad usage, or malformed on any fleet
  3  no controller answered in time, so the outcome is unknown
  `run` and `exec` exit with their command's status, or 125 for a failure of Berth's own.";

/// Books GPUs and cores for windows of time, and runs work in them
#[derive(Parser)]
#[command(name = "berth", version, args_override_self = true, max_term_width = 120, after_help = AFTER_HELP)]
pub struct Cli {
    #[command(flatten)]
    pub global: Global,
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Args)]
#[command(next_help_heading = "Options of every command")]
pub struct Global {
    /// A client file, or a daemon's settings [client default: $BERTH_CONFIG, ~/.config/berth/client.toml,
    /// /etc/berth/client.toml, the login node's socket, then the running `berth dev`]
    #[arg(long, global = true, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// Use the cluster that you have running with `berth dev`
    #[arg(long, global = true)]
    pub dev: bool,
    /// Print JSON, and nothing else, on standard output
    #[arg(long, global = true)]
    pub json: bool,
    /// How long to try for a controller's answer, such as 30 or 2m; it does not limit the wait for a job
    #[arg(long, global = true, value_name = "SECONDS", default_value = "10", value_parser = timeout)]
    pub timeout: Duration,
    /// An operator's reason, which `berth actions` keeps
    #[arg(long, global = true, value_name = "TEXT", value_parser = why)]
    pub why: Option<String>,
}

#[derive(Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// Book devices, wait for them, run a command there and return its status
    Run(run::RunArgs),
    /// Submit a batch script or a Flux jobspec
    Submit(submit::SubmitArgs),
    /// Reserve devices for a window of time, with no command
    Alloc(alloc::AllocArgs),
    /// Run a command on a running allocation's own devices
    Exec(exec::ExecArgs),
    /// Cancel allocations, by id or by filter
    Cancel(cancel::CancelArgs),
    /// Change what a waiting job asks for, or who shares a reservation
    Update(amend::UpdateArgs),
    /// Give a running or booked allocation more time
    Extend(amend::ExtendArgs),
    /// Keep a waiting job from starting
    Hold(amend::HoldArgs),
    /// End a reservation and free the rest of its window, or let a held job go
    Release(alloc::ReleaseArgs),
    /// Run a job again, stopping it first if it is running
    Requeue(requeue::RequeueArgs),
    /// List allocations
    List(query::ListArgs),
    /// Show one allocation in full
    Show(query::ShowArgs),
    /// Say what an allocation waits for, and until when
    Why(why::WhyArgs),
    /// Print each change to an allocation as it happens
    Watch(query::WatchArgs),
    /// Wait for an allocation to end; succeed only if it completed
    Wait(query::WaitArgs),
    /// Print a job's output
    Logs(logs::LogsArgs),
    /// Go back to a running command's input and output
    Attach(attach::AttachArgs),
    /// Open the live calendar in a browser
    Ui(crate::ui::UiArgs),
    /// List the nodes
    Nodes(fleet::NodesArgs),
    /// List the GPUs, and who holds each
    Gpus(fleet::GpusArgs),
    /// Draw who holds each GPU, and when
    Calendar(calendar::CalendarArgs),
    /// Add up GPU-hours by user and account
    Usage(usage::UsageArgs),
    /// Count the nodes, cores and GPUs that are free, allocated and down
    Resources(survey::ResourcesArgs),
    /// List the parts of the fleet that meet a query
    Find(survey::FindArgs),
    /// Show or set the cluster's pools and resource graph
    #[command(subcommand, after_help = "Example:\n  berth graph show")]
    Graph(graph::GraphCommand),
    /// Show or set the cluster's limits, partitions, accounts, caps and shares
    #[command(subcommand, after_help = "Example:\n  berth policy show")]
    Policy(policy::PolicyCommand),
    /// Send no new work to a node or GPU
    Drain(maintenance::DrainArgs),
    /// Undo a drain
    Resume(maintenance::ResumeArgs),
    /// Give up on a node, or forget it
    #[command(subcommand, after_help = "Example:\n  berth node dead gpu01")]
    Node(maintenance::NodeCommand),
    /// Show the earliest window for a request, booking nothing
    When(plan::WhenArgs),
    /// Show where and when a request would land on a fleet file, with no cluster
    Plan(plan::PlanArgs),
    /// Run a job trace through the planner, with no cluster, to try a policy or a purchase
    Replay(replay::ReplayArgs),
    /// Check the ledger and its history against the guarantees
    Audit(audit::AuditArgs),
    /// Show this machine's hardware, as its agent would report it
    Discover(discover::DiscoverArgs),
    /// Turn a slurm.conf into a fleet file and a policy
    Import(crate::commands::import::ImportArgs),
    /// Link Slurm's commands, such as sbatch and squeue, into a folder
    Shims(crate::slurm::shims::ShimsArgs),
    /// Run a whole cluster on this machine
    Dev(dev::DevArgs),
    /// Run a controller
    Controller(daemons::controller::ControllerSettings),
    /// Run a node's agent
    Agent(Box<daemons::agent::AgentSettings>),
    /// Give each user of a login node a certificate, so that they need no set-up
    LoginNode(daemons::login::LoginSettings),
    /// Confine a login to its user's allocation on this node
    Adopt(adopt::AdoptArgs),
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
    /// Check this host and its cluster for the usual mistakes
    Doctor(doctor::DoctorArgs),
    /// Print a shell's completions for these commands
    Completions(manual::CompletionsArgs),
    /// Write a man page for each of these commands
    Man(manual::ManArgs),
}

// Lets a read go without a quorum. A doc comment would replace the description of each command that takes it.
#[derive(Args, Clone, Copy)]
pub struct Freshness {
    /// Take one controller's own copy, which may be behind, even without a quorum
    #[arg(long, help_heading = None)]
    pub stale: bool,
}

fn why(text: &str) -> Result<String, String> {
    let most = berth_client::trust::MAX_REASON_BYTES;
    if text.len() > most { Err(format!("the limit is {most} bytes")) } else { Ok(text.to_owned()) }
}

/// A length of time, written as a job's limit is.
pub fn span(text: &str) -> Result<berth_ledger::Span, String> {
    match berth_formats::time::parse_limit(text).map_err(|error| error.to_string())? {
        berth_ledger::TimeLimit::Exactly(span) => Ok(span),
        _ => Err("give a length of time, such as 30m or 90d".into()),
    }
}

fn timeout(text: &str) -> Result<Duration, &'static str> {
    let duration = match text.parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => text.parse::<SignedDuration>().ok().and_then(|duration| duration.try_into().ok()),
    };
    duration
        .filter(|duration| (Duration::from_millis(1)..=Duration::from_secs(86_400)).contains(duration))
        .ok_or("give a time from 1 ms to a day, such as 30, 500ms or 2m")
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    fn parse(line: &str) -> Result<Cli, clap::Error> {
        Cli::try_parse_from(shlex::split(line).unwrap())
    }

    fn check_examples(command: &clap::Command, path: &str) {
        let help = command.get_after_help().map(|help| format!("{help}\n")).unwrap_or_default();
        assert!(help.contains(&format!("  {path} ")) || help.contains(&format!("  {path}\n")), "{path}: no example");
        for subcommand in command.get_subcommands() {
            check_examples(subcommand, &format!("{path} {}", subcommand.get_name()));
        }
        if !command.has_subcommands() {
            for example in help.lines().filter(|line| line.starts_with("  berth ")) {
                assert!(parse(example).is_ok(), "{example}: {}", parse(example).err().unwrap());
            }
        }
    }

    #[test]
    fn no_two_flags_clash() {
        Cli::command().debug_assert();
    }

    #[test]
    fn every_command_has_examples_that_parse() {
        let mut whole = Cli::command().disable_help_subcommand(true);
        whole.build();
        check_examples(&whole, "berth");
    }

    #[test]
    fn no_shared_flags_replace_a_commands_description() {
        let descriptions =
            |all: &clap::Command| Vec::from_iter(all.get_subcommands().map(|it| it.get_about().cloned()));
        let mut whole = Cli::command().disable_help_subcommand(true);
        let before = descriptions(&whole);
        whole.build();
        assert_eq!(descriptions(&whole), before);
    }

    #[test]
    fn global_flags_go_before_or_after_the_subcommand() {
        for line in ["berth --json --timeout 2m list", "berth list --json --timeout 120"] {
            let global = parse(line).unwrap().global;
            assert_eq!((global.json, global.timeout), (true, Duration::from_secs(120)), "{line}");
        }
    }

    #[test]
    fn flag_parsing_stops_at_the_command() {
        for line in ["berth run -n2 ls --json -n 0 --help", "berth exec 7 -n2 ls --json -n 0 --help"] {
            let cli = parse(line).unwrap();
            let command = match cli.command {
                Command::Run(args) => args.command,
                Command::Exec(args) => args.command,
                _ => unreachable!(),
            };
            assert_eq!(command, ["ls", "--json", "-n", "0", "--help"]);
            assert!(!cli.global.json);
        }
        assert!(parse("berth run --no-such-flag ls").is_err());
    }

    #[test]
    fn a_timeout_is_positive_and_bounded() {
        assert_eq!(timeout("0.5"), Ok(Duration::from_millis(500)));
        for text in ["0", "-1", "nan", "inf", "1e30", "25h", "soon", ""] {
            assert!(timeout(text).is_err(), "{text}");
        }
    }
}
