//! Turns a command line into a request for a job, and waits for that job to start.

use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use berth_cli_common::allocation::{could_never_run, has_ended, is_waiting, status_sentence};
use berth_cli_common::connection::request_key::fresh_key;
use berth_cli_common::connection::session::Session;
use berth_cli_common::failure::{Context, Failure, Result};
use berth_cli_common::follow::Tracker;
use berth_cli_common::interrupts::Interrupts;
use berth_cli_common::submit::request;
use berth_cli_common::text::or_empty;
use berth_cli_common::{call, files, terminal};
use berth_client::Client;
use berth_formats::options::ResolvedJob;
use berth_formats::slurm::{CommandLine, parse_gpu_bind};
use berth_ledger::RequestKey;
use berth_proto::v1;
use jiff::ZonedDateTime;

use crate::environment::{cluster_name, variable};
use crate::model::all_partition;
use crate::output::notation::{self, compress_hosts, date, or_placeholder};

/// The variable that passes a job's `--gpu-bind` on to its steps.
pub const GPU_BIND_VARIABLE: &str = "SLURM_GPU_BIND";

pub struct Submission {
    pub job: ResolvedJob,
    pub key: String,
    pub is_quiet: bool,
    /// How long `--immediate` lets it wait for a start.
    pub start_timeout: Option<Duration>,
    /// `--gpu-bind` as it was written, and as it was parsed.
    pub gpu_bind: Option<(String, v1::GpuBinding)>,
}

impl Submission {
    pub fn read(options: &mut CommandLine) -> Result<Self> {
        if let Some(path) = options.take_value("nodefile") {
            options
                .job
                .set_nodelist_from_file(&files::read_text(Path::new(&path), files::MAX_SETTINGS_MIB)?)
                .malformed(&path)?;
        }
        let resolved = options.job.resolve(&ZonedDateTime::now());
        let mut job = resolved.map_err(|error| Failure::usage_if(error.is_malformed(), error))?;
        job.warnings.iter().for_each(terminal::warn);
        use_slurm_gpu_rule(&mut job);
        let key = options.take_value("key").map(|key| key.parse::<RequestKey>()).transpose().malformed("--key")?;
        let seconds =
            options.take_optional_value("immediate").map(|seconds| seconds.map_or(Ok(1), |text| text.parse::<u32>()));
        let gpu_bind = options
            .take_value("gpu-bind")
            .map(|text| parse_gpu_bind(&text).map(|masks| (text, v1::GpuBinding { masks })));
        Ok(Self {
            job,
            gpu_bind: gpu_bind.transpose().malformed("--gpu-bind")?,
            key: key.map_or_else(fresh_key, |key| key.to_string()),
            is_quiet: options.take_switch("quiet"),
            start_timeout: seconds
                .transpose()
                .malformed("--immediate")?
                .map(|seconds| Duration::from_secs(seconds.into())),
        })
    }

    pub fn note(&self, message: impl std::fmt::Display) {
        if !self.is_quiet {
            terminal::note(message);
        }
    }

    pub fn work(&self, session: &Session, script: Vec<u8>, arguments: Vec<String>) -> Result<v1::Work> {
        let mut work = request::build_work(session, &self.job, script, arguments)?;
        work.environment.entry("SLURM_CLUSTER_NAME".into()).or_insert_with(cluster_name);
        // Pass the mode on to its steps, which would otherwise append to their files when the job runs again.
        if self.job.truncate {
            work.environment.insert("SLURM_OPEN_MODE".into(), "t".into());
        }
        match &self.gpu_bind {
            Some((text, _)) => work.environment.insert(GPU_BIND_VARIABLE.into(), text.clone()),
            None => work.environment.remove(GPU_BIND_VARIABLE),
        };
        // A job that gets none of the submitter's variables must still find `srun`.
        let path = variable("PATH").unwrap_or_default();
        let shims = path.split(':').find(|folder| folder.starts_with('/') && Path::new(folder).join("srun").exists());
        if let Some(folder) = shims {
            work.environment.entry("PATH".into()).or_insert_with(|| format!("{folder}:/usr/local/bin:/usr/bin:/bin"));
        }
        Ok(work)
    }

    /// Builds the request. Unless a flag names the job, it is named after the last part of the path `default_name`.
    pub async fn request(&self, client: &Client, default_name: &str, mut work: v1::Work) -> Result<v1::CreateRequest> {
        let mut spec = self.job.spec.clone();
        if all_partition::names_all_partition(client, spec.resources.partitions.iter().map(|name| name.as_str()))
            .await?
        {
            spec.resources.partitions.clear();
        }
        work.environment.extend(origin_variables());
        let name = or_empty(request::job_name(&self.job, default_name));
        Ok(v1::CreateRequest {
            key: self.key.clone(),
            name,
            request: Some((&spec).into()),
            work: Some(work),
            log_files: None,
        })
    }

    /// Waits for the job to start. It cancels the job at an interrupt, or when the time of `--immediate` is up.
    pub async fn await_start(
        &self,
        client: &Client,
        created: v1::Allocation,
        interrupts: &Interrupts,
    ) -> Result<v1::Allocation> {
        let id = created.id;
        if could_never_run(&created) {
            return Err(Failure::failed(status_sentence(&created)));
        } else if !is_waiting(&created) {
            return Ok(created);
        }
        self.note(format_args!("job {id} queued and waiting for resources"));
        self.note(status_sentence(&created));
        let tracker = Tracker::start(client, created);
        let cause = tokio::select! {
            started = tracker.until(|job| !is_waiting(job)) => match started? {
                ended if has_ended(&ended) && ended.nodes.is_empty() => return Err(Failure::failed(status_sentence(&ended))),
                started => {
                    self.note(format_args!("job {id} has been allocated resources"));
                    return Ok(started);
                }
            },
            () = interrupts.clone().first() => format!("Job allocation {id} has been revoked"),
            () = tokio::time::sleep(self.start_timeout.unwrap_or(Duration::MAX)) => "Requested nodes are busy".to_owned(),
        };
        cancel(client, id).await?;
        Err(Failure::failed(cause))
    }
}

/// In Slurm, a GPU brings no share of its node's CPUs with it, whatever Berth's policy says.
pub fn use_slurm_gpu_rule(job: &mut ResolvedJob) {
    if let Some(gpus) = &mut job.spec.resources.gpus {
        gpus.bare = true;
    }
}

pub async fn cancel(client: &Client, id: u64) -> Result<()> {
    let request = v1::CancelRequest { key: fresh_key(), id, ..Default::default() };
    call!(client.allocations.cancel(request)).map(drop).context(format_args!("cannot cancel job {id}"))
}

/// The variables that say where a job was submitted.
pub fn origin_variables() -> impl Iterator<Item = (String, String)> {
    let directory = std::env::current_dir().ok().map(|directory| directory.into_os_string());
    let known = [("SLURM_SUBMIT_DIR", directory), ("SLURM_SUBMIT_HOST", nix::unistd::gethostname().ok())];
    known.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?.into_string().ok()?)))
}

/// Prints when and where the job would start, for `--test-only`.
pub async fn print_forecast(client: &Client, request: v1::CreateRequest) -> Result<ExitCode> {
    request::warn_of_unplanned_dependencies(request.request.as_ref());
    let plan = call!(client.allocations.plan(v1::PlanRequest { request: request.request, reservation: false }))?;
    terminal::note(format_args!(
        "Job 0 to start at {} using {} processors on nodes {} in partition {}",
        date(plan.start.map(|at| at.seconds), "Unknown"),
        plan.nodes.iter().map(|share| u64::from(share.cpus)).sum::<u64>(),
        notation::or_null(compress_hosts(plan.nodes.iter().map(|share| &share.name))),
        or_placeholder(&plan.partition, all_partition::ALL_PARTITION),
    ));
    Ok(ExitCode::SUCCESS)
}
