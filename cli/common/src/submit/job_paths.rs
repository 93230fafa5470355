//! Checks a job's folder and output files before it is submitted. With a bad path the job would fail at its start,
//! and have no output file in which to say why.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use berth_formats::options::ResolvedJob;
use berth_ledger::{AllocationId, ArrayTask, LogPathContext};
use berth_proto::v1;
use nix::unistd::{AccessFlags, access};

use crate::connection::session::Session;
use crate::failure::{Failure, Result};
use crate::terminal;
use crate::text::non_empty;

/// How many of an array's tasks are checked. Each check may have to wait for a slow file system.
const MAX_TASKS_CHECKED: usize = 100;

/// Checks the paths of a job that is about to be submitted.
pub fn check_job(session: &Session, job: &ResolvedJob, request: &v1::CreateRequest) -> Result<()> {
    let name = non_empty(&request.name).unwrap_or("job");
    let is_batch = request.log_files.is_some();
    let user = &session.identity.name;
    let default_stdout = (is_batch && job.stdout.is_none()).then_some("slurm-%j.out");
    let context = LogPathContext { user, name, step: (!is_batch).then_some(0), ..LogPathContext::default() };
    check(job, request.work.as_ref().map_or("", |work| &work.directory), default_stdout, &context)
}

/// Checks the paths of a step that is about to start in `allocation`.
pub fn check_step(allocation: &v1::Allocation, job: &ResolvedJob, work: &v1::Work) -> Result<()> {
    check(job, &work.directory, None, &step_path_context(allocation, 0))
}

pub fn step_path_context(allocation: &v1::Allocation, step: u32) -> LogPathContext<'_> {
    let id = allocation.id;
    let user = &allocation.user;
    let name = &allocation.name;
    let task = allocation.request.as_ref().and_then(|request| request.terms.as_ref()?.task).map(Into::into);
    LogPathContext { id, user, name, task, step: Some(step), ..LogPathContext::default() }
}

/// Returns whether the folder exists, and warns if it does not.
pub fn check_directory(directory: &str) -> bool {
    let exists = Path::new(directory).is_dir();
    if !exists {
        terminal::warn(format_args!("there is no folder {directory} here to run in"));
    }
    exists
}

/// Most problems are only warnings, because a node may see other folders than this host does. A problem with a file for
/// streamed output is an error, because this process is the one that opens that file.
fn check(job: &ResolvedJob, directory: &str, default_stdout: Option<&str>, context: &LogPathContext) -> Result<()> {
    if !check_directory(directory) {
        return Ok(());
    }
    let indices = job.spec.options.array.iter().flat_map(|array| array.indices.iter().take(MAX_TASKS_CHECKED));
    let task = |index| Some(ArrayTask { array: AllocationId(0), index, count: 1, first: index, last: index });
    let mut tasks = Vec::from_iter(indices.map(task));
    if tasks.is_empty() {
        tasks.push(context.task);
    }
    let mut warnings = BTreeSet::new();
    for pattern in [job.stdout.as_deref().or(default_stdout), job.stderr.as_deref()].into_iter().flatten() {
        let problem_of = |task| find_problem(directory.as_ref(), pattern, &LogPathContext { task, ..*context });
        let Some(problem) = tasks.iter().copied().find_map(problem_of) else { continue };
        let is_opened_here = context.step.is_some() && !LogPathContext::differs_per_task(pattern);
        if is_opened_here {
            return Err(Failure::failed(format!("cannot write to {pattern}: {problem}")));
        }
        warnings.insert(problem);
    }
    warnings.into_iter().for_each(terminal::warn);
    Ok(())
}

/// Says what would keep the job from writing to `pattern`, if anything would. `context` has the id 0 if the job has not
/// been submitted yet.
fn find_problem(directory: &Path, pattern: &str, context: &LogPathContext) -> Option<String> {
    let expand = |context: LogPathContext| directory.join(context.expand(pattern));
    let path = expand(LogPathContext { node: Some("a"), ..*context });
    let folder = path.parent()?;
    // Nobody can have made a folder whose name has an id that is not yet known. Expanding the pattern with another id
    // shows whether it has.
    let task = context.task.map(|task| ArrayTask { array: AllocationId(1), ..task });
    let with_other_id = expand(LogPathContext { id: 1, task, node: Some("a"), ..*context });
    if context.id == 0 && with_other_id.parent() != Some(folder) {
        return Some(format!(
            "there is no folder for {pattern}, which needs the job's id; without it, the job cannot start"
        ));
    }
    // The node and the step's number are not known yet, so check only the part of the path that depends on neither.
    let other = expand(LogPathContext { node: Some("b"), step: context.step.map(|step| step + 1), ..*context });
    let known = PathBuf::from_iter(folder.iter().zip(&other).map_while(|(one, other)| (one == other).then_some(one)));
    let written = if path == other && path.exists() { path.as_path() } else { folder };
    if !known.is_dir() {
        Some(format!("there is no folder {} here; without it, the job cannot start", known.display()))
    } else if path.is_dir() {
        Some(format!("{} is a folder; name a file in it, or the job cannot start", path.display()))
    } else if known == folder && access(written, AccessFlags::W_OK).is_err() {
        Some(format!("you cannot write to {} here; unless the job can, it cannot start", written.display()))
    } else {
        None
    }
}
