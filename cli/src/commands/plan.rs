//! `berth plan` and `berth when`: where a request would land, on a fleet file or on the cluster.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use berth_formats::flags::{Job, JobFlags};
use berth_formats::time::parse_time;
use berth_ledger::{JobName, Kind, Time, UserName};
use berth_planner::Draft;
use berth_planner::offline::{self, Planned};
use berth_proto::v1;
use clap::Args;
use jiff::{Timestamp, ZonedDateTime};
use nix::unistd::{Uid, User};

use crate::args::Global;
use crate::failure::{Context, Failure, Result};
use crate::files::{self, FLEET_MIB, SCRIPT_MIB};
use crate::render::allocation::Forecast;
use crate::session::{Session, call};
use crate::{held, request, terminal};

const PLAN_HELP: &str = "\
Examples:
  berth plan --fleet fleet.toml -N2 --gpus 8 -t 4h
  berth plan --fleet fleet.toml --held held.json --now '2027-01-04 09:00' train.sh";

#[derive(Args)]
#[command(after_help = PLAN_HELP)]
pub struct PlanArgs {
    /// The nodes, and the policy
    #[arg(long, value_name = "FILE")]
    fleet: PathBuf,
    /// A JSON array of allocations to plan around, such as `berth list --json` prints
    #[arg(long, value_name = "FILE")]
    held: Option<PathBuf>,
    /// Plan as if it were this time
    #[arg(long, value_name = "TIME")]
    now: Option<String>,
    #[command(flatten)]
    request: Hypothetical,
}

#[derive(Args)]
#[command(after_help = "Example:\n  berth when --gpus h100:8 -t 12h")]
pub struct WhenArgs {
    #[command(flatten)]
    request: Hypothetical,
}

#[derive(Args)]
struct Hypothetical {
    /// Ask as `berth alloc` would: a reservation needs no handover margin after its end
    #[arg(long)]
    alloc: bool,
    /// A batch script whose #SBATCH lines give the request
    #[arg(value_name = "SCRIPT")]
    script: Option<PathBuf>,
    #[command(flatten)]
    flags: JobFlags,
}

impl Hypothetical {
    fn resolve(self, now: &ZonedDateTime) -> Result<Job> {
        let Some(path) = self.script else { return request::resolve(&self.flags, now) };
        let script = request::parse_script(&files::read(&path, SCRIPT_MIB)?, path.display())?;
        let job = request::resolve_over(self.flags, script.flags, now)?;
        Ok(Job { name: request::name_after(&job, &path.to_string_lossy()), ..job })
    }
}

pub async fn when(global: &Global, WhenArgs { request }: WhenArgs) -> Result<ExitCode> {
    let reservation = request.alloc;
    let request = Some((&request.resolve(&ZonedDateTime::now())?.wish).into());
    let client = &Session::open(global)?.client;
    terminal::print(global, &Forecast(call!(client.allocations.plan(v1::PlanRequest { request, reservation }))?))
}

pub fn plan(global: &Global, args: PlanArgs) -> Result<ExitCode> {
    let now = args.now.as_deref().map_or_else(|| Ok(ZonedDateTime::now()), pretend_now)?;
    let (kind, default_name) =
        if args.request.alloc { (Kind::Reservation, "reservation") } else { (Kind::StreamedJob, "job") };
    let job = args.request.resolve(&now)?;
    let name: JobName = job.name.map_or_else(|| default_name.parse(), Ok).malformed("--job-name")?;
    let fleet = files::read_fleet(&args.fleet)?;
    let held = args.held.as_deref().map(read_held).transpose()?.unwrap_or_default();
    let (policy, now) = (fleet.policy.clone().unwrap_or_default(), Time::from_millis(now.timestamp().as_millisecond()));

    let Planned { allocation, ledger, explanation, .. } = offline::plan(
        fleet.nodes(),
        Default::default(),
        policy,
        held,
        user()?,
        Draft { kind, name, wish: job.wish },
        now,
    )
    .map_err(|error| Failure::refusal(error.is_malformed(), error))?;
    let blocked_by = explanation.blocked_by.iter().map(|id| id.0).collect();
    terminal::print(
        global,
        &Forecast(v1::Allocation::describe(&allocation, ledger.fleet(), explanation.reason, blocked_by)),
    )
}

fn pretend_now(text: &str) -> Result<ZonedDateTime> {
    let real = ZonedDateTime::now();
    let instant = Timestamp::from_millisecond(parse_time(text, &real).malformed("--now")?.millis());
    Ok(instant.malformed("--now")?.to_zoned_datetime(real.time_zone().clone()))
}

fn read_held(path: &Path) -> Result<Vec<offline::Held>> {
    held::parse(&files::read_text(path, FLEET_MIB)?).malformed(path.display())
}

/// Only for show, so an account without a name goes by its number.
fn user() -> Result<UserName> {
    let uid = Uid::current();
    let named = User::from_uid(uid).ok().flatten().and_then(|user| user.name.parse().ok());
    named.map_or_else(|| uid.to_string().parse(), Ok).context("cannot name this user")
}
