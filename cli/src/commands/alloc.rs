//! `berth alloc` and `berth release`

use std::path::PathBuf;
use std::process::ExitCode;

use berth_formats::options::JobFlags;
use berth_ledger::DependencyTarget;
use berth_proto::v1;
use clap::Args;
use jiff::ZonedDateTime;

use crate::args::Global;
use crate::failure::{Failure, Result};
use crate::files::{self, SCRIPT_MIB};
use crate::follow::{Tracker, has_ended, settle};
use crate::jobspec::{self, MatchFlags};
use crate::render::allocation::{Sentence, could_never_run, progress};
use crate::render::optional;
use crate::session::{self, Key, Session, call, write_failure};
use crate::{request, target, terminal};

const ALLOC_HELP: &str = "\
A reservation's time never moves. Use it with `berth exec`, give the rest back with `berth release`, or all of it with `berth cancel`.

Examples:
  berth alloc --gpus 2 -t 2h --wait
  berth alloc --gpus h100:4 --at 'tomorrow 09:00' --until 'tomorrow 17:00'";

#[derive(Args)]
#[command(after_help = ALLOC_HELP)]
pub struct AllocArgs {
    /// Return only once the reservation has started; it is kept if you stop waiting
    #[arg(long)]
    wait: bool,
    #[command(flatten)]
    key: Key,
    /// A Flux jobspec whose resources and duration to reserve; its tasks are not run
    jobspec: Option<PathBuf>,
    #[command(flatten)]
    flags: JobFlags,
    #[command(flatten)]
    matching: MatchFlags,
}

#[derive(Args)]
#[command(after_help = "Example:\n  berth release 7")]
pub struct ReleaseArgs {
    /// A reservation, or a held job to let go
    #[arg(value_parser = target::parse)]
    id: DependencyTarget,
    #[command(flatten)]
    key: Key,
}

pub async fn alloc(global: &Global, args: AllocArgs) -> Result<ExitCode> {
    const WHY: &str = "a reservation has no command of its own";
    let now = ZonedDateTime::now();
    let job = match &args.jobspec {
        Some(path) => {
            let (origin, bytes) = (path.to_string_lossy(), files::read(path, SCRIPT_MIB)?);
            jobspec::resolve_resources((&origin, &bytes), &args.flags, &args.matching, &now)?
        }
        None => args.matching.check_unused().and_then(|()| request::resolve(&args.flags, &now))?,
    };
    let defaults = request::resolve(&JobFlags::default(), &now)?;
    request::ignore_log_flags(&job, WHY);
    request::ignore([("--chdir", job.directory.is_some()), ("--export", job.export != defaults.export)], WHY);

    let client = &Session::open(global)?.client;
    let (key, name, request) = (args.key.or_fresh(), optional(job.name), Some((&job.spec).into()));
    let mut reservation =
        session::create(client, &v1::CreateRequest { key, name, request, ..Default::default() }).await?;
    if could_never_run(&reservation) {
        return Err(Failure::failed(progress(&reservation)));
    }
    if args.wait {
        reservation = Tracker::start(client, reservation).until_started().await?;
    }
    terminal::print(global, &reservation)?;
    if args.wait && has_ended(&reservation) {
        return Err(Failure::failed(progress(&reservation)));
    }
    Ok(ExitCode::SUCCESS)
}

pub async fn release(global: &Global, args: ReleaseArgs) -> Result<ExitCode> {
    let client = &Session::open(global)?.client;
    let request = v1::ReleaseRequest { key: args.key.or_fresh(), id: target::id(client, args.id).await? };
    let mut released =
        call!(client.allocations.release(request)).map_err(|error| write_failure(error, &request.key))?;
    settle(client, std::slice::from_mut(&mut released)).await;
    terminal::print(global, &Sentence(released))
}
