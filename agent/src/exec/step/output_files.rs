//! Opening the files that a step's tasks write to. It runs [as the user](super::as_user).

use std::collections::BTreeMap;
use std::fs::{self, File, OpenOptions};
use std::io;
use std::os::unix::fs::OpenOptionsExt;

use berth_ledger::LogPathContext;
use berth_proto::v1;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::libc;
use tempfile::NamedTempFile;

/// Standard output and error, where they go to files.
pub type Files = [Option<File>; 2];

#[derive(Debug, thiserror::Error)]
#[error("cannot write to {path:?}: {cause}")]
pub struct OpenError {
    path: String,
    cause: io::Error,
}

/// Opens each path once, however many streams name it.
pub struct Opener<'a> {
    assignment: &'a v1::Assignment,
    order: &'a v1::StepOrder,
    /// A batch job's paths, or the patterns of each task's own.
    names: v1::LogFiles,
    /// What a file already holds is kept, and not truncated.
    keeps_content: bool,
    /// A new file takes the place of the old, so that whoever still has that one open cannot write to it.
    replaces: bool,
    opened: BTreeMap<String, File>,
}

impl<'a> Opener<'a> {
    pub fn new(assignment: &'a v1::Assignment, order: &'a v1::StepOrder, work: &v1::Work) -> Self {
        let names = order.log_files.clone().or_else(|| work.task_files.clone()).unwrap_or_default();
        // When nodes share a file, none may empty or replace it, because another may have written to it already.
        let spans_nodes = order.spans_nodes();
        let is_shared = spans_nodes && order.log_files.is_some();
        let continues_earlier_run = assignment.id.unwrap_or_default().number > 1 && !work.truncate_on_rerun;
        let keeps_content = names.append || is_shared || continues_earlier_run;
        // A file that the user asked to append to may be in use by other jobs too.
        let replaces = assignment.replace_files && !spans_nodes && !names.append;
        Self { assignment, order, names, keeps_content, replaces, opened: BTreeMap::new() }
    }

    pub fn open(&mut self, task: &v1::Task) -> Result<Files, OpenError> {
        let [stdout, stderr] = self.paths(task);
        let mut open = |path: &str| {
            let opened = (!path.is_empty()).then(|| self.open_once(path)).transpose();
            opened.map_err(|cause| OpenError { path: path.into(), cause })
        };
        Ok([open(&stdout)?, open(&stderr)?])
    }

    /// The paths of a task's standard output and error. An empty path means no file.
    fn paths(&self, task: &v1::Task) -> [String; 2] {
        let (assignment, order, v1::LogFiles { stdout, stderr, .. }) = (self.assignment, self.order, &self.names);
        if order.log_files.is_some() {
            return [stdout, if stderr.is_empty() { stdout } else { stderr }].map(String::clone);
        }
        let context = LogPathContext {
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
        [stdout, stderr].map(|pattern| context.expand(pattern))
    }

    fn open_once(&mut self, path: &str) -> io::Result<File> {
        if !self.opened.contains_key(path) {
            if self.replaces {
                // If it cannot be replaced, it is opened as usual.
                let _ = replace(path, self.keeps_content);
            }
            // Without O_NONBLOCK, opening a FIFO that nobody reads would never return.
            let flags = libc::O_NONBLOCK | libc::O_NOCTTY | if self.keeps_content { 0 } else { libc::O_TRUNC };
            let file = OpenOptions::new().append(true).create(true).custom_flags(flags).open(path)?;
            fcntl(&file, FcntlArg::F_SETFL(OFlag::O_APPEND))?;
            self.opened.insert(path.into(), file);
        }
        self.opened[path].try_clone()
    }
}

/// Puts a copy, or an empty file, with the same mode in place of a regular one. A link to it stays a link.
fn replace(path: &str, copies: bool) -> io::Result<()> {
    let target = fs::canonicalize(path)?;
    let old = fs::metadata(&target)?;
    if old.is_file() && !old.permissions().readonly() {
        let mut new = NamedTempFile::new_in(target.parent().unwrap_or(&target))?;
        if copies {
            // Only its present length is copied, since a process that still writes to it may be faster than the copy.
            io::copy(&mut io::Read::take(File::open(&target)?, old.len()), new.as_file_mut())?;
        }
        new.as_file().set_permissions(old.permissions())?;
        new.persist(&target)?;
    }
    Ok(())
}
