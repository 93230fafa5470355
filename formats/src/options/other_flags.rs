//! The flags of Slurm's commands that do not describe a job, or that Berth does not support, and what it does with
//! each.

use Treatment::{Honoured, Ignored, Refused};

use super::commands::{
    ALL, BERTH, CommandSet, JOB_COMMANDS, SACCT, SACCTMGR, SALLOC, SBATCH, SCANCEL, SCONTROL, SINFO, SQUEUE, SRUN,
};
use super::row::{FlagValue, OptionRow};
use crate::text::split_optional;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Treatment {
    /// Honoured through its row of the options table, which Berth's own commands share.
    Shared,
    /// Honoured by the command itself.
    Honoured,
    /// Ignored with this warning. Only a flag that cannot change what a job computes or holds is ignored.
    Ignored(&'static str),
    Refused(&'static str),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Takes {
    Nothing,
    Value,
    /// It takes a value only if that is attached, so that the next word is never mistaken for one.
    OptionalValue,
}

/// A flag as one of Slurm's commands sees it.
#[derive(Clone, Copy, Debug)]
pub struct Flag {
    long: &'static str,
    alias: Option<&'static str>,
    pub short: Option<char>,
    pub takes: Takes,
    pub treatment: Treatment,
}

impl Flag {
    /// Reads one entry of [`TABLE`].
    fn parse(entry: &'static str, treatment: Treatment) -> Self {
        let (short, names) = match entry.split_once(',') {
            Some((short, names)) => (short.chars().next(), names),
            None => (None, entry),
        };
        let takes = match names.chars().next_back() {
            Some('=') => Takes::Value,
            Some('?') => Takes::OptionalValue,
            _ => Takes::Nothing,
        };
        let (long, alias) = split_optional(names.trim_end_matches(['=', '?']), '|');
        Self { long, alias, short, takes, treatment }
    }

    pub fn long(&self) -> &'static str {
        self.long
    }

    /// Its long name, and then its alias if it has one.
    pub fn names(&self) -> impl Iterator<Item = &'static str> + use<> {
        [self.long].into_iter().chain(self.alias)
    }
}

impl From<&OptionRow> for Flag {
    fn from(row: &OptionRow) -> Self {
        let takes = match row.value {
            FlagValue::None => Takes::Nothing,
            FlagValue::Required { .. } => Takes::Value,
            FlagValue::Optional { .. } => Takes::OptionalValue,
        };
        Self { long: row.slurm_long, alias: row.slurm_alias, short: row.short, takes, treatment: Treatment::Shared }
    }
}

/// Each line of [`TABLE`]: some commands, a treatment, and the flags that get it.
pub(crate) fn groups() -> impl Iterator<Item = (CommandSet, Treatment, impl Iterator<Item = Flag>)> {
    TABLE.iter().map(|&(commands, treatment, entries)| {
        (commands, treatment, entries.split_whitespace().map(move |entry| Flag::parse(entry, treatment)))
    })
}

/// The flags here that any of these commands takes.
pub(crate) fn flags_of(wanted: CommandSet) -> impl Iterator<Item = Flag> {
    groups().filter(move |(commands, ..)| commands & wanted != 0).flat_map(|(_, _, flags)| flags)
}

const ANY_JOB: CommandSet = JOB_COMMANDS | BERTH;

const NO_FAILURE_SETTING: Treatment = Ignored("this release has no setting for what follows a failure");
const NO_LAUNCH_SETTING: Treatment = Ignored("this release has no setting for how a job is launched");
const NO_REPORT_SETTING: Treatment = Ignored("this release has no setting for how a command reports");
const ONE_COMMAND: Treatment = Refused("this release starts one command for a job, and nothing around it");
const NOT_KEPT: Treatment = Refused("Berth keeps no such thing to select by");

/// An entry is `[LETTER,]NAME[|ALIAS]`, followed by `=` if the flag needs a value, or by `?` if it may have one.
#[rustfmt::skip]
const TABLE: &[(CommandSet, Treatment, &str)] = &[
    (ALL, Honoured, "usage V,version"),
    (JOB_COMMANDS | SACCT | SCONTROL | SACCTMGR, Honoured, "h,help"),
    (SQUEUE | SCANCEL | SINFO, Honoured, "help"),
    (ALL & !SACCTMGR, Honoured, "M,clusters|cluster="),
    (JOB_COMMANDS, Honoured, "F,nodefile= gpu-bind= Q,quiet key="),
    (SBATCH | SRUN, Honoured, "test-only"),
    (SBATCH, Honoured, "parsable W,wait wrap="),
    (SRUN, Honoured, "jobid= K,kill-on-bad-exit? l,label mpi= exact overlap r,relative= u,unbuffered \
         X,disable-status quit-on-interrupt"),
    (SRUN | SALLOC, Honoured, "I,immediate?"),
    (SALLOC, Honoured, "K,kill-command? no-shell no-bell"),
    (SQUEUE, Honoured,
        "A,account|accounts= a,all r,array o,format= O,Format= hide i,iterate= j,jobs? local l,long me n,name= \
         noconvert h,noheader w,nodelist|nodes= only-job-state p,partition|partitions= R,reservation= S,sort= start \
         t,states= s,steps? u,user|users="),
    (SACCT, Honoured,
        "A,accounts= L,allclusters X,allocations a,allusers b,brief delimiter= E,endtime= o,format|fields= \
         e,helpformat j,jobs= local l,long name= I,ncpus= i,nnodes= noconvert N,nodelist= n,noheader p,parsable \
         P,parsable2 r,partition= S,starttime= s,state= K,timelimit-max= k,timelimit-min= T,truncate \
         u,user|uid= units="),
    (SCANCEL, Honoured,
        "A,account= b,batch ctld f,full H,hurry i,interactive me n,name|jobname= w,nodelist= p,partition= Q,quiet \
         R,reservation= s,signal= t,state= u,user="),
    (SINFO, Honoured,
        "a,all d,dead e,exact o,format= O,Format= hide i,iterate= R,list-reasons local l,long noconvert N,Node \
         n,nodes= h,noheader p,partition= T,reservation r,responding S,sort= t,states= s,summarize"),
    (SCONTROL, Honoured, "a,all d,details hide local o,oneliner Q,quiet"),
    (SACCTMGR, Honoured, "s,associations i,immediate n,noheader p,parsable P,parsable2 Q,quiet r,readonly"),

    (ALL | BERTH, NO_REPORT_SETTING, "v,verbose"),
    (SALLOC | BERTH, NO_REPORT_SETTING, "bell"),
    (SRUN | BERTH, NO_REPORT_SETTING, "slurmd-debug="),
    (SCONTROL, NO_REPORT_SETTING, "F,future"),
    (SQUEUE, NO_REPORT_SETTING, "array-unique expand-patterns P,priority"),
    (SACCT, NO_REPORT_SETTING, "array c,completion expand-patterns use-local-uid whole-hetjob?"),
    (BERTH, NO_REPORT_SETTING, "Q,quiet no-bell"),
    (SACCT, Ignored("a job has one record, of its last run"), "D,duplicates"),
    (SQUEUE | SINFO | SACCT | SCONTROL, Ignored("there is one cluster"), "federation"),
    (SQUEUE | SCONTROL, Ignored("there is one cluster"), "sibling"),
    (ANY_JOB, Ignored("this release sends no mail"), "mail-type= mail-user="),
    (ANY_JOB, Ignored("use is charged to the user and the account alone"), "wckey="),
    (ANY_JOB, Ignored("priority comes from the policy and from --nice"), "q,qos= priority="),
    (ANY_JOB, Ignored("--comment keeps a note on a job"), "extra="),
    (ANY_JOB, NO_FAILURE_SETTING, "k,no-kill? oom-kill-step?"),
    (SBATCH | BERTH, NO_FAILURE_SETTING, "kill-on-invalid-dep="),
    (SRUN, NO_FAILURE_SETTING, "W,wait= wait-for-children"),
    (ANY_JOB, Ignored("a job's CPUs are never shared with another job"), "s,oversubscribe"),
    (ANY_JOB, Ignored("this release has no setting for how tasks are bound inside what the job holds"),
        "cpu-bind|cpu_bind= mem-bind|mem_bind="),
    (ANY_JOB, Ignored("this release leaves clock speeds as they are"), "cpu-freq= gpu-freq="),
    (ANY_JOB, Ignored("this release takes no preferences among nodes that fit"),
        "prefer= switches= spread-job use-min-nodes contiguous"),
    (ANY_JOB, Ignored("this release does not profile jobs"), "profile= acctg-freq="),
    (ANY_JOB, NO_LAUNCH_SETTING, "wait-all-nodes= stepmgr"),
    (SBATCH | BERTH, NO_LAUNCH_SETTING, "ignore-pbs"),
    (SRUN, NO_LAUNCH_SETTING, "msg-timeout= T,threads="),
    (BERTH, NO_LAUNCH_SETTING, "exact overlap no-shell"),
    (BERTH, Ignored("this release has no setting for how output is passed on"), "u,unbuffered l,label"),
    (ANY_JOB, Ignored("a job's variables come from --export, and its limits from its node"),
        "get-user-env? propagate?"),
    (SRUN | BERTH, Ignored("a task's variables always describe its own step"), "E,preserve-env"),
    (ANY_JOB, Ignored("this release does not book scratch space"), "tmp="),

    (BERTH, Refused("--at now starts a job at once or refuses it"), "I,immediate?"),
    (BERTH, Refused("the job would be booked; `berth plan` places a request without booking it"), "test-only"),
    (BERTH, Refused("give the names to --nodelist instead"), "F,nodefile="),
    (BERTH, Refused("a command speaks to one cluster, which --config chooses"), "M,clusters="),
    (BERTH, Refused("-w names the nodes of a step"), "r,relative="),
    (BERTH, Refused("this release has no MPI plug-ins"), "mpi="),
    (BERTH, Refused("`berth exec` runs a command in an allocation that exists"), "jobid="),
    (ANY_JOB, Refused("which nodes to use is the planner's choice; -N and -w narrow it"),
        "segment= consolidate-segments spread-segments"),
    (ANY_JOB, Refused("give -c, --sockets-per-node, --cores-per-socket, --threads-per-core or --core-spec instead"),
        "B,extra-node-info= mincpus= thread-spec="),
    (BERTH,
        Refused("--gpus-per-task and --ntasks-per-gpu tie GPUs to tasks; otherwise each task sees all of its node's"),
        "gpu-bind= accel-bind= tres-bind="),
    (JOB_COMMANDS, Refused("give --gpu-bind instead"), "accel-bind= tres-bind="),
    (ANY_JOB, Refused("give --cpus-per-task and --gpus-per-task instead"), "tres-per-task="),
    (ANY_JOB, Refused("this release books only CPUs, memory and GPUs"),
        "L,licenses= bb= bbf= network= resv-ports? power="),
    (ANY_JOB, Refused("this release does not reboot or label nodes for a job"), "reboot delay-boot= batch= mcs-label="),
    (ANY_JOB, Refused("a command speaks to one cluster, which its client file names"), "cluster-constraint="),
    (ANY_JOB, Refused("a job runs as the user who submits it"), "uid= gid="),
    (SBATCH | BERTH, Refused("this release sets a job's environment only through --export"), "export-file="),
    (ANY_JOB, Refused("this release does not start containers"),
        "container= container-id= container-image= container-mounts= container-name= container-workdir="),
    (ANY_JOB, Refused("this release gives a job no display"), "x11?"),
    (SBATCH, Refused("a batch job has no input; a script can redirect its own"), "i,input="),
    (SRUN | BERTH, ONE_COMMAND, "multi-prog het-group= bcast? prolog= epilog= task-prolog= task-epilog="),
    (SRUN, ONE_COMMAND, "bcast-exclude= compress? send-libs?"),
    (SRUN, Refused("nothing runs outside an allocation"), "Z,no-allocate external-launcher"),
    (SQUEUE | SACCT | SINFO | SCONTROL | SACCTMGR, Refused("Berth's own commands print JSON"), "json? yaml?"),
    (SQUEUE | SACCT | SCANCEL, NOT_KEPT, "q,qos="),
    (SQUEUE, NOT_KEPT, "L,licenses="),
    (SCANCEL, NOT_KEPT, "cron sibling= wckey="),
    (SINFO, NOT_KEPT, "F,future"),
    (SACCT, NOT_KEPT, "x,associations= C,constraints= f,file= F,flags= g,group|gid= R,reason= W,wckeys="),
    (SACCT, Refused("only a job's nodes can read its script and its variables"), "B,batch-script env-vars"),
    (SCONTROL, Refused("the certificate says who acts"), "u,uid="),
];
