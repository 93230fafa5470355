//! Checks what a job is to run, and where its output goes.

use berth_ledger::LogPaths;
use prost::Message;

use super::{InvalidMessage, InvalidWork};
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
    /// Each command with its arguments: first `arguments`, then each of `further_commands`.
    pub fn commands(&self) -> impl Iterator<Item = &[String]> {
        [&self.arguments[..]].into_iter().chain(self.further_commands.iter().map(|command| &command.arguments[..]))
    }

    /// Refuses what no node could start.
    pub fn validate(&self) -> Result<(), InvalidMessage> {
        check_path("the working directory", &self.directory)?;
        if let Some(files) = &self.task_files {
            files.validate()?;
        }
        Ok(self.check_runnable()?)
    }

    fn check_runnable(&self) -> Result<(), InvalidWork> {
        let size = self.encoded_len();
        if size > MAX_WORK_BYTES {
            return Err(InvalidWork::TooLarge { size });
        }
        // With a script, the first list holds the script's arguments, and may be empty.
        let has_script = !self.script.is_empty();
        if self.commands().skip(has_script.into()).any(|words| words.first().is_none_or(String::is_empty)) {
            return Err(InvalidWork::NoCommand);
        }
        if has_script && !self.script.starts_with(b"#!") {
            return Err(InvalidWork::NoInterpreter);
        }
        if self.commands().flatten().any(|argument| argument.contains('\0')) {
            return Err(InvalidWork::NulInArgument);
        }
        for (name, value) in &self.environment {
            if name.is_empty() || name.contains(['=', '\0']) || value.contains('\0') {
                return Err(InvalidWork::Variable { name: name.clone() });
            }
        }
        if let Some(umask @ 0o1000..) = self.umask {
            return Err(InvalidWork::Umask { umask });
        }
        if !self.directory.starts_with('/') {
            return Err(InvalidWork::RelativeDirectory { path: self.directory.clone() });
        }
        Ok(())
    }
}
