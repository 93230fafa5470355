//! Starts a step's tasks as their user. A failure to do so becomes the step's ending.

use std::ffi::{OsStr, OsString};
use std::fmt::Display;
use std::fs::{File, OpenOptions, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt, fchown};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;

use berth_ledger::Exit;
use berth_proto::v1::ending::Cause;
use berth_proto::v1::work::Readers;
use berth_proto::{report, v1};
use nix::libc;
use nix::sys::resource::Resource::RLIMIT_NOFILE;
use nix::sys::resource::{getrlimit, setrlimit};
use nix::unistd::Pid;

use super::as_user;
use super::environment::Environment;
use super::output::Streams;
use super::output_files::{Files, Opener};
use super::stdio::StepIo;
use super::task_setup::TaskSetup;
use crate::exec::job::Job;
use crate::exec::protocol::Notification;
use crate::os::account::{Account, AccountError};
use crate::os::files::{self, Durability};
use crate::reconciler::never_ran;
use crate::storage::OutputSource;

type Started<T> = Result<T, v1::Ending>;

/// Why a step's tasks did not all start.
pub struct StartFailure {
    /// Its detail may become the job's reason, which every user sees.
    pub ending: v1::Ending,
    /// For the job's own output. It may quote the command.
    pub for_owner: Option<String>,
}

impl From<v1::Ending> for StartFailure {
    fn from(ending: v1::Ending) -> Self {
        Self { ending, for_owner: None }
    }
}

/// What is opened for a step, as its user.
struct Opened {
    directory: Arc<File>,
    /// For each task.
    files: Vec<Files>,
}

/// Calls `started` with each task and its rank, also when a later one fails.
pub fn start(
    job: &Job,
    order: &v1::StepOrder,
    step_io: &mut StepIo,
    mut started: impl FnMut(Pid, u32),
) -> Result<(), StartFailure> {
    let work = order.work.as_ref().ok_or_else(|| node_fault("it came without its work"))?;
    // The cause is left out, because it may quote a variable, and every user can read an ending.
    work.validate().map_err(|_| bad_work("this node's release cannot run its command, script or environment"))?;
    let account =
        Account::find_allowed(&job.plan.assignment.user, &job.plan.allowed_users).map_err(|error| match error {
            AccountError::LookUp(..) => node_fault(error),
            _ => bad_work(error),
        })?;
    let environment = Environment::new(&job.plan, order, work, &account);
    let commands = command_lines(job, work, &account)?;
    let setup = Arc::new(TaskSetup::new(&job.plan, work, account.clone()).map_err(node_fault)?);
    // Three descriptors for each task can exceed the usual soft limit. The tasks get their own limit back in `setup`.
    getrlimit(RLIMIT_NOFILE)
        .and_then(|(_, hard_limit)| setrlimit(RLIMIT_NOFILE, hard_limit, hard_limit))
        .map_err(node_fault)?;
    let Opened { directory, files } = open_as_user(job, order, work, &setup)?;
    prepare_io(job, order, &account, &files, step_io)?;

    for (local_rank, (task, files)) in order.tasks.iter().zip(files).enumerate() {
        if let Some(limit) = job.plan.cgroup.reached_process_limit() {
            return Err(bad_work(format!("it has all of the {limit} processes and threads that it may have")).into());
        }
        let words = commands.get(task.command as usize).ok_or_else(|| node_fault("a task has no command"))?;
        let terminal = work.terminal.filter(|_| task.rank == 0 && order.log_files.is_none());
        let reads = work.readers() == Readers::All || work.readers() == Readers::First && task.rank == 0;
        if work.label_lines {
            let width = order.total_tasks.saturating_sub(1).to_string().len();
            step_io.streams.label = format!("{:width$}: ", task.rank);
        }
        let connected = match terminal {
            Some(size) => step_io.connect_terminal(&account, size),
            None => step_io.connect(&account, reads && work.terminal.is_none(), files),
        };
        let [stdin, stdout, stderr] = connected.map_err(node_fault)?;
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]).env_clear().envs(environment.of_task(local_rank, task));
        command.stdin(stdin).stdout(stdout).stderr(stderr);
        setup.clone().attach(&mut command, directory.clone(), &job.plan.cpus_of(task), terminal.is_some());
        require_program(&mut command, &words[0], environment.search_path());
        let child = command.spawn().map_err(|cause| cannot_run(job, work, &words[0], &cause))?;
        started(Pid::from_raw(child.id() as i32), task.rank);
    }
    Ok(())
}

/// Makes the spool and the input socket, and then tells readers where the output is.
fn prepare_io(
    job: &Job,
    order: &v1::StepOrder,
    account: &Account,
    files: &[Files],
    step_io: &mut StepIo,
) -> Started<()> {
    if order.log_files.is_none() {
        let spool = job.folder.spool(order.number).create().map_err(node_fault)?;
        step_io.streams = Streams::spooled(spool, order.tasks.len() as u32);
    } else if let Some([_, Some(stderr)]) = files.first() {
        step_io.error_file = Some((stderr.try_clone().map_err(node_fault)?, account.clone()));
    }
    let listening = step_io.input.listen(&job.folder.input(order.number));
    listening.map_err(|cause| node_fault(format!("cannot take input: {cause}")))?;
    let source = OutputSource { user: account.name.clone(), files: order.log_files.clone() };
    files::store(&job.folder.source(order.number), &source, Durability::SurvivesRestart).map_err(node_fault)?;
    Notification::Output.send();
    Ok(())
}

fn open_as_user(job: &Job, order: &v1::StepOrder, work: &v1::Work, setup: &TaskSetup) -> Started<Opened> {
    let open = || {
        if !work.script.is_empty() {
            File::open(&job.script).map_err(|cause| {
                let (user, path) = (&job.plan.assignment.user, job.script.display());
                node_fault(format!("{user} cannot read {path}: {cause}; let users pass through the folders above it"))
            })?;
        }
        let here = |()| OpenOptions::new().read(true).custom_flags(libc::O_PATH).open(".");
        let directory = std::env::set_current_dir(&work.directory).and_then(here);
        let directory =
            directory.map_err(|cause| bad_work(format!("cannot enter the directory {:?}: {cause}", work.directory)))?;
        let (mut opener, mut opened) = (Opener::new(&job.plan.assignment, order, work), vec![Some(directory)]);
        for task in &order.tasks {
            opened.extend(opener.open(task).map_err(bad_work)?);
        }
        Ok(opened)
    };
    let mut opened = as_user::run(|| setup.confine(), None, open)?.into_iter();
    let directory = opened.next().flatten().ok_or_else(|| node_fault("its directory was not opened"))?.into();
    let files = order.tasks.iter().map(|_| [opened.next().flatten(), opened.next().flatten()]).collect();
    Ok(Opened { directory, files })
}

fn bad_work(detail: impl Display) -> v1::Ending {
    never_ran(Cause::BadWork, detail.to_string())
}

fn node_fault(detail: impl Display) -> v1::Ending {
    never_ran(Cause::NodeFault, detail.to_string())
}

/// Uses the statuses that a shell gives: 127 for a missing program, and 126 for one that cannot be run.
fn cannot_run(job: &Job, work: &v1::Work, program: &OsStr, cause: &io::Error) -> StartFailure {
    let what = if work.script.is_empty() { "its command" } else { "its script's interpreter" };
    let with_status = |status, detail| v1::Ending { exit: Some(Exit::Code(status).into()), ..bad_work(detail) };
    let failed = format!("{what} could not be run: {cause}");
    let ending = match cause.raw_os_error() {
        Some(libc::EAGAIN | libc::ENOMEM | libc::EMFILE | libc::ENFILE | TaskSetup::FAILED) => node_fault(failed),
        Some(libc::ENOENT) => with_status(127, format!("{what} was not found")),
        _ => with_status(126, failed),
    };
    let (mut quoted, node) = (format!("{program:?}"), job.node());
    report::truncate(&mut quoted);
    let cause = if cause.kind() == ErrorKind::NotFound { "command not found".into() } else { cause.to_string() };
    StartFailure { ending, for_owner: Some(format!("on {node}: cannot run {quoted}: {cause}")) }
}

/// A script's interpreter is started directly, as the kernel would, so the data folder may be mounted `noexec`.
fn command_lines(job: &Job, work: &v1::Work, account: &Account) -> Started<Vec<Vec<OsString>>> {
    let arguments = work.arguments.iter().map(OsString::from);
    let Some(script) = work.script.strip_prefix(b"#!") else {
        return Ok(work.commands().map(|words| words.iter().map(OsString::from).collect()).collect());
    };
    let path = &job.script;
    write_script(path, &work.script, account)
        .map_err(|cause| node_fault(format!("cannot write {}: {cause}", path.display())))?;
    let line = script.split(|&byte| byte == b'\n').next().unwrap_or_default().trim_ascii();
    let (interpreter, option) = line.split_at(line.iter().position(u8::is_ascii_whitespace).unwrap_or(line.len()));
    let option = Some(option.trim_ascii()).filter(|option| !option.is_empty());
    let start = [interpreter].into_iter().chain(option).map(|word| OsStr::from_bytes(word).into());
    Ok(vec![start.chain([path.into()]).chain(arguments).collect()])
}

fn write_script(path: &Path, script: &[u8], account: &Account) -> io::Result<()> {
    let mut file = files::private_file().create_new(true).open(path)?;
    file.write_all(script)?;
    file.set_permissions(Permissions::from_mode(0o500))?;
    fchown(file, Some(account.uid.as_raw()), None)
}

/// `execvp` would report a missing command as "permission denied" if any folder of the path is closed to the user. So
/// the task looks first, once it is that user and in its directory.
fn require_program(command: &mut Command, name: &OsStr, search_path: &OsStr) {
    if name.as_bytes().contains(&b'/') {
        return;
    }
    let candidates: Vec<_> = std::env::split_paths(search_path).map(|folder| folder.join(name)).collect();
    let look = move || match candidates.iter().any(|path| path.is_file()) {
        true => Ok(()),
        false => Err(io::Error::from_raw_os_error(libc::ENOENT)),
    };
    // SAFETY: the step runner has one thread, so its child may do anything.
    unsafe { command.pre_exec(look) };
}
