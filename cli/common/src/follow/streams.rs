//! Decides from the flags where a command's input comes from, and where its output and errors go.

use std::fs::OpenOptions;
use std::io::stdin;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::Arc;

use berth_formats::options::ResolvedJob;
use berth_ledger::LogPathContext;
use berth_proto::v1;
use berth_proto::v1::work::Readers;
use nix::sys::stat::{SFlag, fstat, makedev};

use super::sink::Sink;
use crate::failure::{Context, Failure, Result};
use crate::global_flags::GlobalFlags;
use crate::submit::job_paths;
use crate::terminal;

#[derive(Default)]
pub struct Streams {
    pub readers: Readers,
    pub terminal: bool,
    pub names_failed_tasks: bool,
    pub writes_to_file: bool,
    /// The file patterns for output and for errors. An empty one means no file.
    patterns: [String; 2],
    append: bool,
    truncate: bool,
    directory: String,
}

impl Streams {
    pub fn new(terminal: bool, input: Option<&str>) -> Result<Self> {
        let readers = match input.map(str::to_ascii_lowercase).as_deref() {
            Some(_) if terminal => {
                return Err(Failure::usage("--pty and --input exclude each other; give one of them"));
            }
            None | Some("all") => Readers::All,
            Some("0") => Readers::First,
            Some("none") => Readers::Unspecified,
            Some(_) => return Err(Failure::usage("--input: give all, 0 or none; for a file, redirect it with <")),
        };
        let readers = if has_no_input() { Readers::Unspecified } else { readers };
        Ok(Self { readers, terminal, ..Self::default() })
    }

    pub fn with_files(self, job: &ResolvedJob) -> Result<Self> {
        if self.terminal && (job.stdout.is_some() || job.stderr.is_some()) {
            return Err(Failure::usage(
                "--pty sends the output to this terminal, so --output and --error cannot be given",
            ));
        }
        // Errors join the output unless they have a file of their own.
        let patterns = [job.stdout.as_ref(), job.stderr.as_ref().or(job.stdout.as_ref())];
        Ok(Self {
            writes_to_file: job.stdout.is_some(),
            patterns: patterns.map(|pattern| pattern.cloned().unwrap_or_default()),
            append: job.append,
            truncate: job.truncate,
            ..self
        })
    }

    /// Adds the streams to the work. As in Slurm, a file for each task or node is written on that node, and a single
    /// file for all of them is written by this process.
    pub fn add_to(&mut self, work: v1::Work) -> v1::Work {
        self.directory.clone_from(&work.directory);
        let [stdout, stderr] = self.patterns.each_mut().map(|pattern| {
            if LogPathContext::differs_per_task(pattern) { std::mem::take(pattern) } else { String::new() }
        });
        let task_files = Some(v1::LogFiles { stdout, stderr, append: self.append });
        let task_files = task_files.filter(|files| !files.stdout.is_empty() || !files.stderr.is_empty());
        v1::Work { readers: self.readers.into(), terminal: self.terminal.then(terminal::size), task_files, ..work }
    }

    pub fn sink(&self, global: &GlobalFlags, allocation: &v1::Allocation, step: u32) -> Result<Sink> {
        let context = job_paths::step_path_context(allocation, step);
        // A job that runs again keeps what its last run wrote.
        let appends = self.append || allocation.attempt > 1 && !self.truncate;
        let open = |pattern: &String| {
            let path = Path::new(&self.directory).join(context.expand(pattern));
            let flags = if appends { 0 } else { nix::libc::O_TRUNC };
            let file = OpenOptions::new().append(true).create(true).custom_flags(flags).open(&path);
            file.map(Arc::new).context(format_args!("cannot write to {}", path.display()))
        };
        let [stdout, stderr] =
            self.patterns.each_ref().map(|pattern| (!pattern.is_empty()).then(|| open(pattern)).transpose());
        Ok(Sink::Plain { files: [stdout?, stderr?], spare_stdout: global.json })
    }
}

/// Whether standard input is `/dev/null` or closed, in which case nothing needs to be sent to any node.
pub fn has_no_input() -> bool {
    let is_null = |found: nix::libc::stat| {
        found.st_mode & SFlag::S_IFMT.bits() == SFlag::S_IFCHR.bits() && found.st_rdev == makedev(1, 3)
    };
    fstat(stdin()).map_or(true, is_null)
}
