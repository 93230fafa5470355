//! `berth watch` prints each change to an allocation as it happens.

use std::io::stdout;
use std::process::ExitCode;

use berth_cli_common::connection::session::Session;
use berth_cli_common::failure::{Context, Result};
use berth_cli_common::follow::ResumingWatch;
use berth_cli_common::global_flags::GlobalFlags;
use berth_cli_common::terminal;
use berth_cli_common::text::json_line;
use berth_client::CallError;
use berth_proto::v1;
use clap::Args;

use super::filter::{FilterFlags, with_tasks};
use crate::output::Report;
use crate::output::allocation::change_line;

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

pub async fn watch(global: &GlobalFlags, args: WatchArgs) -> Result<ExitCode> {
    let (filter, tasks) = args.filter.resolve()?;
    let client = &Session::open(global)?.client;
    let mut changes = ResumingWatch::new(client, with_tasks(client, filter, tasks).await?, args.after);
    changes.connect().await?;
    let mut must_announce_revision = args.after.is_none();
    loop {
        let v1::WatchEvent { revision, allocation } = changes.next().await.map_err(CallError::Refused)?;
        if std::mem::take(&mut must_announce_revision) {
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
