//! Checks what a job is to run, and where its output goes.

use berth_ledger::LogPaths;
use prost::Message;

use super::InvalidMessage;
use crate::{MAX_WORK_BYTES, v1};

impl From<&LogPaths> for v1::LogFiles {
    fn from(paths: &LogPaths) -> Self {
        Self { stdout: paths.stdout.clone(), stderr: paths.stderr.clone().unwrap_or_default(), append: paths.append }
    }
}

fn check_path(field: &str, path: &str) -> Result<(), InvalidMessage> {
    const MAX_PATH_BYTES: usize = 4096;
    if path.len() > MAX_PATH_BYTES || path.contains('\0') {
        return Err(InvalidMessage::field(
            field,
            format_args!("a path has at most {MAX_PATH_BYTES} bytes, and no NUL"),
        ));
    }
    Ok(())
}

impl v1::LogFiles {
    pub fn validate(&self) -> Result<(), InvalidMessage> {
        check_path("log_files.stdout", &self.stdout)?;
        check_path("log_files.stderr", &self.stderr)
    }

    /// Relative paths will start at `directory`.
    pub fn decode(self, directory: String) -> LogPaths {
        let stdout = if self.stdout.is_empty() { LogPaths::DEFAULT_STDOUT.to_owned() } else { self.stdout };
        let stderr = Some(self.stderr).filter(|path| !path.is_empty());
        LogPaths { directory, stdout, stderr, append: self.append }
    }
}

impl v1::Work {
    /// Its own arguments, then each further command.
    pub fn commands(&self) -> impl Iterator<Item = &[String]> {
        [&self.arguments[..]].into_iter().chain(self.further_commands.iter().map(|command| &command.arguments[..]))
    }

    /// Refuses what no node could start.
    pub fn validate(&self) -> Result<(), InvalidMessage> {
        let size = self.encoded_len();
        check_path("the working directory", &self.directory)?;
        self.task_files.as_ref().map(v1::LogFiles::validate).transpose()?;
        let bad_variable =
            |(name, value): &(&String, &String)| name.is_empty() || name.contains(['=', '\0']) || value.contains('\0');
        let cause = if size > MAX_WORK_BYTES {
            format!("the script, arguments and environment take {size} bytes; the limit is {MAX_WORK_BYTES}")
        } else if self
            .commands()
            .skip(usize::from(!self.script.is_empty()))
            .any(|words| words.first().is_none_or(String::is_empty))
        {
            "there is no command to run".to_owned()
        } else if !self.script.is_empty() && !self.script.starts_with(b"#!") {
            "a script must start with a line such as #!/bin/bash".to_owned()
        } else if self.commands().flatten().any(|argument| argument.contains('\0')) {
            "an argument has a NUL byte".to_owned()
        } else if let Some((name, _)) = self.environment.iter().find(bad_variable) {
            format!("the variable {name:?} has an empty name, a NUL byte, or '=' in its name")
        } else if let Some(umask @ 0o1000..) = self.umask {
            format!("the umask is {umask:04o}; give 0 to 0777")
        } else if !self.directory.starts_with('/') {
            format!("the working directory, {:?}, is not an absolute path", self.directory)
        } else {
            return Ok(());
        };
        Err(InvalidMessage(cause))
    }
}
