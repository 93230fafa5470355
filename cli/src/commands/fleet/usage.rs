//! `berth usage` adds up GPU-hours and core-hours.

use std::process::ExitCode;

use berth_cli_common::call;
use berth_cli_common::connection::session::Session;
use berth_cli_common::failure::{Context, Failure, Result};
use berth_cli_common::global_flags::GlobalFlags;
use berth_cli_common::terminal;
use berth_cli_common::text::or_empty;
use berth_client::{CallError, Client};
use berth_formats::time::{parse_limit, parse_time};
use berth_ledger::{Label, TimeLimit, UserName};
use berth_proto::refusal::Reason;
use berth_proto::v1::usage_request::GroupBy;
use berth_proto::{convert, v1};
use clap::{Args, ValueEnum};
use jiff::ZonedDateTime;

use crate::flags::StaleFlag;
use crate::output::usage::Usage;
use crate::output::{self, count};

const AFTER_HELP: &str = "\
It counts the time for which devices were held, whether or not they were used. A reservation is charged to its owner, \
and the jobs inside it add nothing. The policy sets how much history is kept.

Examples:
  berth usage --last 7d
  berth usage --from 2027-01-01 --to 2027-01-15 --by account --csv";

#[derive(Args)]
#[command(after_help = AFTER_HELP)]
pub struct UsageArgs {
    /// The start of the period [default: as far back as is kept]
    #[arg(long, value_name = "TIME")]
    from: Option<String>,
    /// The end of the period [default: now]
    #[arg(long, value_name = "TIME")]
    to: Option<String>,
    /// The length of the period, such as 7d or 12h
    #[arg(long, value_name = "LENGTH", conflicts_with = "from")]
    last: Option<String>,
    /// Only this user's
    #[arg(short, long)]
    user: Option<UserName>,
    /// Only what was charged to this account
    #[arg(short = 'A', long)]
    account: Option<Label>,
    /// Whether each row is a user, an account, or both
    #[arg(long, ignore_case = true, default_value = "both")]
    by: Grouping,
    /// Print CSV, for a spreadsheet
    #[arg(long)]
    csv: bool,
    #[command(flatten)]
    staleness: StaleFlag,
}

#[derive(Clone, Copy, ValueEnum)]
enum Grouping {
    User,
    Account,
    Both,
}

impl UsageArgs {
    fn request(&self) -> Result<v1::UsageRequest> {
        let now = ZonedDateTime::now();
        let time = |flag, text: &Option<String>| {
            text.as_ref().map(|text| parse_time(text, &now).map(convert::timestamp)).transpose().malformed(flag)
        };
        let last = match self.last.as_deref().map(parse_limit).transpose().malformed("--last")? {
            None => None,
            Some(TimeLimit::Exactly(length)) => Some(convert::duration(length)),
            Some(_) => return Err(Failure::usage("--last: give a length of time, such as 7d")),
        };
        let group_by = match self.by {
            Grouping::User => GroupBy::User,
            Grouping::Account => GroupBy::Account,
            Grouping::Both => GroupBy::Unspecified,
        };
        Ok(v1::UsageRequest {
            to: time("--to", &self.to)?,
            from: time("--from", &self.from)?,
            last,
            user: or_empty(self.user.as_ref()),
            account: or_empty(self.account.as_ref()),
            group_by: group_by.into(),
            stale: self.staleness.stale,
            ..Default::default()
        })
    }
}

pub async fn usage(global: &GlobalFlags, args: UsageArgs) -> Result<ExitCode> {
    if args.csv && global.json {
        return Err(Failure::usage("give --csv or --json, not both"));
    }
    let request = args.request()?;
    let all = fetch_usage(&Session::open(global)?.client, request).await.map_err(|error| match error {
        // The flags have been parsed, so only the period as a whole can be wrong.
        CallError::Refused(status) if Reason::Malformed.matches(&status) => {
            Failure::usage("--from must be in the past, and before --to; for today, write 'today 09:00'")
        }
        error => error.into(),
    })?;
    if let Some(history) = all.exceeded_history {
        let history = convert::span("history", history).context("cannot read the answer")?;
        terminal::warn(format_args!("what ended more than {history} ago is no longer kept, and is not counted"));
    }
    if all.restarted > 0 {
        terminal::warn(format_args!("{} ran more than once; only the last run counts", count(all.restarted, "job")));
    }
    let usage = Usage::new(all);
    if args.csv { terminal::print_text(&usage.csv()) } else { output::print(global, &usage) }
}

/// Joins all the pages into one, in which a user or an account may have several rows.
async fn fetch_usage(client: &Client, request: v1::UsageRequest) -> Result<v1::UsageResponse, CallError> {
    let mut all = call!(client.allocations.get_usage(request))?;
    let mut request = v1::UsageRequest { from: all.from, to: all.to, last: None, ..request };
    request.page_token = std::mem::take(&mut all.next_page_token);
    while !request.page_token.is_empty() {
        let page = call!(client.allocations.get_usage(request))?;
        all.rows.extend(page.rows);
        all.restarted += page.restarted;
        request.page_token = page.next_page_token;
    }
    Ok(all)
}
