//! Slurm's job flags, from a command line or a script. Each is honoured, refused, or ignored with a warning.

mod amounts;
mod constraint;
mod export;
mod gpus;
mod layout;
mod resolve;
mod terms;
mod unsupported;

use std::fmt::Display;

use berth_ledger::{InvalidRequest, JobName, RequestSpec};

pub use export::{Export, split_assignment};
use layout::LayoutFlags;
pub use resolve::parse_zero_or_one;
use terms::TermsFlags;
pub(crate) use terms::parse_array;
pub use terms::{parse_signal, parse_target};
use unsupported::Unsupported;

const RESOURCES: &str = "Resources";
const PLACE: &str = "Where";
const TIME: &str = "When";
const JOB: &str = "The job";

// The flags as written; nothing is checked before `resolve`. A doc comment would replace commands' descriptions.
#[derive(clap::Args, Clone, Debug, Default)]
pub struct JobFlags {
    /// Number of nodes, or a range such as 2-4
    #[arg(short = 'N', long, value_name = "N", allow_negative_numbers = true, help_heading = RESOURCES)]
    nodes: Option<String>,
    /// Number of tasks
    #[arg(short = 'n', long, value_name = "N", allow_negative_numbers = true, help_heading = RESOURCES)]
    ntasks: Option<String>,
    /// Tasks on each node; with -n, the most on any node
    #[arg(long, alias = "tasks-per-node", value_name = "N", allow_negative_numbers = true, help_heading = RESOURCES)]
    ntasks_per_node: Option<String>,
    /// CPUs (hardware threads) for each task
    #[arg(short = 'c', long, value_name = "N", allow_negative_numbers = true, help_heading = RESOURCES)]
    cpus_per_task: Option<String>,
    /// CPUs for each GPU
    #[arg(long, value_name = "N", allow_negative_numbers = true, help_heading = RESOURCES)]
    cpus_per_gpu: Option<String>,
    /// GPUs in all, such as 4 or h100:4
    #[arg(short = 'G', long, value_name = "[TYPE:]N", allow_negative_numbers = true, help_heading = RESOURCES)]
    gpus: Option<String>,
    /// GPUs on each node
    #[arg(long, value_name = "[TYPE:]N", allow_negative_numbers = true, help_heading = RESOURCES)]
    gpus_per_node: Option<String>,
    /// GPUs for each task
    #[arg(short = 'g', long, value_name = "[TYPE:]N", allow_negative_numbers = true, help_heading = RESOURCES)]
    gpus_per_task: Option<String>,
    /// GPUs on each socket that the tasks use; needs --sockets-per-node
    #[arg(long, value_name = "[TYPE:]N", allow_negative_numbers = true, help_heading = RESOURCES)]
    gpus_per_socket: Option<String>,
    /// enforce-binding uses only cores near the GPUs; otherwise those are only preferred
    #[arg(long, value_name = "FLAG", help_heading = RESOURCES)]
    gres_flags: Option<String>,
    /// GPUs on each node, such as gpu:2, gpu:h100:2 or gpu:a100:1,gpu:t4:1
    #[arg(long, value_name = "gpu[:TYPE][:N]", help_heading = RESOURCES)]
    gres: Option<String>,
    /// Memory on each node, in MiB or with a unit (64G); 0 is all of it
    #[arg(long, value_name = "SIZE", allow_negative_numbers = true, help_heading = RESOURCES)]
    mem: Option<String>,
    /// Memory for each CPU
    #[arg(long, value_name = "SIZE", allow_negative_numbers = true, help_heading = RESOURCES)]
    mem_per_cpu: Option<String>,
    /// Memory for each GPU
    #[arg(long, value_name = "SIZE", allow_negative_numbers = true, help_heading = RESOURCES)]
    mem_per_gpu: Option<String>,
    /// Whole nodes, with all of their CPUs and GPUs
    #[arg(long, value_name = "job", num_args = 0..=1, require_equals = true, default_missing_value = "job")]
    #[arg(help_heading = RESOURCES)]
    exclusive: Option<String>,

    #[command(flatten)]
    layout: LayoutFlags,

    /// Use nodes of any of these partitions [default: any node]
    #[arg(short = 'p', long, value_name = "NAME,...", help_heading = PLACE)]
    partition: Option<String>,
    /// Use these nodes, such as gpu[01-04], and more if needed
    #[arg(short = 'w', long, value_name = "NODES", help_heading = PLACE)]
    nodelist: Option<String>,
    /// Keep off these nodes
    #[arg(short = 'x', long, value_name = "NODES", help_heading = PLACE)]
    exclude: Option<String>,
    /// Use nodes whose features meet this, such as ib&(a100|h100)
    #[arg(short = 'C', long, value_name = "FEATURES", help_heading = PLACE)]
    constraint: Option<String>,

    /// Time limit: minutes, 1:30:00, 2-00:00, 15m or 1.5h; 0 or inf is the longest allowed
    #[arg(short = 't', long, value_name = "LIMIT", allow_negative_numbers = true, help_heading = TIME)]
    time: Option<String>,
    /// Start no earlier than this: 16:00, "tomorrow 09:00", now+2h or RFC 3339
    #[arg(short = 'b', long, value_name = "TIME", help_heading = TIME)]
    begin: Option<String>,
    /// Start exactly then, or be refused with the earliest time that works
    #[arg(long, value_name = "TIME", help_heading = TIME)]
    at: Option<String>,
    /// End then, in place of a time limit; this fixes the start too
    #[arg(long, value_name = "TIME", help_heading = TIME)]
    until: Option<String>,

    /// A name to show in listings
    #[arg(short = 'J', long, alias = "job", value_name = "NAME", help_heading = JOB)]
    job_name: Option<String>,
    /// The directory to run in [default: the current one]
    #[arg(short = 'D', long, alias = "workdir", value_name = "DIR", help_heading = JOB)]
    chdir: Option<String>,
    /// File for the output; %j is the id, %x the name, %u the user, %N the first node
    // A list, because some of these may be Flux's `-o key=value`, which replaces no file.
    #[arg(short = 'o', long, value_name = "FILE", help_heading = JOB)]
    output: Vec<String>,
    /// File for standard error [default: with the output]
    #[arg(short = 'e', long, value_name = "FILE", help_heading = JOB)]
    error: Option<String>,
    /// What to do with files that exist: append or truncate [default: truncate, and append when a job runs again]
    #[arg(long, value_name = "MODE", help_heading = JOB)]
    open_mode: Option<String>,
    /// Environment to pass on: ALL, NONE, or a list of ALL, NAME and NAME=value [default: ALL]
    #[arg(long, value_name = "LIST", help_heading = JOB)]
    export: Option<String>,
    /// For `run`: give the first task a terminal
    #[arg(long, help_heading = JOB)]
    pty: bool,
    /// For `run`: which tasks read its standard input: all, 0 or none [default: all]
    #[arg(short = 'i', long, value_name = "TASKS", help_heading = JOB)]
    input: Option<String>,
    /// For `run` and jobspecs: 1 stops the other tasks when one fails, and 0 lets them go on [default: 1]
    #[arg(short = 'K', long, value_name = "0|1", num_args = 0..=1, require_equals = true, default_missing_value = "1")]
    #[arg(help_heading = JOB)]
    kill_on_bad_exit: Option<String>,

    #[command(flatten)]
    terms: TermsFlags,
    #[command(flatten)]
    unsupported: Unsupported,
}

/// What the flags come to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ResolvedJob {
    pub spec: RequestSpec,
    pub name: Option<JobName>,
    pub directory: Option<String>,
    /// This and `stderr` keep their `%` patterns.
    pub stdout: Option<String>,
    pub stderr: Option<String>,
    pub append: bool,
    /// `--open-mode=truncate` was given, which holds for a job that runs again too.
    pub truncate: bool,
    pub kill_on_bad_exit: Option<bool>,
    pub export: Export,
    pub warnings: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum FlagError {
    #[error("--{flag}: {cause}")]
    BadValue { flag: &'static str, cause: String },
    #[error("--{0} and --{1} exclude each other; give one of them")]
    Conflict(&'static str, &'static str),
    #[error("--{flag} is refused: {reason}")]
    Refused { flag: &'static str, reason: String },
    #[error(transparent)]
    Request(#[from] InvalidRequest),
}

impl FlagError {
    /// False only for a well-formed flag that this release refuses.
    pub fn is_malformed(&self) -> bool {
        !matches!(self, Self::Refused { .. })
    }
}

/// What is wrong with a value, before it is known whose value it is.
enum Fault {
    Malformed(String),
    Refused(String),
}

impl<E: Display> From<E> for Fault {
    fn from(cause: E) -> Self {
        Self::Malformed(cause.to_string())
    }
}

fn read<T, E: Into<Fault>>(
    flag: &'static str,
    value: &Option<String>,
    parse: impl FnOnce(&str) -> Result<T, E>,
) -> Result<Option<T>, FlagError> {
    value.as_deref().map(parse).transpose().map_err(|fault| match fault.into() {
        Fault::Malformed(cause) => FlagError::BadValue { flag, cause },
        Fault::Refused(reason) => FlagError::Refused { flag, reason },
    })
}

impl JobFlags {
    /// A command line over a script. A flag also replaces those that say the same thing in another form.
    pub fn overriding(self, mut base: Self) -> Self {
        let given = |forms: &[&Option<String>]| forms.iter().any(|form| form.is_some());
        if given(&[&self.mem, &self.mem_per_cpu, &self.mem_per_gpu]) {
            (base.mem, base.mem_per_cpu, base.mem_per_gpu) = (None, None, None);
        }
        if given(&[&self.time, &self.until]) {
            (base.time, base.until) = (None, None);
        }
        if given(&[&self.begin, &self.at]) {
            (base.begin, base.at) = (None, None);
        }
        if given(&[&self.cpus_per_task, &self.cpus_per_gpu]) {
            (base.cpus_per_task, base.cpus_per_gpu) = (None, None);
        }
        if given(&[&self.gres, &self.gpus_per_node]) {
            (base.gres, base.gpus_per_node) = (None, None);
        }
        base.layout.yield_to(&self.layout);
        self.after(base)
    }

    /// `--pty` and `--input`, which are refused unless the command takes them out.
    pub fn take_interactive(&mut self) -> (bool, Option<String>) {
        (std::mem::take(&mut self.pty), self.input.take())
    }

    pub(crate) fn without_interactive(mut self) -> Self {
        self.take_interactive();
        self
    }

    /// `--nodelist`, in place of any that was given, from the text of a file that may have comments.
    pub fn set_nodelist_from_file(&mut self, file: &str) -> Result<(), &'static str> {
        let lines = Vec::from_iter(file.split(['\r', '\n']).filter_map(|line| line.split('#').next()));
        let list = self.nodelist.insert(lines.join("\n"));
        if list.trim().is_empty() { Err("it names no node") } else { Ok(()) }
    }

    fn check_unsupported(&self) -> Result<(), FlagError> {
        let flag = [("pty", self.pty), ("input", self.input.is_some())].into_iter().find(|(_, given)| *given);
        let reason = "only `berth run` and `berth exec` have a terminal or an input; a script can redirect its own";
        flag.map_or_else(
            || self.unsupported.check(),
            |(flag, _)| Err(FlagError::Refused { flag, reason: reason.into() }),
        )
    }

    /// A flag that gives a GPU count of 0, which [`resolve`](Self::resolve) takes to mean no GPU.
    pub fn zero_gpu_flag(&self) -> Option<&'static str> {
        let counts = [
            ("--gpus", &self.gpus),
            ("--gpus-per-node", &self.gpus_per_node),
            ("--gpus-per-task", &self.gpus_per_task),
            ("--gpus-per-socket", &self.gpus_per_socket),
            ("--gres", &self.gres),
        ];
        let is_zero = |value: &String| value.rsplit(':').next().is_some_and(|count| count.trim().parse() == Ok(0u64));
        counts.into_iter().find(|(_, value)| value.as_ref().is_some_and(is_zero)).map(|(flag, _)| flag)
    }

    /// For a step, which would otherwise have its job's.
    pub fn asks_for_no_gpus(&self) -> bool {
        self.zero_gpu_flag().is_some() || self.gres.as_ref().is_some_and(|gres| gres.eq_ignore_ascii_case("none"))
    }

    /// One line of a script after the others: a flag replaces only itself.
    pub(crate) fn after(self, mut earlier: Self) -> Self {
        earlier.output.extend(self.output);
        Self {
            nodes: self.nodes.or(earlier.nodes),
            ntasks: self.ntasks.or(earlier.ntasks),
            ntasks_per_node: self.ntasks_per_node.or(earlier.ntasks_per_node),
            cpus_per_task: self.cpus_per_task.or(earlier.cpus_per_task),
            cpus_per_gpu: self.cpus_per_gpu.or(earlier.cpus_per_gpu),
            gpus: self.gpus.or(earlier.gpus),
            gpus_per_node: self.gpus_per_node.or(earlier.gpus_per_node),
            gpus_per_task: self.gpus_per_task.or(earlier.gpus_per_task),
            gpus_per_socket: self.gpus_per_socket.or(earlier.gpus_per_socket),
            gres_flags: self.gres_flags.or(earlier.gres_flags),
            layout: self.layout.after(earlier.layout),
            gres: self.gres.or(earlier.gres),
            mem: self.mem.or(earlier.mem),
            mem_per_cpu: self.mem_per_cpu.or(earlier.mem_per_cpu),
            mem_per_gpu: self.mem_per_gpu.or(earlier.mem_per_gpu),
            exclusive: self.exclusive.or(earlier.exclusive),
            partition: self.partition.or(earlier.partition),
            nodelist: self.nodelist.or(earlier.nodelist),
            exclude: self.exclude.or(earlier.exclude),
            constraint: self.constraint.or(earlier.constraint),
            time: self.time.or(earlier.time),
            begin: self.begin.or(earlier.begin),
            at: self.at.or(earlier.at),
            until: self.until.or(earlier.until),
            job_name: self.job_name.or(earlier.job_name),
            chdir: self.chdir.or(earlier.chdir),
            output: earlier.output,
            error: self.error.or(earlier.error),
            open_mode: self.open_mode.or(earlier.open_mode),
            export: self.export.or(earlier.export),
            pty: self.pty || earlier.pty,
            input: self.input.or(earlier.input),
            kill_on_bad_exit: self.kill_on_bad_exit.or(earlier.kill_on_bad_exit),
            terms: self.terms.after(earlier.terms),
            unsupported: self.unsupported.and(earlier.unsupported),
        }
    }
}
