//! Every flag of `sbatch`, `srun` and `salloc` that Berth knows but does not honour.

use Treatment::{Ignored, Refused};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Treatment {
    /// With a warning: the flag cannot change what the job computes or holds.
    Ignored,
    Refused,
}

#[derive(Clone, Copy)]
pub(super) enum Takes {
    Nothing,
    Value,
    /// Only after `=`, so that the next word is never mistaken for it.
    OptionalValue,
}

pub(super) struct Flag {
    pub long: &'static str,
    pub short: Option<char>,
    pub takes: Takes,
}

const fn switch(long: &'static str) -> Flag {
    Flag { long, short: None, takes: Takes::Nothing }
}

const fn value(long: &'static str) -> Flag {
    Flag { long, short: None, takes: Takes::Value }
}

const fn optional(long: &'static str) -> Flag {
    Flag { long, short: None, takes: Takes::OptionalValue }
}

impl Flag {
    const fn or(self, short: char) -> Self {
        Self { short: Some(short), ..self }
    }
}

/// Each flag with its treatment and the reason for it.
pub(super) fn flags() -> impl Iterator<Item = (&'static Flag, Treatment, &'static str)> {
    TABLE.iter().flat_map(|&(treatment, reason, flags)| flags.iter().map(move |flag| (flag, treatment, reason)))
}

const TABLE: &[(Treatment, &str, &[Flag])] = &[
    (Ignored, "this release sends no mail", &[value("mail-type"), value("mail-user")]),
    (Ignored, "use is charged to the user and the account alone", &[value("wckey")]),
    (Ignored, "priority comes from the policy and from --nice", &[value("qos").or('q'), value("priority")]),
    (Ignored, "--comment keeps a note on a job", &[value("extra")]),
    (
        Ignored,
        "this release has no setting for what follows a failure",
        &[
            optional("no-kill").or('k'),
            optional("kill-on-bad-exit").or('K'),
            value("kill-on-invalid-dep"),
            optional("oom-kill-step"),
        ],
    ),
    (Ignored, "a job's CPUs are never shared with another job", &[switch("oversubscribe").or('s')]),
    (
        Ignored,
        "this release has no setting for how tasks are bound inside what the job holds",
        &[value("cpu-bind"), value("cpu_bind"), value("mem-bind"), value("mem_bind")],
    ),
    (Ignored, "this release leaves clock speeds as they are", &[value("cpu-freq"), value("gpu-freq")]),
    (Ignored, "this release takes no preferences among nodes that fit", &[value("prefer"), value("switches")]),
    (Ignored, "this release does not profile jobs", &[value("profile"), value("acctg-freq")]),
    (
        Ignored,
        "this release has no setting for how output is passed on",
        &[switch("unbuffered").or('u'), switch("label").or('l')],
    ),
    (
        Ignored,
        "this release has no setting for how a command reports",
        &[switch("verbose").or('v'), switch("quiet").or('Q'), switch("bell"), switch("no-bell"), value("slurmd-debug")],
    ),
    (
        Ignored,
        "this release has no setting for how a job is launched",
        &[
            value("wait-all-nodes"),
            switch("exact"),
            switch("overlap"),
            switch("no-shell"),
            switch("stepmgr"),
            switch("ignore-pbs"),
        ],
    ),
    (Refused, "--at now starts a job at once or refuses it", &[optional("immediate").or('I')]),
    (Refused, "the job would be booked; `berth plan` places a request without booking it", &[switch("test-only")]),
    (
        Refused,
        "which nodes to use is the planner's choice; -N and -w narrow it",
        &[
            switch("spread-job"),
            switch("use-min-nodes"),
            switch("contiguous"),
            value("segment"),
            value("relative").or('r'),
        ],
    ),
    (
        Refused,
        "give -c, --sockets-per-node, --cores-per-socket, --threads-per-core or --core-spec instead",
        &[value("extra-node-info").or('B'), value("mincpus"), value("thread-spec")],
    ),
    (
        Refused,
        "--gpus-per-task and --ntasks-per-gpu tie GPUs to tasks; otherwise each task sees all of its node's",
        &[value("gpu-bind"), value("accel-bind"), value("tres-bind")],
    ),
    (Refused, "give --cpus-per-task and --gpus-per-task instead", &[value("tres-per-task")]),
    (Refused, "give the names to --nodelist instead", &[value("nodefile").or('F')]),
    (
        Refused,
        "this release books only CPUs, memory and GPUs",
        &[
            value("licenses").or('L'),
            value("tmp"),
            value("bb"),
            value("bbf"),
            value("network"),
            optional("resv-ports"),
            value("power"),
        ],
    ),
    (
        Refused,
        "this release does not reboot or label nodes for a job",
        &[switch("reboot"), value("delay-boot"), value("batch"), value("mcs-label")],
    ),
    (
        Refused,
        "a command speaks to one cluster, which --config chooses",
        &[value("clusters").or('M'), value("cluster-constraint")],
    ),
    (Refused, "a job runs as the user who submits it", &[value("uid"), value("gid")]),
    (
        Refused,
        "this release sets a job's environment only through --export",
        &[value("export-file"), optional("get-user-env"), switch("preserve-env").or('E'), optional("propagate")],
    ),
    (
        Refused,
        "this release does not start containers",
        &[
            value("container"),
            value("container-id"),
            value("container-image"),
            value("container-mounts"),
            value("container-name"),
            value("container-workdir"),
        ],
    ),
    (Refused, "this release gives a job no display", &[optional("x11")]),
    (Refused, "this release has no MPI plug-ins", &[value("mpi")]),
    (
        Refused,
        "this release starts one command for a job, and nothing around it",
        &[
            switch("multi-prog"),
            value("het-group"),
            optional("bcast"),
            value("prolog"),
            value("epilog"),
            value("task-prolog"),
            value("task-epilog"),
        ],
    ),
    (Refused, "`berth exec` runs a command in an allocation that exists", &[value("jobid")]),
];
