//! Turns flags and scripts into the messages that ask for an allocation.

use std::ffi::OsString;
use std::fmt::Display;
use std::path::Path;

use berth_formats::options::{JobFlags, ResolvedJob};
use berth_formats::script::{self, Script};
use berth_ledger::JobName;
use berth_proto::v1;
use jiff::ZonedDateTime;
use nix::sys::stat::{Mode, umask};

use crate::connection::client_file;
use crate::connection::session::Session;
use crate::failure::{Context, Failure, Result};
use crate::files;
use crate::terminal;

/// A shell changes these from one command to the next, which would make a retry a different request.
const VOLATILE_VARIABLES: [&str; 3] = ["_", "OLDPWD", "SHLVL"];

/// Resolves the flags into a job, and prints their warnings.
pub fn resolve(flags: &JobFlags, now: &ZonedDateTime) -> Result<ResolvedJob> {
    resolve_over(flags.clone(), JobFlags::default(), now)
}

/// Resolves the command line's flags, which override a script's. Asking for 0 GPUs is allowed in a script, since
/// generated scripts do so, but on the command line it is refused as a likely mistake.
pub fn resolve_over(flags: JobFlags, script: JobFlags, now: &ZonedDateTime) -> Result<ResolvedJob> {
    if let Some(flag) = flags.zero_gpu_flag() {
        return Err(Failure::usage(format_args!("{flag} asks for 0 GPUs; give at least 1, or leave it out for none")));
    }
    let job = flags.overriding(script).resolve(now).map_err(|error| Failure::usage_if(error.is_malformed(), error))?;
    job.warnings.iter().for_each(terminal::warn);
    Ok(job)
}

/// Parses a batch script, and prints its warnings.
pub fn parse_script(bytes: &[u8], name: impl Display) -> Result<Script> {
    let script = script::parse(bytes).map_err(|error| Failure::usage_if(error.is_malformed(), error).at(&name))?;
    terminal::warn_about(name, &script.warnings);
    Ok(script)
}

/// Warns that each flag marked `true` is ignored, and says why.
pub fn warn_ignored<const N: usize>(flags: [(&str, bool); N], why: &str) {
    for (flag, _) in flags.into_iter().filter(|(_, given)| *given) {
        terminal::warn(format_args!("{flag} is ignored: {why}"));
    }
}

/// Warns of the flags that say how a command runs, for a request that has no command.
pub fn warn_ignored_work_flags(job: &ResolvedJob, now: &ZonedDateTime, why: &str) -> Result<()> {
    let defaults = resolve(&JobFlags::default(), now)?;
    let flags = [
        ("--output", job.stdout.is_some()),
        ("--error", job.stderr.is_some()),
        ("--open-mode", job.append || job.truncate),
        ("--kill-on-bad-exit", job.kill_on_bad_exit.is_some()),
        ("--chdir", job.directory.is_some()),
        ("--export", job.export != defaults.export),
    ];
    warn_ignored(flags, why);
    Ok(())
}

/// The script that `--wrap` stands for.
pub fn wrap_script(command: &str) -> Vec<u8> {
    format!("#!/bin/sh\n{command}\n").into_bytes()
}

/// A job is named after its command or script, unless a flag names it.
///
/// Every user can see the name. A word that is neither a file nor spelled like a program may be an assignment, a URL or
/// a whole command line. Those may hold secrets, so such a word is not used as a name.
pub fn job_name(job: &ResolvedJob, path: &str) -> Option<JobName> {
    let is_plain = path.chars().all(|c| c.is_alphanumeric() || "/._+-".contains(c));
    let path = Some(Path::new(path)).filter(|path| is_plain || path.is_file());
    job.name.clone().or_else(|| path?.file_name()?.to_str()?.parse().ok())
}

pub fn build_work(session: &Session, job: &ResolvedJob, script: Vec<u8>, arguments: Vec<String>) -> Result<v1::Work> {
    let directory = match &job.directory {
        Some(directory) => files::absolute(Path::new(directory))?,
        None => std::env::current_dir().context("cannot find the working directory")?,
    };
    let Ok(directory) = directory.into_os_string().into_string() else {
        return Err(Failure::usage("the working directory: its name is not UTF-8"));
    };
    let mut environment = job.export.apply(stable_variables(std::env::vars_os()));
    // Pass the client file on, so that `berth` inside the job talks to the same cluster.
    if let Some(file) = session.client_file_for_jobs.as_deref().and_then(Path::to_str) {
        environment.insert(client_file::CONFIG_VARIABLE.into(), file.into());
    }
    let is_script = !script.is_empty();
    warn_ignored([("--kill-on-bad-exit", is_script && job.kill_on_bad_exit.is_some())], "a script is a single task");
    let stops_on_failure = !is_script && job.kill_on_bad_exit.unwrap_or(true);

    let work = v1::Work {
        script,
        arguments,
        environment,
        directory,
        stops_on_failure,
        umask: Some(own_umask()),
        truncate_on_rerun: job.truncate,
        ..Default::default()
    };
    work.validate().map_err(Failure::usage)?;
    Ok(work)
}

/// The only way to read the umask is to set it, so this sets it and then puts it back.
fn own_umask() -> u32 {
    let own = umask(Mode::S_IRWXG | Mode::S_IRWXO);
    umask(own);
    own.bits()
}

fn stable_variables(all: impl IntoIterator<Item = (OsString, OsString)>) -> Vec<(String, String)> {
    let text = |(name, value): (OsString, OsString)| match name.to_str().zip(value.to_str()) {
        Some((name, value)) => Some((name.to_owned(), value.to_owned())),
        None => {
            terminal::warn(format_args!("the variable {} is not UTF-8, so the job does not get it", name.display()));
            None
        }
    };
    all.into_iter().filter_map(text).filter(|(name, _)| !VOLATILE_VARIABLES.contains(&name.as_str())).collect()
}

/// Warns that a forecast ignores dependencies, since it cannot know when or how other jobs will end.
pub fn warn_of_unplanned_dependencies(request: Option<&v1::Request>) {
    if request.and_then(|request| request.terms.as_ref()).is_some_and(|terms| !terms.dependencies.is_empty()) {
        terminal::warn("this is when it would start if its dependencies were met now");
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::ffi::OsStringExt;

    use super::*;

    #[test]
    fn volatile_and_binary_variables_are_left_out() {
        let all = [("PATH", &b"/bin"[..]), ("SHLVL", b"2"), ("_", b"/bin/berth"), ("LATIN", b"caf\xe9")];
        let all = all.map(|(name, value)| (name.into(), OsString::from_vec(value.to_vec())));
        assert_eq!(stable_variables(all), [("PATH".to_owned(), "/bin".to_owned())]);
    }
}
