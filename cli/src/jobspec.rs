//! Turns a Flux jobspec, and the flags beside it, into a request and its work.

use std::sync::Arc;

use berth_cli_common::connection::session::Session;
use berth_cli_common::failure::{Context, Failure, Result};
use berth_cli_common::submit::request;
use berth_cli_common::terminal;
use berth_formats::flux::jobspec::{self, Jobspec};
use berth_formats::flux::query;
use berth_formats::options::{JobFlags, ResolvedJob};
use berth_ledger::{Constraint, MatchPolicy, TimeLimit};
use berth_proto::v1;
use clap::Args;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use jiff::ZonedDateTime;

const HEADING: &str = "With a jobspec";

#[derive(Args)]
pub struct MatchFlags {
    /// How its resources are chosen [default: the site's match_policy]
    #[arg(long = "match", value_name = "POLICY", help_heading = HEADING, ignore_case = true)]
    #[arg(value_parser = PossibleValuesParser::new(MatchPolicy::NAMED.map(|(name, _)| name)).try_map(parse_match_policy))]
    match_policy: Option<MatchPolicy>,
    /// Use only nodes that meet this query, such as 'ib and not host:gpu[01-02]'; all that are given must hold
    #[arg(long, value_name = "QUERY", help_heading = HEADING, allow_hyphen_values = true)]
    requires: Vec<String>,
}

#[derive(Debug, thiserror::Error)]
#[error("no policy has this name")]
struct InvalidMatchPolicy;

fn parse_match_policy(text: String) -> Result<MatchPolicy, InvalidMatchPolicy> {
    let named = MatchPolicy::NAMED.into_iter().find(|(name, _)| name.eq_ignore_ascii_case(&text));
    named.map(|(_, policy)| policy).ok_or(InvalidMatchPolicy)
}

impl MatchFlags {
    /// Warns of these flags, or refuses them, when the request is not a jobspec.
    pub fn check_unused(&self) -> Result<()> {
        request::warn_ignored([("--match", self.match_policy.is_some())], "it applies to a jobspec only");
        if self.requires.is_empty() {
            Ok(())
        } else {
            Err(Failure::usage("--requires needs a jobspec; otherwise choose nodes with -p, -C, -w and -x"))
        }
    }
}

/// Combines a jobspec with the flags, which override it. Prints the warnings of both.
pub fn resolve(
    origin: &str,
    bytes: &[u8],
    flags: &JobFlags,
    matching: &MatchFlags,
    now: &ZonedDateTime,
) -> Result<(ResolvedJob, Jobspec)> {
    let spec = jobspec::parse(bytes).malformed(origin)?;
    terminal::warn_about(origin, &spec.warnings);
    let mut nested = spec.nested.clone();
    let required = matching.requires.iter().map(|text| query::parse_requires(text).malformed("--requires"));
    let mut constraints = required.collect::<Result<Vec<_>>>()?;
    constraints.extend(nested.constraint.take());
    nested.constraint = if constraints.len() > 1 { Some(Constraint::All(constraints)) } else { constraints.pop() };
    nested.match_policy = matching.match_policy;

    let mut job = request::resolve(flags, now)?;
    let resources = &mut job.spec.resources;
    resources.nested = Some(Arc::new(nested));
    if resources.partitions.is_empty() {
        resources.partitions.extend(spec.queue.clone());
    }
    resources.validate().malformed(format_args!("the flags beside {origin}"))?;
    if job.spec.limit == TimeLimit::Default {
        job.spec.limit = spec.limit;
    }
    job.name = job.name.or(spec.name.clone());
    job.name = request::job_name(&job, origin);
    Ok((job, spec))
}

/// Like [`resolve`], for a command that only wants the jobspec's resources and does not run its tasks.
pub fn resolve_resources(
    origin: &str,
    bytes: &[u8],
    flags: &JobFlags,
    matching: &MatchFlags,
    now: &ZonedDateTime,
) -> Result<ResolvedJob> {
    let (job, spec) = resolve(origin, bytes, flags, matching, now)?;
    terminal::warn_about(origin, &spec.cannot_run_because);
    Ok(job)
}

/// Builds the work for a jobspec's tasks. The job also gets the jobspec's folder and output files, unless flags name
/// others.
pub fn build_work(session: &Session, job: &mut ResolvedJob, spec: Jobspec) -> Result<v1::Work> {
    let Jobspec { commands, directory, environment, stdout, stderr, cannot_run_because, .. } = spec;
    if !cannot_run_because.is_empty() {
        return Err(Failure::failed(cannot_run_because.join("; ")));
    }
    job.directory = job.directory.take().or(directory);
    job.stdout = job.stdout.take().or(stdout);
    job.stderr = job.stderr.take().or(stderr);
    let mut commands = commands.into_iter();
    let mut work = request::build_work(session, job, Vec::new(), commands.next().unwrap_or_default())?;
    work.further_commands = commands.map(|arguments| v1::Command { arguments }).collect();
    for (name, value) in environment {
        match value {
            Some(value) => work.environment.insert(name, value),
            None => work.environment.remove(&name),
        };
    }
    work.environment.extend(job.export.apply([]));
    work.validate().map_err(Failure::usage)?;
    Ok(work)
}
