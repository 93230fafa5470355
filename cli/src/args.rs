//! Parses the command line, and runs the command that it names.

use std::process::ExitCode;

use berth_cli_common::failure::Result;
use berth_cli_common::global_flags::GlobalFlags;
use clap::{CommandFactory, Parser, Subcommand};

use crate::commands::admin::AdminCommand;
use crate::commands::fleet::FleetCommand;
use crate::commands::jobs::JobCommand;
use crate::commands::manual;
use crate::commands::planning::PlanningCommand;
use crate::daemons::DaemonCommand;
use crate::runtime::on_one_thread;
use crate::{dev, ui};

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
    pub global: GlobalFlags,
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
#[command(defer = true)]
pub enum Command {
    #[command(flatten)]
    Job(JobCommand),
    /// Open the live calendar in a browser
    Ui(ui::UiArgs),
    #[command(flatten)]
    Fleet(FleetCommand),
    #[command(flatten)]
    Planning(PlanningCommand),
    #[command(flatten)]
    Admin(AdminCommand),
    /// Run a whole cluster on this machine
    Dev(dev::DevArgs),
    #[command(flatten)]
    Daemon(DaemonCommand),
    /// Print a shell's completions for these commands
    Completions(manual::CompletionsArgs),
    /// Write a man page for each of these commands
    Man(manual::ManArgs),
}

impl Cli {
    pub fn run(self) -> Result<ExitCode> {
        let global = &self.global;
        match self.command {
            Command::Job(command) => command.run(global),
            Command::Ui(args) => on_one_thread(ui::ui(global, args)),
            Command::Fleet(command) => command.run(global),
            Command::Planning(command) => command.run(global),
            Command::Admin(command) => command.run(global),
            Command::Dev(args) => on_one_thread(dev::dev(global, args)),
            Command::Daemon(command) => command.run(global),
            Command::Completions(args) => manual::completions(args, Self::command()),
            Command::Man(args) => manual::man(args, Self::command()),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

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
            |all: &clap::Command| Vec::from_iter(all.get_subcommands().map(|command| command.get_about().cloned()));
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
                Command::Job(JobCommand::Run(args)) => args.command,
                Command::Job(JobCommand::Exec(args)) => args.command,
                _ => unreachable!(),
            };
            assert_eq!(command, ["ls", "--json", "-n", "0", "--help"]);
            assert!(!cli.global.json);
        }
        assert!(parse("berth run --no-such-flag ls").is_err());
    }
}
