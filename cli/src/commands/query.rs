//! `berth list`, `show`, `watch` and `wait`

use std::io::stdout;
use std::process::ExitCode;

use berth_client::{CallError, Client};
use berth_ledger::DependencyTarget;
use berth_proto::v1;
use clap::Args;

use super::filter::FilterFlags;
use crate::args::{Freshness, Global};
use crate::failure::{Context, Failure, Result};
use crate::follow::{Changes, Tracker};
use crate::render::allocation::{change_line, progress};
use crate::render::flux::Format;
use crate::render::{Report, json_line};
use crate::session::{self, Session};
use crate::{target, terminal};

#[derive(Args)]
#[command(after_help = "Examples:\n  berth list\n  berth list --all --gpu gpu01:0 --from '2027-01-04 09:00'")]
pub struct ListArgs {
    /// Also those that have ended
    #[arg(short, long)]
    all: bool,
    #[command(flatten)]
    freshness: Freshness,
    #[command(flatten)]
    filter: FilterFlags,
}

#[derive(Args)]
#[command(after_help = "Example:\n  berth show 7")]
pub struct ShowArgs {
    /// A job or reservation
    #[arg(value_parser = target::parse)]
    id: DependencyTarget,
    /// Print what it holds as a document of Flux's
    #[arg(long, ignore_case = true)]
    format: Option<Format>,
    #[command(flatten)]
    freshness: Freshness,
}

const WATCH_HELP: &str = "\
Each line starts with its revision; with --json it is the allocation and its \"revision\".

Examples:
  berth watch --user ana
  berth watch --after 120 --json";

#[derive(Args)]
#[command(after_help = WATCH_HELP)]
pub struct WatchArgs {
    /// Resume after this revision [default: from now]
    #[arg(long, value_name = "REVISION")]
    after: Option<u64>,
    #[command(flatten)]
    filter: FilterFlags,
}

#[derive(Args)]
#[command(after_help = "Example:\n  berth wait 7")]
pub struct WaitArgs {
    /// A job or reservation
    #[arg(value_parser = target::parse)]
    id: DependencyTarget,
}

pub async fn list(global: &Global, args: ListArgs) -> Result<ExitCode> {
    let (filter, tasks) = args.filter.resolve()?;
    let client = &Session::open(global)?.client;
    let (filter, stale) = (Some(with_tasks(client, filter, tasks).await?), args.freshness.stale);
    let request = v1::ListRequest { filter, include_ended: args.all, stale, ..Default::default() };
    terminal::print(global, &session::list(client, request).await?.allocations)
}

async fn with_tasks(client: &Client, mut filter: v1::Filter, tasks: Vec<DependencyTarget>) -> Result<v1::Filter> {
    for task in tasks {
        filter.ids.push(target::get(client, task, false).await?.id);
    }
    Ok(filter)
}

pub async fn show(global: &Global, args: ShowArgs) -> Result<ExitCode> {
    let (client, stale) = (&Session::open(global)?.client, args.freshness.stale);
    let allocation = target::get(client, args.id, stale).await?;
    let Some(format) = args.format else { return terminal::print(global, &allocation) };
    let snapshot = crate::snapshot::of_cluster(client, Vec::new(), stale).await?;
    terminal::print_json(&format.of_allocation(&allocation, snapshot.ledger.fleet())?)
}

pub async fn watch(global: &Global, args: WatchArgs) -> Result<ExitCode> {
    let (filter, tasks) = args.filter.resolve()?;
    let client = &Session::open(global)?.client;
    let mut changes = Changes::new(client, with_tasks(client, filter, tasks).await?, args.after);
    changes.connect().await?;
    let mut must_say_from_when = args.after.is_none();
    loop {
        let v1::WatchEvent { revision, allocation } = changes.next().await.map_err(CallError::Refused)?;
        if std::mem::take(&mut must_say_from_when) {
            terminal::note(format_args!("watching for changes after revision {revision}"));
        }
        let Some(allocation) = allocation else { continue };
        let line = if global.json {
            let mut json = allocation.json();
            json["revision"] = revision.into();
            json_line(&json)
        } else {
            change_line(revision, &allocation)
        };
        let written = tokio::task::spawn_blocking(move || terminal::write(stdout(), line.as_bytes()));
        written.await.context("cannot write the output")??;
    }
}

pub async fn wait(global: &Global, args: WaitArgs) -> Result<ExitCode> {
    let client = &Session::open(global)?.client;
    let ended = Tracker::start(client, target::once_apart(client, args.id).await?).until_ended().await?;
    terminal::print(global, &ended)?;
    succeed_if_completed(&ended)
}

pub fn succeed_if_completed(ended: &v1::Allocation) -> Result<ExitCode> {
    if ended.state() == v1::State::Completed { Ok(ExitCode::SUCCESS) } else { Err(Failure::failed(progress(ended))) }
}
