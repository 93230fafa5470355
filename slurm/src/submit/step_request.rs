//! Builds the request for a step of `srun`, and warns of the flags that a step cannot follow.

use berth_cli_common::failure::{Context, Failure, Result};
use berth_cli_common::submit::request;
use berth_formats::options::ResolvedJob;
use berth_formats::slurm::CommandLine;
use berth_ledger::{Label, Resources, Start, TimeLimit};
use berth_proto::v1;
use berth_proto::v1::exec_inherited_request::Inherit;

use crate::model::all_partition::ALL_PARTITION;
use crate::output::notation::or_placeholder;

/// The flags that apply to a step and not to a job.
#[derive(Clone, Copy)]
pub struct StepFlags {
    exact: bool,
    overlap: bool,
    /// Set by `--gres=none`.
    no_gpus: bool,
    /// The position of the step's first node among the job's nodes.
    relative: Option<u64>,
}

impl StepFlags {
    pub fn take(options: &mut CommandLine) -> Result<Self> {
        let [exact, overlap] = ["exact", "overlap"].map(|flag| options.take_switch(flag));
        let relative = options.take_value("relative").map(|place| place.parse()).transpose().malformed("--relative")?;
        Ok(Self { exact, overlap, no_gpus: options.job.asks_for_no_gpus(), relative })
    }
}

pub fn step_request(
    allocation: &v1::Allocation,
    job: &ResolvedJob,
    flags: StepFlags,
    inherited_tasks: Option<u32>,
) -> Result<v1::ExecInheritedRequest> {
    let asked = &job.spec.resources;
    if flags.relative.is_some() && (!asked.named_nodes.is_empty() || !asked.excluded_nodes.is_empty()) {
        return Err(Failure::usage("--relative cannot go with --nodelist or --exclude"));
    }
    let job_resources = allocation.request.as_ref().and_then(|request| request.resources.clone()).unwrap_or_default();
    let of_job = Resources::try_from(job_resources).context("cannot read the job's request")?;
    let job_account = allocation.request.as_ref().and_then(|request| Some(request.terms.as_ref()?.account.as_str()));
    let options = &job.spec.options;
    let is_job_partition = |name: &Label| name.as_str() == or_placeholder(&allocation.partition, ALL_PARTITION);
    request::warn_ignored(
        [
            ("the amount of memory", asked.memory.is_some() && asked.memory != of_job.memory),
            ("--gpus-per-socket", asked.gpus.as_ref().is_some_and(|gpus| gpus.per_socket.is_some())),
            ("the mix of GPU types", asked.gpus.as_ref().is_some_and(|gpus| !gpus.mix.is_empty())),
            ("--until", matches!(job.spec.limit, TimeLimit::Until(_))),
            ("--job-name", job.name.is_some()),
            ("--signal", options.warning.is_some()),
            ("--hold", options.hold),
            ("--deadline", options.deadline.is_some()),
            ("--preemptible", options.preemptible),
            ("--partition", !asked.partitions.is_empty() && !asked.partitions.iter().any(is_job_partition)),
            ("--account", options.account.as_ref().is_some_and(|account| Some(account.as_str()) != job_account)),
            ("--begin", job.spec.start != Start::Earliest),
            ("--dependency", !options.dependencies.items.is_empty()),
            ("the layout of tasks", asked.layout != Default::default() && asked.layout != of_job.layout),
            ("--constraint", !asked.features.is_empty() || !asked.feature_choices.is_empty()),
        ],
        &format!("a step shares the name, the terms, the memory and the layout of job {}", allocation.id),
    );
    let StepFlags { exact, overlap, no_gpus, relative } = flags;
    let step =
        v1::SrunStep { resources: Some(asked.into()), exact, overlap, no_gpus, relative, job_tasks: inherited_tasks };
    Ok(v1::ExecInheritedRequest { id: allocation.id, inherit: Some(Inherit::LikeSrun(step)), ..Default::default() })
}
