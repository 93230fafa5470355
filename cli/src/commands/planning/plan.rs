//! `berth when` and `berth plan` show where and when a request would run: on the cluster, or on a fleet file.

use std::path::PathBuf;
use std::process::ExitCode;

use berth_cli_common::connection::session::Session;
use berth_cli_common::failure::{Context, Failure, Result};
use berth_cli_common::files::{self, MAX_SCRIPT_MIB};
use berth_cli_common::global_flags::GlobalFlags;
use berth_cli_common::submit::request::{self, warn_of_unplanned_dependencies};
use berth_cli_common::{call, terminal};
use berth_formats::flux::jobspec::looks_like_jobspec;
use berth_formats::options::{JobFlags, ResolvedJob};
use berth_ledger::{JobName, Kind, Time, UserName};
use berth_planner::SubmissionDraft;
use berth_planner::offline::{self, OfflinePlan};
use berth_proto::v1;
use clap::Args;
use jiff::ZonedDateTime;
use nix::unistd::{Uid, User};

use crate::jobspec::{self, MatchFlags};
use crate::output::allocation::Forecast;
use crate::output::flux::{self, Format};
use crate::output::{self, Report};
use crate::snapshot;

const PLAN_HELP: &str = "\
Examples:
  berth plan --fleet fleet.toml -N2 --gpus 8 -t 4h
  berth plan --fleet fleet.toml --held held.json --now '2027-01-04 09:00' train.sh
  berth plan --fleet graph.json --match lonode --format r jobspec.yaml";

#[derive(Args)]
#[command(after_help = PLAN_HELP)]
pub struct PlanArgs {
    /// The nodes, and the policy: a TOML fleet file, or Flux's R or JGF
    #[arg(long, value_name = "FILE")]
    fleet: PathBuf,
    /// A JSON array of allocations to plan around, such as `berth list --json` prints
    #[arg(long, value_name = "FILE")]
    held: Option<PathBuf>,
    /// Plan as if it were this time
    #[arg(long, value_name = "TIME")]
    now: Option<String>,
    #[command(flatten)]
    request: RequestArgs,
}

#[derive(Args)]
#[command(after_help = "Example:\n  berth when --gpus h100:8 -t 12h")]
pub struct WhenArgs {
    #[command(flatten)]
    request: RequestArgs,
}

#[derive(Args)]
struct RequestArgs {
    /// Plan a reservation, as `berth alloc` would make; unlike a job, it needs no handover margin after its end
    #[arg(long)]
    alloc: bool,
    /// Print the resources that it would hold, in one of Flux's formats
    #[arg(long, ignore_case = true)]
    format: Option<Format>,
    /// A batch script whose #SBATCH lines give the request, or a Flux jobspec
    #[arg(value_name = "FILE")]
    script: Option<PathBuf>,
    #[command(flatten)]
    flags: JobFlags,
    #[command(flatten)]
    matching: MatchFlags,
}

impl RequestArgs {
    fn resolve(self, now: &ZonedDateTime) -> Result<ResolvedJob> {
        let Some(path) = self.script else {
            self.matching.check_unused()?;
            return request::resolve(&self.flags, now);
        };
        let origin = path.to_string_lossy();
        let bytes = files::read(&path, MAX_SCRIPT_MIB)?;
        if looks_like_jobspec(&origin, &bytes) {
            return jobspec::resolve_resources(&origin, &bytes, &self.flags, &self.matching, now);
        }
        self.matching.check_unused()?;
        let script = request::parse_script(&bytes, &origin)?;
        let job = request::resolve_over(self.flags, script.flags, now)?;
        Ok(ResolvedJob { name: request::job_name(&job, &origin), ..job })
    }
}

pub async fn when(global: &GlobalFlags, WhenArgs { request }: WhenArgs) -> Result<ExitCode> {
    let reservation = request.alloc;
    let format = request.format;
    let request = Some((&request.resolve(&ZonedDateTime::now())?.spec).into());
    warn_of_unplanned_dependencies(request.as_ref());
    let client = &Session::open(global)?.client;
    let allocation = call!(client.allocations.plan(v1::PlanRequest { request, reservation }))?;
    let Some(format) = format else { return output::print(global, &Forecast(allocation)) };
    let snapshot = snapshot::of_cluster(client, Vec::new(), false).await?;
    terminal::print_json(&format.of_allocation(&allocation, snapshot.ledger.fleet())?)
}

pub fn plan(global: &GlobalFlags, args: PlanArgs) -> Result<ExitCode> {
    let now = snapshot::resolve_now(args.now.as_deref())?;
    let format = args.request.format;
    let (kind, default_name) =
        if args.request.alloc { (Kind::Reservation, "reservation") } else { (Kind::StreamedJob, "job") };
    let job = args.request.resolve(&now)?;
    let name: JobName = job.name.map_or_else(|| default_name.parse(), Ok).malformed("--job-name")?;
    let fleet = files::read_fleet(&args.fleet)?;
    let held = snapshot::read_held(args.held.as_deref())?;
    let policy = fleet.offline_policy();
    let now = Time::from_millis(now.timestamp().as_millisecond());

    let draft = SubmissionDraft::new(kind, name, job.spec);
    let OfflinePlan { allocation, ledger, explanation, listed } =
        offline::plan(fleet.nodes(), fleet.graph.clone(), policy, held, current_user()?, draft, now)
            .map_err(|error| Failure::usage_if(error.is_malformed(), error))?;
    let forecast = Forecast(v1::Allocation::describe(&allocation, ledger.fleet(), explanation));
    if let Some(format) = format {
        return terminal::print_json(&format.of_allocation(&forecast.0, ledger.fleet())?);
    }
    if !global.json || fleet.graph.vertices().is_empty() || !fleet.graph.lists_cores(0) {
        return output::print(global, &forecast);
    }
    let mut json = forecast.json();
    json["vertices"] = match listed {
        Some(listed) => listed
            .iter()
            .map(|vertex| flux::vertex_json(vertex.path.as_str(), vertex.count, vertex.exclusive))
            .collect(),
        None => flux::vertices_json(&flux::held_by(&forecast.0, ledger.fleet())?),
    };
    terminal::print_json(&json)
}

/// The name is only displayed, so an account that has no name is shown by its uid.
fn current_user() -> Result<UserName> {
    let uid = Uid::current();
    let named = User::from_uid(uid).ok().flatten().and_then(|user| user.name.parse().ok());
    named.map_or_else(|| uid.to_string().parse(), Ok).context("cannot name this user")
}
