//! What `sacct` can print.

use std::ops::RangeInclusive;

use berth_cli_common::text::or_empty;

use crate::environment::cluster_name;
use crate::model::job::SlurmJob;
use crate::model::step::SlurmStep;
use crate::output::notation::{Tres, Units, UnixUser, cpu_time, date, long_duration, or_placeholder};

/// A job, or one of its steps.
pub struct Row {
    pub job: SlurmJob,
    pub step: Option<SlurmStep>,
    /// Times are truncated to this range.
    pub within: RangeInclusive<i64>,
}

impl Row {
    /// A value that only a job has. It is blank on a step's row.
    fn job_only<T: ToString>(&self, value: impl Fn(&SlurmJob) -> T) -> String {
        or_empty(self.step.is_none().then(|| value(&self.job)))
    }

    /// Whether this is a step after the job's first. The cluster stores only where such a step runs, and no times or
    /// status.
    fn is_later_step(&self) -> bool {
        self.step.as_ref().is_some_and(|step| step.number > 0)
    }

    fn with_step(&self, id: impl ToString) -> String {
        id.to_string() + &or_empty(self.step.as_ref().map(|step| format!(".{}", step.slurm_id)))
    }

    fn tres(&self) -> Tres {
        self.step.as_ref().map_or_else(|| self.job.tres(), SlurmStep::tres)
    }

    fn truncated(&self, time: Option<i64>) -> Option<i64> {
        time.filter(|_| !self.is_later_step()).map(|time| time.clamp(*self.within.start(), *self.within.end()))
    }

    fn start(&self) -> Option<i64> {
        self.truncated(self.job.start().filter(|_| !self.job.is_pending()))
    }

    fn elapsed(&self) -> i64 {
        let end = self.truncated(self.job.ended().or(Some(self.job.now)));
        self.start().zip(end).map_or(0, |(start, end)| (end - start).max(0))
    }

    fn cpu_seconds(&self) -> i64 {
        self.elapsed().saturating_mul(self.tres().cpus as i64)
    }

    fn waited(&self) -> i64 {
        self.job.eligible().map_or(0, |eligible| (self.start().unwrap_or(self.job.now) - eligible).max(0))
    }

    fn state(&self) -> String {
        let canceller = self.job.record.reason.strip_prefix("cancelled by ");
        match (self.job.state(), &self.step, canceller) {
            ("CANCELLED", None, Some(user)) => format!("CANCELLED by {}", UnixUser::named(user).uid),
            ("TIMEOUT" | "NODE_FAIL", Some(_), _) => "CANCELLED".into(),
            ("FAILED", Some(_), _) if self.job.record.signal.is_some() => "CANCELLED".into(),
            (state, ..) => state.into(),
        }
    }

    /// As in Slurm, the signal that stopped a job is shown only on its step's row.
    fn exit(&self) -> String {
        let was_stopped = self.step.is_none() && matches!(self.job.state(), "CANCELLED" | "TIMEOUT");
        if was_stopped || self.is_later_step() { "0:0".into() } else { self.job.exit_text() }
    }

    /// The whole job's peak memory. It goes on the first step's row, because programs look for it there.
    fn peak_memory(&self) -> String {
        let units = if let Units::Exact = self.job.units { Units::KIBIBYTES } else { self.job.units };
        let usage = self.job.record.usage.filter(|_| self.step.is_some() && !self.is_later_step());
        or_empty(usage.map(|usage| units.size(usage.peak_memory_mib)))
    }

    fn allocated(&self) -> String {
        let order = if self.step.is_some() { "cpu gres/gpu mem node" } else { Tres::ACCOUNTS };
        or_empty(self.job.has_started().then(|| self.tres().text(order, self.job.units)))
    }
}

/// A column: its name, its width (negative to align it left), and the function that gives its value.
pub type Field = (&'static str, i8, fn(&Row) -> String);

/// Every field, in order of name.
pub fn all() -> Vec<Field> {
    let blank = |(width, names): &(i8, &'static str)| {
        names.split(' ').map(|name| -> Field { (name, *width, |_| String::new()) }).collect::<Vec<_>>()
    };
    let mut all = Vec::from_iter(FIELDS.iter().copied().chain(BLANK_FIELDS.iter().flat_map(blank)));
    all.sort_by_cached_key(|(name, ..)| name.to_ascii_lowercase());
    all
}

#[rustfmt::skip]
pub const FIELDS: &[Field] = &[
    ("Account", 10, |row| row.job.options().account.clone()),
    ("AllocCPUS", 10, |row| row.tres().cpus.to_string()),
    ("AllocNodes", 10, |row| if row.job.has_started() { row.tres().nodes } else { 0 }.to_string()),
    ("AllocTRES", 10, Row::allocated),
    ("Cluster", 10, |_| cluster_name()),
    ("Comment", 14, |row| row.job_only(|job| job.options().comment.clone())),
    ("Constraints", 19, |row| row.job_only(SlurmJob::features)),
    ("CPUTime", 10, |row| long_duration(row.cpu_seconds())),
    ("CPUTimeRAW", 10, |row| row.cpu_seconds().to_string()),
    ("DerivedExitCode", 15, |row| row.job_only(|_| row.exit())),
    ("Elapsed", 10, |row| long_duration(row.elapsed())),
    ("ElapsedRaw", 10, |row| row.elapsed().to_string()),
    ("Eligible", 19, |row| date(row.job.eligible(), "Unknown")),
    ("End", 19, |row| date(row.truncated(row.job.ended()), "Unknown")),
    ("ExitCode", 8, Row::exit),
    ("GID", 6, |row| row.job_only(|job| UnixUser::named(&job.record.user).gid)),
    ("Group", 9, |row| row.job_only(|job| UnixUser::named(&job.record.user).group())),
    ("JobID", -12, |row| row.with_step(row.job.id())),
    ("JobIDRaw", -12, |row| row.with_step(row.job.raw_id())),
    ("JobName", 10, |row| row.step.as_ref().map_or_else(|| row.job.record.name.clone(), SlurmStep::name)),
    ("MaxRSS", 10, Row::peak_memory),
    ("NCPUS", 10, |row| row.tres().cpus.to_string()),
    ("NNodes", 8, |row| row.tres().nodes.to_string()),
    ("NodeList", 15, |row| row.step.as_ref().map_or_else(|| or_placeholder(row.job.node_list(), "None assigned"), SlurmStep::node_list)),
    ("NTasks", 8, |row| or_empty(row.step.as_ref().map(SlurmStep::task_count))),
    ("Partition", 10, |row| row.job_only(SlurmJob::partition)),
    ("Planned", 10, |row| row.job_only(|_| long_duration(row.waited()))),
    ("Priority", 10, |row| row.job_only(|job| u8::from(!job.record.held))),
    ("QOS", 10, |row| row.job_only(|_| "normal")),
    ("Reason", 22, |row| row.job_only(|job| if job.is_pending() { job.reason() } else { "None" })),
    ("ReqCPUS", 8, |row| row.tres().cpus.to_string()),
    ("ReqMem", 10, |row| row.job_only(|job| job.units.size(job.tres().memory_mib))),
    ("ReqNodes", 8, |row| row.tres().nodes.to_string()),
    ("ReqTRES", 10, |row| row.job_only(|job| job.tres().text(Tres::ACCOUNTS, job.units))),
    ("Reservation", 20, |row| row.job_only(|job| or_empty(job.options().within))),
    ("ReservationId", 8, |row| row.job_only(|job| or_empty(job.options().within))),
    ("Reserved", 10, |row| row.job_only(|_| long_duration(row.waited()))),
    ("Restarts", 8, |row| row.job_only(SlurmJob::restarts)),
    ("Start", 19, |row| date(row.start(), "Unknown")),
    ("State", 10, Row::state),
    ("StdErr", 20, |row| row.job_only(SlurmJob::stderr)),
    ("StdOut", 20, |row| row.job_only(SlurmJob::stdout)),
    ("Submit", 19, |row| date(row.job.submitted(), "Unknown")),
    ("Suspended", 10, |_| long_duration(0)),
    ("Timelimit", 10, |row| row.job_only(|job| long_duration(job.limit_seconds()))),
    ("TimelimitRaw", 10, |row| row.job_only(|job| (job.limit_seconds() + 59) / 60)),
    ("TotalCPU", 10, |row| cpu_time(row.job.record.usage.map_or(0, |usage| usage.cpu_ms))),
    ("UID", 6, |row| row.job_only(|job| UnixUser::named(&job.record.user).uid)),
    ("User", 9, |row| row.job_only(|job| job.record.user.clone())),
    ("WorkDir", 20, |row| row.job_only(|job| job.record.directory.clone())),
];

/// The fields that Berth does not record and always leaves blank, grouped by width.
#[rustfmt::skip]
const BLANK_FIELDS: &[(i8, &str)] = &[
    (-10, "DBIndex"), (6, "QOSRAW"), (7, "AssocID"), (8, "MaxPages"), (9, "Layout"),
    (10, "AveCPU AveCPUFreq AvePages AveRSS AveVMSize MaxRSSNode MaxRSSTask MaxVMSize MinCPU MinCPUNode MinCPUTask \
          ReqCPUFreq ResvCPU ResvCPURAW SystemCPU UserCPU WCKey WCKeyID"),
    (12, "MaxDiskRead MaxDiskWrite MaxPagesNode McsLabel"),
    (13, "ReqCPUFreqGov ReqCPUFreqMax ReqCPUFreqMin"),
    (14, "AveDiskRead AveDiskWrite ConsumedEnergy MaxPagesTask MaxVMSizeNode MaxVMSizeTask TRESUsageInAve \
          TRESUsageInMax TRESUsageInMin TRESUsageInTot"),
    (15, "AdminComment MaxDiskReadNode MaxDiskReadTask SystemComment TRESUsageOutAve TRESUsageOutMax TRESUsageOutMin \
          TRESUsageOutTot"),
    (16, "BlockID MaxDiskWriteNode MaxDiskWriteTask"),
    (17, "ConsumedEnergyRaw"),
    (18, "TRESUsageInMaxNode TRESUsageInMaxTask TRESUsageInMinNode TRESUsageInMinTask"),
    (19, "Container Flags TRESUsageOutMaxNode TRESUsageOutMaxTask TRESUsageOutMinNode TRESUsageOutMinTask"),
    (20, "SubmitLine"),
];
