//! `sbatch` submits a batch script.

use std::io::stdin;
use std::path::Path;
use std::process::ExitCode;

use berth_cli_common::allocation::{could_never_run, has_ended, status_sentence};
use berth_cli_common::connection::calls;
use berth_cli_common::failure::{Failure, Result};
use berth_cli_common::files::{self, MAX_SCRIPT_MIB};
use berth_cli_common::follow::Tracker;
use berth_cli_common::submit::{assignments, job_paths, request};
use berth_cli_common::terminal;
use berth_cli_common::text::or_empty;
use berth_client::Client;
use berth_formats::script;
use berth_formats::slurm::{CommandLine, CommandLineParser, JobRef};
use berth_proto::v1;

use crate::checks::check_cluster_and_warn;
use crate::environment::connect;
use crate::model::job::{COMMAND_VARIABLE, SlurmJob};
use crate::model::selection::JobSelection;
use crate::submit::submission::{self, Submission};

/// `given` is what the command line and the environment say.
pub async fn sbatch(mut given: CommandLine, parser: &CommandLineParser) -> Result<ExitCode> {
    assignments::refuse_as_program(&given.operands)?;
    let mut words = std::mem::take(&mut given.operands).into_iter();
    let file = words.next();
    let path = file.as_deref().filter(|file| *file != "-").and_then(|file| std::path::absolute(file).ok());
    let (name, (script, directives)) = match (given.take_value("wrap"), file) {
        (Some(_), Some(_)) => return Err(Failure::failed("Script arguments not permitted with --wrap option")),
        (Some(command), None) => ("wrap".into(), (request::wrap_script(&command), CommandLine::default())),
        (None, file) => (file.clone().unwrap_or_else(|| "sbatch".into()), read_script(file, parser)?),
    };
    // Slurm runs a batch job again if its node fails, unless it is told not to.
    let mut options = given.overriding(directives).overriding(parser.parse(["--requeue".to_owned()])?);
    check_cluster_and_warn(&mut options)?;
    let submission = Submission::read(&mut options)?;
    let [is_parsable, waits, is_test] = ["parsable", "wait", "test-only"].map(|flag| options.take_switch(flag));
    options.finish(&[])?;

    let session = connect()?;
    let client = &session.client;
    let job = submission.job.clone();
    let mut work = submission.work(&session, script, words.collect())?;
    // Pass the mode on to its steps, which would otherwise empty their files when the job runs again.
    if job.append {
        work.environment.insert("SLURM_OPEN_MODE".into(), "a".into());
    }
    work.environment.insert(COMMAND_VARIABLE.into(), or_empty(path.as_deref().map(Path::display)));
    let mut request = submission.request(client, &name, work).await?;
    let stdout = job.stdout.unwrap_or_default();
    let stderr = job.stderr.unwrap_or_default();
    request.log_files = Some(v1::LogFiles { stdout, stderr, append: job.append });
    job_paths::check_job(&session, &submission.job, &request)?;
    if is_test {
        return submission::print_forecast(client, request).await;
    }
    let created = calls::create(client, &request).await.map_err(|failure| failure.at("Batch job submission failed"))?;
    // Slurm accepts a job whose dependency has already failed, so only warn. Otherwise a script that submits a chain
    // would stop whenever its first job ended quickly.
    if could_never_run(&created) {
        terminal::warn(status_sentence(&created));
    }
    if is_parsable || !submission.is_quiet {
        let preface = if is_parsable { "" } else { "Submitted batch job " };
        terminal::print_text(&format!("{preface}{}\n", created.id))?;
    }
    if waits { wait_for_status(client, created).await.map(Into::into) } else { Ok(ExitCode::SUCCESS) }
}

fn read_script(file: Option<String>, parser: &CommandLineParser) -> Result<(Vec<u8>, CommandLine)> {
    let (origin, bytes) = match file.as_deref().filter(|file| *file != "-") {
        Some(file) => (file, files::read(Path::new(file), MAX_SCRIPT_MIB)),
        None => ("standard input", files::read_from(stdin(), "standard input", MAX_SCRIPT_MIB)),
    };
    let bytes = bytes.map_err(|failure| Failure::failed(failure.message))?;
    let (text, mut options) = script::parse_for_sbatch(&bytes, parser).map_err(|error| {
        let is_bad_flag = matches!(error, script::ScriptError::Directive { .. }) && error.is_malformed();
        Failure::usage_if(is_bad_flag, error).at(origin)
    })?;
    for warning in &mut options.warnings {
        *warning = format!("{origin}: {warning}");
    }
    Ok((text, options))
}

/// Waits for the job, and returns the script's exit status, or the highest among an array's tasks. It is 1 for a job
/// that did not end by itself.
async fn wait_for_status(client: &Client, created: v1::Allocation) -> Result<u8> {
    let id = Tracker::start(client, created).until(has_ended).await?.id;
    let whole = JobSelection { ended_since: Some(0), ..JobSelection::of(vec![JobRef { id, tasks: None, step: None }]) };
    let status = |job: &SlurmJob| match job.state() {
        "COMPLETED" => 0,
        _ => u8::try_from(job.exit().0).unwrap_or(u8::MAX).max(1),
    };
    Ok(whole.fetch(client).await?.iter().map(status).max().unwrap_or(1))
}
