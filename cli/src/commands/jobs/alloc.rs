//! `berth alloc` reserves devices for a window of time.

use std::path::PathBuf;
use std::process::ExitCode;

use berth_cli_common::allocation::{could_never_run, has_ended, status_sentence};
use berth_cli_common::connection::calls;
use berth_cli_common::connection::session::Session;
use berth_cli_common::failure::{Failure, Result};
use berth_cli_common::files::{self, MAX_SCRIPT_MIB};
use berth_cli_common::follow::Tracker;
use berth_cli_common::global_flags::GlobalFlags;
use berth_cli_common::submit::request;
use berth_cli_common::text::or_empty;
use berth_formats::options::JobFlags;
use berth_proto::v1;
use clap::Args;
use jiff::ZonedDateTime;

use crate::flags::KeyFlag;
use crate::jobspec::{self, MatchFlags};
use crate::output;

const ALLOC_HELP: &str = "\
A reservation's start and end never move. Run commands in it with `berth exec`. `berth release` ends it early once it \
has started, and `berth cancel` gives it up at any time.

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
    key: KeyFlag,
    /// A Flux jobspec whose resources and duration to reserve; its tasks are not run
    jobspec: Option<PathBuf>,
    #[command(flatten)]
    flags: JobFlags,
    #[command(flatten)]
    matching: MatchFlags,
}

pub async fn alloc(global: &GlobalFlags, args: AllocArgs) -> Result<ExitCode> {
    let now = ZonedDateTime::now();
    let job = match &args.jobspec {
        Some(path) => {
            let origin = path.to_string_lossy();
            let bytes = files::read(path, MAX_SCRIPT_MIB)?;
            jobspec::resolve_resources(&origin, &bytes, &args.flags, &args.matching, &now)?
        }
        None => {
            args.matching.check_unused()?;
            request::resolve(&args.flags, &now)?
        }
    };
    request::warn_ignored_work_flags(&job, &now, "a reservation has no command of its own")?;

    let client = &Session::open(global)?.client;
    let key = args.key.or_fresh();
    let name = or_empty(job.name);
    let request = Some((&job.spec).into());
    let mut reservation =
        calls::create(client, &v1::CreateRequest { key, name, request, ..Default::default() }).await?;
    if could_never_run(&reservation) {
        return Err(Failure::failed(status_sentence(&reservation)));
    }
    if args.wait {
        reservation = Tracker::start(client, reservation).until_started().await?;
    }
    output::print(global, &reservation)?;
    if args.wait && has_ended(&reservation) {
        return Err(Failure::failed(status_sentence(&reservation)));
    }
    Ok(ExitCode::SUCCESS)
}
