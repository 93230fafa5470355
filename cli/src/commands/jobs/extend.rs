//! `berth extend` moves an allocation's end.

use std::process::ExitCode;

use berth_cli_common::allocation::status_sentence;
use berth_cli_common::call;
use berth_cli_common::connection::request_key::write_failure;
use berth_cli_common::connection::session::Session;
use berth_cli_common::connection::target;
use berth_cli_common::failure::{Context, Failure, Result};
use berth_cli_common::global_flags::GlobalFlags;
use berth_formats::time::{parse_limit, parse_time};
use berth_ledger::{DependencyTarget, TimeLimit};
use berth_proto::{convert, v1};
use clap::Args;
use jiff::ZonedDateTime;

use crate::flags::KeyFlag;
use crate::output;
use crate::output::allocation::StatusLine;

const EXTEND_HELP: &str = "\
Bookings that are in the way are moved, provided that they are flexible and can still start when they were promised.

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
    key: KeyFlag,
}

pub async fn extend(global: &GlobalFlags, args: ExtendArgs) -> Result<ExitCode> {
    let until = args.until.map(|until| parse_time(&until, &ZonedDateTime::now())).transpose().malformed("--until")?;
    let more = match args.more.map(|more| parse_limit(more.trim_start_matches('+'))).transpose().malformed("+TIME")? {
        Some(TimeLimit::Exactly(more)) => Some(more),
        Some(_) => return Err(Failure::usage("+TIME: give a length of time, such as +2h")),
        None => None,
    };
    let client = &Session::open(global)?.client;
    let present = target::get(client, args.id, false).await?;
    if present.end.is_none() {
        return Err(Failure::failed(format_args!("there is no end to extend: {}", status_sentence(&present))));
    }
    let request = v1::ExtendRequest {
        key: args.key.or_fresh(),
        id: present.id,
        until: until.map(convert::timestamp),
        by: more.map(convert::duration),
    };
    // A time such as now+2h would mean another in a retry.
    let retry = until.map_or(request.key.clone(), |until| format!("{} --until {until}", request.key));
    let extended = call!(client.allocations.extend(request)).map_err(|error| write_failure(error, &retry))?;
    output::print(global, &StatusLine(extended))
}
