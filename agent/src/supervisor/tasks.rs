//! Starting a step's tasks as their user. A failure is the step's ending.

use std::ffi::{OsStr, OsString};
use std::fmt::Display;
use std::fs::{File, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, fchown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use berth_ledger::{Exit, Writer};
use berth_proto::v1::{self, ending::Cause, work::Readers};
use nix::libc;
use nix::sys::resource::{Resource::RLIMIT_NOFILE, getrlimit, setrlimit};
use nix::unistd::{AccessFlags, Pid, eaccess};
use prost::Message;

use super::Job;
use super::entry::Entry;
use super::environment::Environment;
use super::link::News;
use super::stdio::{Files, Opener, Plumbing};
use super::streams::Streams;
use crate::account::{Account, Refusal};
use crate::files::{self, Survives};
use crate::keeper::never_ran;
use crate::store::Source;

type Started<T> = Result<T, v1::Ending>;

/// Calls `started` with each task and its rank, also when a later one fails.
pub fn start(
    job: &Job,
    order: &v1::StepOrder,
    plumbing: &mut Plumbing,
    mut started: impl FnMut(Pid, u32),
) -> Started<()> {
    let work = order.work.as_ref().ok_or_else(|| fault("it came without its work"))?;
    work.validate().map_err(bad_work)?;
    let account =
        Account::admit(&job.plan.assignment.user, &job.plan.allowed_users).map_err(|refusal| match refusal {
            Refusal::LookUp(..) => fault(refusal),
            _ => bad_work(refusal),
        })?;
    let environment = Environment::new(&job.plan, order, work, &account);
    let commands = command_lines(job, work, &account)?;
    let entry = Arc::new(Entry::new(&job.plan, account.clone()).map_err(fault)?);
    // Three descriptors for each task can pass the usual limit, which the tasks get back.
    getrlimit(RLIMIT_NOFILE).and_then(|(_, most)| setrlimit(RLIMIT_NOFILE, most, most)).map_err(fault)?;
    let prepare = || {
        let entered = std::env::set_current_dir(&work.directory);
        entered.map_err(|cause| bad_work(format!("cannot enter the directory {:?}: {cause}", work.directory)))?;
        // Of nodes that share a file, none may take it from under another.
        let is_alone = order.total_tasks as usize <= order.tasks.len();
        let mut opener = Opener::new(job.plan.assignment.replace_files && is_alone);
        let prepare = |task: &v1::Task| {
            let files = open_files(&mut opener, &job.plan.assignment, order, work, task).map_err(bad_work)?;
            let words = commands.get(task.command as usize).ok_or_else(|| fault("a task has no command"))?;
            Ok((find_program(&words[0], environment.search_path())?, words, files))
        };
        order.tasks.iter().map(prepare).collect::<Started<Vec<_>>>()
    };
    let prepared = account.act(prepare).map_err(fault)??;
    if order.log_files.is_none() {
        let spool = job.folder.spool(order.number).create().map_err(fault)?;
        plumbing.streams = Streams::spooled(spool, order.tasks.len() as u32);
    }
    plumbing
        .input
        .listen(&job.folder.input(order.number))
        .map_err(|cause| fault(format!("cannot take input: {cause}")))?;
    let source = Source { user: account.name.clone(), files: order.log_files.clone() };
    files::replace(&job.folder.source(order.number), &source.encode_to_vec(), Survives::Restart).map_err(fault)?;
    News::Output.send();

    for (local_rank, (task, (program, words, files))) in order.tasks.iter().zip(prepared).enumerate() {
        if !work.script.is_empty() {
            plumbing.script_errors = files[1].as_ref().map(File::try_clone).transpose().map_err(fault)?;
        }
        let terminal = work.terminal.filter(|_| task.rank == 0 && order.log_files.is_none());
        let reads = work.readers() == Readers::All || work.readers() == Readers::First && task.rank == 0;
        if work.label_lines {
            let width = order.total_tasks.saturating_sub(1).to_string().len();
            plumbing.streams.label = format!("{:width$}: ", task.rank);
        }
        let connected = match terminal {
            Some(size) => plumbing.connect_terminal(&account, size),
            None => plumbing.connect(&account, reads && work.terminal.is_none(), files),
        };
        let [stdin, stdout, stderr] = connected.map_err(fault)?;
        let mut command = Command::new(&program);
        command.arg0(&words[0]).args(&words[1..]).env_clear().envs(environment.of_task(local_rank, task));
        command.stdin(stdin).stdout(stdout).stderr(stderr);
        entry.clone().attach(&mut command, &job.plan.cpus_of(task), terminal.is_some());
        let child = command.spawn().map_err(|cause| cannot_run(&words[0], &cause))?;
        started(Pid::from_raw(child.id() as i32), task.rank);
    }
    Ok(())
}

/// A batch job's files, or a task's own.
fn open_files(
    opener: &mut Opener,
    assignment: &v1::Assignment,
    order: &v1::StepOrder,
    work: &v1::Work,
    task: &v1::Task,
) -> Result<Files, String> {
    if let Some(v1::LogFiles { stdout, stderr, append }) = &order.log_files {
        // Of nodes that share a file, none may empty it: another may have written already.
        let is_shared = order.total_tasks as usize > order.tasks.len();
        return opener.open([stdout, if stderr.is_empty() { stdout } else { stderr }], *append || is_shared);
    }
    let patterns = work.task_files.clone().unwrap_or_default();
    let writer = Writer {
        id: assignment.id.unwrap_or_default().allocation,
        user: &assignment.user,
        name: &assignment.name,
        step: Some(order.slurm_number),
        node: assignment.share.as_ref().map(|share| share.name.as_str()),
        node_number: order.node_rank,
        rank: task.rank,
        task: assignment.array_task.map(Into::into),
        is_whole_array: false,
    };
    opener.open([&writer.expand(&patterns.stdout), &writer.expand(&patterns.stderr)], patterns.append)
}

fn bad_work(detail: impl Display) -> v1::Ending {
    never_ran(Cause::BadWork, detail.to_string())
}

fn fault(detail: impl Display) -> v1::Ending {
    never_ran(Cause::NodeFault, detail.to_string())
}

/// With the statuses that a shell gives.
fn cannot_run(program: &OsStr, cause: &io::Error) -> v1::Ending {
    let detail = format!("cannot run {program:?}: {cause}");
    match cause.raw_os_error() {
        Some(libc::EAGAIN | libc::ENOMEM | libc::EMFILE | libc::ENFILE | Entry::FAILED) => fault(detail),
        _ => {
            let status = if cause.kind() == ErrorKind::NotFound { 127 } else { 126 };
            v1::Ending { exit: Some(Exit::Code(status).into()), ..bad_work(detail) }
        }
    }
}

/// A script's interpreter is started directly, as the kernel would, so the data folder may be mounted `noexec`.
fn command_lines(job: &Job, work: &v1::Work, account: &Account) -> Started<Vec<Vec<OsString>>> {
    let arguments = work.arguments.iter().map(OsString::from);
    let Some(script) = work.script.strip_prefix(b"#!") else {
        return Ok(work.commands().map(|words| words.iter().map(OsString::from).collect()).collect());
    };
    let path = &job.script;
    write_script(path, &work.script, account)
        .map_err(|cause| fault(format!("cannot write {}: {cause}", path.display())))?;
    account.act(|| File::open(path)).flatten().map_err(|cause| {
        let (user, path) = (&account.name, path.display());
        fault(format!("{user} cannot read {path}: {cause}; let users pass through the folders above it"))
    })?;
    let line = script.split(|&byte| byte == b'\n').next().unwrap_or_default().trim_ascii();
    let (interpreter, option) = line.split_at(line.iter().position(u8::is_ascii_whitespace).unwrap_or(line.len()));
    let option = Some(option.trim_ascii()).filter(|option| !option.is_empty());
    let start = [interpreter].into_iter().chain(option).map(|word| OsStr::from_bytes(word).into());
    Ok(vec![start.chain([path.into()]).chain(arguments).collect()])
}

fn write_script(path: &Path, script: &[u8], account: &Account) -> io::Result<()> {
    let mut file = files::private().create_new(true).open(path)?;
    file.write_all(script)?;
    file.set_permissions(Permissions::from_mode(0o500))?;
    fchown(file, Some(account.uid.as_raw()), None)
}

/// `execvp` would report a missing command as "permission denied" if any folder of the path is closed to the user.
fn find_program(name: &OsStr, search_path: &OsStr) -> Started<PathBuf> {
    if name.as_bytes().contains(&b'/') {
        return Ok(name.into());
    }
    let candidates = std::env::split_paths(search_path).map(|folder| Path::new(".").join(folder).join(name));
    let found: Vec<_> = candidates.filter(|path| path.is_file()).collect();
    let best = found.iter().find(|path| eaccess(*path, AccessFlags::X_OK).is_ok()).or(found.first());
    best.cloned().ok_or_else(|| cannot_run(name, &io::Error::new(ErrorKind::NotFound, "command not found")))
}
