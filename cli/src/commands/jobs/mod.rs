//! The commands that submit, change and watch jobs and reservations.

mod alloc;
mod attach;
mod cancel;
mod exec;
mod extend;
mod filter;
mod hold;
mod list;
mod logs;
mod release;
mod requeue;
mod run;
mod show;
mod submit;
mod update;
mod wait;
mod watch;
pub mod why;

use std::process::ExitCode;

use berth_cli_common::failure::{Failure, Result};
use berth_cli_common::global_flags::GlobalFlags;
use clap::Subcommand;

use crate::runtime::on_one_thread;

#[derive(Subcommand)]
#[command(defer = true)]
pub enum JobCommand {
    /// Book devices, wait for them, run a command there and return its status
    Run(run::RunArgs),
    /// Submit a batch script or a Flux jobspec
    Submit(submit::SubmitArgs),
    /// Reserve devices for a window of time, with no command
    Alloc(alloc::AllocArgs),
    /// Run a command inside a running allocation, on its devices
    Exec(exec::ExecArgs),
    /// Cancel allocations, by id or by filter
    Cancel(cancel::CancelArgs),
    /// Change what a waiting job asks for, or who shares a reservation
    Update(update::UpdateArgs),
    /// Give a running or booked allocation more time
    Extend(extend::ExtendArgs),
    /// Keep a waiting job from starting
    Hold(hold::HoldArgs),
    /// End a reservation and free the rest of its window, or let a held job start
    Release(release::ReleaseArgs),
    /// Run a job again, stopping it first if it is running
    Requeue(requeue::RequeueArgs),
    /// List allocations
    List(list::ListArgs),
    /// Show one allocation in full
    Show(show::ShowArgs),
    /// Explain what an allocation is waiting for, and when it will start
    Why(why::WhyArgs),
    /// Print each change to an allocation as it happens
    Watch(watch::WatchArgs),
    /// Wait for an allocation to end; succeed only if it completed
    Wait(wait::WaitArgs),
    /// Print a job's output
    Logs(logs::LogsArgs),
    /// Reconnect to a running command's input and output
    Attach(attach::AttachArgs),
}

impl JobCommand {
    pub fn run(self, global: &GlobalFlags) -> Result<ExitCode> {
        match self {
            Self::Run(args) => on_one_thread(run::run(global, args)).map_err(Failure::into_own_failure),
            Self::Submit(args) => on_one_thread(submit::submit(global, args)),
            Self::Alloc(args) => on_one_thread(alloc::alloc(global, args)),
            Self::Exec(args) => on_one_thread(exec::exec(global, args)).map_err(Failure::into_own_failure),
            Self::Cancel(args) => on_one_thread(cancel::cancel(global, args)),
            Self::Update(args) => on_one_thread(update::update(global, args)),
            Self::Extend(args) => on_one_thread(extend::extend(global, args)),
            Self::Hold(args) => on_one_thread(hold::hold(global, args)),
            Self::Release(args) => on_one_thread(release::release(global, args)),
            Self::Requeue(args) => on_one_thread(requeue::requeue(global, args)),
            Self::List(args) => on_one_thread(list::list(global, args)),
            Self::Show(args) => on_one_thread(show::show(global, args)),
            Self::Why(args) => on_one_thread(why::why(global, args)),
            Self::Watch(args) => on_one_thread(watch::watch(global, args)),
            Self::Wait(args) => on_one_thread(wait::wait(global, args)),
            Self::Logs(args) => on_one_thread(logs::logs(global, args)),
            Self::Attach(args) => on_one_thread(attach::attach(global, args)).map_err(Failure::into_own_failure),
        }
    }
}
