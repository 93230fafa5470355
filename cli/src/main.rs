//! The `berth` binary: the daemons, and the commands of users and operators.

mod allocator;
mod args;
mod assignments;
mod cert;
mod client_file;
mod commands;
mod daemons;
mod dev;
mod doctor;
mod failure;
mod files;
mod follow;
mod held;
mod interrupts;
mod job_paths;
mod jobspec;
mod known_members;
mod render;
mod request;
mod session;
mod slurm;
mod snapshot;
mod target;
mod terminal;
mod ui;

use std::process::ExitCode;

use clap::Parser;
use tokio::runtime::Builder;

use crate::args::{Cli, Command, Global};
use crate::commands::{
    actions, adopt, alloc, amend, attach, audit, calendar, cancel, cluster, discover, exec, fleet, graph, logs,
    maintenance, manual, plan, policy, query, replay, requeue, run, submit, survey, token, usage, why,
};
use crate::failure::{Context, Failure, Result};

fn main() -> ExitCode {
    allocator::return_memory_promptly();
    berth_client::trust::install_crypto_provider();
    if let Some(command) = slurm::invoked() {
        return on_one_thread(slurm::run(command)).unwrap_or_else(Failure::report);
    }
    // Each job starts a supervisor, which should not pay for building every command's flags.
    if std::env::args_os().nth(1).is_some_and(|word| word == daemons::agent::SUPERVISE) {
        return berth_agent::supervise(std::env::args_os().skip(2).collect());
    }
    let Cli { global, command } = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(error) => return terminal::reject_arguments(&error),
    };
    dispatch(&global, command).unwrap_or_else(Failure::report)
}

fn dispatch(global: &Global, command: Command) -> Result<ExitCode> {
    match command {
        Command::Run(args) => on_one_thread(run::run(global, args)).map_err(Failure::beside_a_command),
        Command::Exec(args) => on_one_thread(exec::exec(global, args)).map_err(Failure::beside_a_command),
        Command::Submit(args) => on_one_thread(submit::submit(global, args)),
        Command::Alloc(args) => on_one_thread(alloc::alloc(global, args)),
        Command::Cancel(args) => on_one_thread(cancel::cancel(global, args)),
        Command::Update(args) => on_one_thread(amend::update(global, args)),
        Command::Extend(args) => on_one_thread(amend::extend(global, args)),
        Command::Hold(args) => on_one_thread(amend::hold(global, args)),
        Command::Why(args) => on_one_thread(why::why(global, args)),
        Command::Release(args) => on_one_thread(alloc::release(global, args)),
        Command::Requeue(args) => on_one_thread(requeue::requeue(global, args)),
        Command::List(args) => on_one_thread(query::list(global, args)),
        Command::Show(args) => on_one_thread(query::show(global, args)),
        Command::Watch(args) => on_one_thread(query::watch(global, args)),
        Command::Wait(args) => on_one_thread(query::wait(global, args)),
        Command::Logs(args) => on_one_thread(logs::logs(global, args)),
        Command::Attach(args) => on_one_thread(attach::attach(global, args)).map_err(Failure::beside_a_command),
        Command::Ui(args) => on_one_thread(ui::ui(global, args)),
        Command::Nodes(args) => on_one_thread(fleet::nodes(global, args)),
        Command::Gpus(args) => on_one_thread(fleet::gpus(global, args)),
        Command::Calendar(args) => on_one_thread(calendar::calendar(global, args)),
        Command::Usage(args) => on_one_thread(usage::usage(global, args)),
        Command::Resources(args) => on_one_thread(survey::resources(global, args)),
        Command::Find(args) => on_one_thread(survey::find(global, args)),
        Command::Graph(command) => on_one_thread(graph::graph(global, command)),
        Command::Policy(command) => on_one_thread(policy::policy(global, command)),
        Command::Drain(args) => on_one_thread(maintenance::drain(global, args)),
        Command::Resume(args) => on_one_thread(maintenance::resume(global, args)),
        Command::Node(command) => on_one_thread(maintenance::node(global, command)),
        Command::When(args) => on_one_thread(plan::when(global, args)),
        Command::Plan(args) => plan::plan(global, args),
        Command::Replay(args) => replay::replay(global, args),
        Command::Audit(args) => on_one_thread(audit::audit(global, args)),
        Command::Discover(args) => discover::discover(global, args),
        Command::Import(args) => commands::import::import(global, args),
        Command::Shims(args) => slurm::shims::shims(global, args),
        Command::Dev(args) => on_one_thread(dev::dev(global, args)),
        Command::Controller(flags) => block_on(Builder::new_multi_thread(), daemons::controller::run(global, flags)),
        Command::Agent(flags) => on_one_thread(daemons::agent::run(global, *flags)),
        Command::Adopt(args) => adopt::adopt(global, args),
        Command::Cluster(command) => on_one_thread(cluster::cluster(global, command)),
        Command::Cert(command) => on_one_thread(cert::cert(global, command)),
        Command::Token(args) => on_one_thread(token::token(global, args)),
        Command::Actions(args) => on_one_thread(actions::actions(global, args)),
        Command::Doctor(args) => on_one_thread(doctor::doctor(global, args)),
        Command::LoginNode(flags) => on_one_thread(daemons::login::run(global, flags)),
        Command::Completions(args) => manual::completions(args),
        Command::Man(args) => manual::man(args),
    }
}

fn on_one_thread(command: impl Future<Output = Result<ExitCode>>) -> Result<ExitCode> {
    block_on(Builder::new_current_thread(), command)
}

fn block_on(mut builder: Builder, command: impl Future<Output = Result<ExitCode>>) -> Result<ExitCode> {
    let runtime = builder.enable_all().build().context("cannot start")?;
    let result = runtime.block_on(command);
    // A write to a pipe that nobody reads, or a slow name lookup, must not delay the exit.
    runtime.shutdown_background();
    result
}
