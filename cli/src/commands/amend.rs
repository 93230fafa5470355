//! `berth update`, `hold` and `extend`

use std::process::ExitCode;

use berth_formats::options::JobFlags;
use berth_formats::time::{parse_limit, parse_time};
use berth_ledger::{DependencyTarget, TimeLimit};
use berth_proto::{convert, v1};
use clap::Args;
use jiff::ZonedDateTime;

use crate::args::Global;
use crate::failure::{Context, Failure, Result};
use crate::render::allocation::{Sentence, progress};
use crate::render::optional;
use crate::session::{Key, Session, call, write_failure};
use crate::{request, target, terminal};

const UPDATE_HELP: &str = "\
Each flag replaces what was asked before. A booking keeps its promised start if the new request fits by then; if not, it
gets a new one. Once an allocation has started, or if its window is fixed, only its name, comment, sharing and
--requeue can change.

Examples:
  berth update 7 -t 30m --gpus 2
  berth update 7 --dependency ''
  berth update 8 --share-with ana,ben";

#[derive(Args)]
#[command(after_help = UPDATE_HELP)]
pub struct UpdateArgs {
    /// A job, an array or a reservation
    #[arg(value_parser = target::parse)]
    id: DependencyTarget,
    /// For an array: the most tasks at once; 0 lifts the throttle
    #[arg(long, value_name = "N")]
    throttle: Option<u32>,
    #[command(flatten)]
    key: Key,
    #[command(flatten)]
    flags: JobFlags,
}

#[derive(Args)]
#[command(
    after_help = "It gives up its window and its promise. `berth release` lets it go.\n\nExample:\n  berth hold 7"
)]
pub struct HoldArgs {
    /// A job or an array that is waiting
    #[arg(value_parser = target::parse)]
    id: DependencyTarget,
    #[command(flatten)]
    key: Key,
}

const EXTEND_HELP: &str = "\
Flexible bookings that are in the way move, if they can within their promises.

Examples:
  berth extend 7 +2h
  berth extend 7 --until 18:00";

#[derive(Args)]
#[command(after_help = EXTEND_HELP)]
pub struct ExtendArgs {
    /// A job or reservation that is running or booked
    #[arg(value_parser = target::parse)]
    id: DependencyTarget,
    /// How much longer, such as +2h or +30 (minutes)
    #[arg(value_name = "+TIME", required_unless_present = "until", conflicts_with = "until")]
    more: Option<String>,
    /// The new end
    #[arg(long, value_name = "TIME")]
    until: Option<String>,
    #[command(flatten)]
    key: Key,
}

pub async fn update(global: &Global, UpdateArgs { id, throttle, key, flags }: UpdateArgs) -> Result<ExitCode> {
    let now = ZonedDateTime::now();
    let job = flags.resolve_changes(&now).map_err(|error| Failure::refusal(error.is_malformed(), error))?;
    job.warnings.iter().for_each(terminal::warn);
    let unchanged = request::resolve(&JobFlags::default(), &now)?;
    const WHY: &str = "what a job runs, and where it writes, cannot be updated";
    request::ignore_log_flags(&job, WHY);
    request::ignore([("--chdir", job.directory.is_some()), ("--export", job.export != unchanged.export)], WHY);
    let clear = flags.cleared_options(&job);
    if job.spec.options.hold || job.spec.options.array.is_some() {
        return Err(Failure::usage("use `berth hold` to hold a job, and --throttle to change an array"));
    }
    if job.spec == unchanged.spec && job.name.is_none() && clear.is_empty() && throttle.is_none() {
        return Err(Failure::usage("say what to change, such as -t 30m or --gpus 2"));
    }
    let client = &Session::open(global)?.client;
    let (key, id, changes) = (key.or_fresh(), target::id(client, id).await?, Some((&job.spec).into()));
    let request = v1::UpdateRequest { key, id, name: optional(job.name), changes, clear, throttle };
    let updated = call!(client.allocations.update(request)).map_err(|error| write_failure(error, &request.key))?;
    terminal::print(global, &Sentence(updated))
}

pub async fn hold(global: &Global, args: HoldArgs) -> Result<ExitCode> {
    let client = &Session::open(global)?.client;
    let request = v1::HoldRequest { key: args.key.or_fresh(), id: target::id(client, args.id).await? };
    let held = call!(client.allocations.hold(request)).map_err(|error| write_failure(error, &request.key))?;
    terminal::print(global, &Sentence(held))
}

pub async fn extend(global: &Global, args: ExtendArgs) -> Result<ExitCode> {
    let until = args.until.map(|until| parse_time(&until, &ZonedDateTime::now())).transpose().malformed("--until")?;
    let more = match args.more.map(|more| parse_limit(more.trim_start_matches('+'))).transpose().malformed("+TIME")? {
        Some(TimeLimit::Exactly(more)) => more,
        Some(_) => return Err(Failure::usage("+TIME: give a length of time, such as +2h")),
        None => berth_ledger::Span::ZERO,
    };
    let client = &Session::open(global)?.client;
    let present = target::get(client, args.id, false).await?;
    let no_end = || Failure::failed(format_args!("there is no end to extend: {}", progress(&present)));
    let end = convert::time("end", present.end.ok_or_else(no_end)?).context("cannot read its end")?;
    let until = until.unwrap_or(end + more);
    let request =
        v1::ExtendRequest { key: args.key.or_fresh(), id: present.id, until: Some(convert::timestamp(until)) };
    let retry = format!("{} --until {until}", request.key);
    let extended = call!(client.allocations.extend(request)).map_err(|error| write_failure(error, &retry))?;
    terminal::print(global, &Sentence(extended))
}
