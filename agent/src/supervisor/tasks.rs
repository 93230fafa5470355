//! Starting a step's tasks as their user. A failure is the step's ending.

use std::ffi::{OsStr, OsString};
use std::fmt::Display;
use std::fs::{File, OpenOptions, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt, fchown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use berth_ledger::Exit;
use berth_proto::v1::{self, ending::Cause};
use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::libc;
use nix::sys::resource::{Resource::RLIMIT_NOFILE, getrlimit, setrlimit};
use nix::sys::signal::SigSet;
use nix::unistd::{AccessFlags, Pid, eaccess};
use prost::Message;

use super::Job;
use super::environment::Environment;
use super::link::News;
use super::streams::Streams;
use crate::account::{Account, Refusal};
use crate::files::{self, Survives};
use crate::keeper::never_ran;
use crate::spool::Stream;
use crate::store::Source;

type Started<T> = Result<T, v1::Ending>;

/// Calls `started` for each task, also when a later one fails.
pub fn start(job: &Job, order: &v1::StepOrder, streams: &mut Streams, mut started: impl FnMut(Pid)) -> Started<()> {
    let work = order.work.as_ref().ok_or_else(|| fault("it came without its work"))?;
    work.validate().map_err(bad_work)?;
    let account =
        Account::admit(&job.plan.assignment.user, &job.plan.allowed_users).map_err(|refusal| match refusal {
            Refusal::LookUp(..) => fault(refusal),
            _ => bad_work(refusal),
        })?;
    let environment = Environment::new(&job.plan.assignment, order, work, &account);
    let commands = command_lines(job, work, &account)?;
    let prepare = || {
        let entered = std::env::set_current_dir(&work.directory);
        entered.map_err(|cause| bad_work(format!("cannot enter the directory {:?}: {cause}", work.directory)))?;
        let logs = order.log_files.as_ref().map(open_logs).transpose()?;
        let program = |task: &v1::Task| {
            let words = commands.get(task.command as usize).ok_or_else(|| fault("a task has no command"))?;
            Ok((find_program(&words[0], environment.search_path())?, words))
        };
        Ok((logs, order.tasks.iter().map(program).collect::<Started<Vec<_>>>()?))
    };
    let (logs, programs) = account.act(prepare).map_err(fault)??;
    if logs.is_none() {
        *streams = Streams::spooled(job.folder.spool(order.number).create().map_err(fault)?, order.tasks.len() as u32);
    }
    let source = Source { user: account.name.clone(), files: order.log_files.clone() };
    files::replace(&job.folder.source(order.number), &source.encode_to_vec(), Survives::Restart).map_err(fault)?;
    News::Output.send();

    // Two pipes for each task can pass the usual limit on descriptors, which the tasks get back.
    let (usual, most) = getrlimit(RLIMIT_NOFILE).map_err(fault)?;
    setrlimit(RLIMIT_NOFILE, most, most).map_err(fault)?;
    for (local_rank, (task, (program, words))) in order.tasks.iter().zip(programs).enumerate() {
        let cpus = job.plan.cpus_of(task);
        pin(&cpus).map_err(|cause| fault(format!("cannot pin a task to CPUs {cpus:?}: {cause}")))?;
        let [stdout, stderr] = match &logs {
            Some(logs) => logs.each_ref().map(|log| log.try_clone().map(OwnedFd::from)),
            None => [Stream::Stdout, Stream::Stderr].map(|stream| pipe_for(&account, streams, stream)),
        };
        let mut command = Command::new(&program);
        command.arg0(&words[0]).args(&words[1..]).env_clear().envs(environment.of_task(local_rank, task));
        command.stdin(Stdio::null()).stdout(stdout.map_err(fault)?).stderr(stderr.map_err(fault)?);
        // In a group of its own, a task's `kill 0` cannot reach the supervisor.
        command.process_group(0);
        let account = account.clone();
        let enter = move || {
            setrlimit(RLIMIT_NOFILE, usual, most)?;
            SigSet::empty().thread_set_mask()?;
            Ok(account.assume()?)
        };
        // SAFETY: `enter` makes only system calls.
        let task = unsafe { command.pre_exec(enter) }.spawn().map_err(|cause| cannot_run(&words[0], &cause))?;
        started(Pid::from_raw(task.id() as i32));
    }
    pin(&job.plan.cpus).map_err(fault)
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
        Some(libc::EAGAIN | libc::ENOMEM | libc::EMFILE | libc::ENFILE) => fault(detail),
        _ => {
            let status = if cause.kind() == ErrorKind::NotFound { 127 } else { 126 };
            v1::Ending { exit: Some(Exit::Code(status).into()), ..bad_work(detail) }
        }
    }
}

/// Pins this process, and so its tasks. The C library's set holds only 1,024 CPUs.
fn pin(cpus: &[u32]) -> nix::Result<()> {
    const BITS: usize = libc::c_ulong::BITS as usize;
    let Some(&last) = cpus.iter().max() else { return Ok(()) };
    let mut mask: Vec<libc::c_ulong> = vec![0; last as usize / BITS + 1];
    cpus.iter().for_each(|&cpu| mask[cpu as usize / BITS] |= 1 << (cpu as usize % BITS));
    // SAFETY: the mask has the size given.
    Errno::result(unsafe { libc::syscall(libc::SYS_sched_setaffinity, 0, size_of_val(&mask[..]), mask.as_ptr()) })
        .map(drop)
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

/// The user owns it, or `> /dev/stderr` in the task would be denied.
fn pipe_for(account: &Account, streams: &mut Streams, stream: Stream) -> io::Result<OwnedFd> {
    let pipe = streams.pipe(stream)?;
    fchown(&pipe, Some(account.uid.as_raw()), None)?;
    Ok(pipe.into())
}

fn open_logs(paths: &v1::LogFiles) -> Started<[File; 2]> {
    let open = |path: &String| {
        // Without O_NONBLOCK, opening a FIFO that nobody reads would never return.
        let flags = libc::O_NONBLOCK | libc::O_NOCTTY | if paths.append { 0 } else { libc::O_TRUNC };
        let file = OpenOptions::new().append(true).create(true).custom_flags(flags).open(path);
        let blocking = file.and_then(|file| Ok(fcntl(&file, FcntlArg::F_SETFL(OFlag::O_APPEND)).map(|_| file)?));
        blocking.map_err(|cause| bad_work(format!("cannot write to {path:?}: {cause}")))
    };
    let stdout = open(&paths.stdout)?;
    let stderr = if paths.stderr.is_empty() { stdout.try_clone().map_err(fault)? } else { open(&paths.stderr)? };
    Ok([stdout, stderr])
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
