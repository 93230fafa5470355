//! `berth usage` adds up GPU-hours and core-hours.

use std::process::ExitCode;

use berth_cli_common::connection::calls;
use berth_cli_common::connection::session::Session;
use berth_cli_common::failure::{Context, Failure, Result};
use berth_cli_common::global_flags::GlobalFlags;
use berth_cli_common::terminal;
use berth_cli_common::text::or_empty;
use berth_formats::time::{parse_limit, parse_time};
use berth_ledger::{Label, Span, Time, TimeLimit, UserName, Window};
use berth_proto::{convert, v1};
use clap::Args;
use jiff::ZonedDateTime;

use super::policy::fetch_policy;
use crate::flags::StaleFlag;
use crate::output::usage::{Grouping, Usage};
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

impl UsageArgs {
    /// The period to add up. It never extends past now, since nothing has been used in the future.
    fn period(&self, zoned: &ZonedDateTime, now: Time, history: Span) -> Result<Window> {
        let time =
            |flag, text: &Option<String>| text.as_ref().map(|text| parse_time(text, zoned)).transpose().malformed(flag);
        let end = time("--to", &self.to)?.map_or(now, |end| end.min(now));
        let start = match self.last.as_deref().map(parse_limit).transpose().malformed("--last")? {
            None => time("--from", &self.from)?.unwrap_or(now - history),
            Some(TimeLimit::Exactly(length)) => end - length.min(Span::from_days(3650)),
            Some(_) => return Err(Failure::usage("--last: give a length of time, such as 7d")),
        };
        if start < end {
            Ok(Window { start, end })
        } else {
            Err(Failure::usage("--from must be in the past, and before --to; for today, write 'today 09:00'"))
        }
    }
}

pub async fn usage(global: &GlobalFlags, args: UsageArgs) -> Result<ExitCode> {
    if args.csv && global.json {
        return Err(Failure::usage("give --csv or --json, not both"));
    }
    let zoned = ZonedDateTime::now();
    let now = Time::from_millis(zoned.timestamp().as_millisecond());
    let client = &Session::open(global)?.client;
    let stale = args.staleness.stale;
    let history = fetch_policy(client, stale).await?.history;
    let period = args.period(&zoned, now, history)?;
    if period.start < now - history {
        terminal::warn(format_args!("what ended more than {history} ago is no longer kept, and is not counted"));
    }
    let filter = v1::Filter {
        user: or_empty(args.user),
        account: or_empty(args.account),
        from: Some(convert::timestamp(period.start)),
        to: Some(convert::timestamp(period.end)),
        ..Default::default()
    };
    let request = v1::ListRequest { filter: Some(filter), include_ended: true, stale, ..Default::default() };
    let mut usage = Usage::new(period, args.by);
    calls::each_page(client, request, |page| page.allocations.iter().for_each(|held| usage.add(held))).await?;
    if usage.restarted > 0 {
        terminal::warn(format_args!("{} ran more than once; only the last run counts", count(usage.restarted, "job")));
    }
    if args.csv { terminal::print_text(&usage.csv()) } else { output::print(global, &usage) }
}
