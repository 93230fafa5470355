//! Every flag of Slurm's commands, and what Berth does with it.

use std::fmt::Write;

use Treatment::{Honoured, Ignored, Refused, Shared};

use super::Command;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Treatment {
    /// Honoured by the parser that Berth's own commands use.
    Shared,
    /// Honoured by the command itself.
    Honoured,
    /// With this warning: the flag cannot change what a job computes or holds.
    Ignored(&'static str),
    Refused(&'static str),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Takes {
    Nothing,
    Value,
    /// Only when it is attached, so that the next word is never mistaken for it.
    OptionalValue,
}

#[derive(Clone, Copy, Debug)]
pub struct Flag {
    /// Its long name, then any aliases, with `|` between them.
    names: &'static str,
    pub short: Option<char>,
    pub takes: Takes,
    pub treatment: Treatment,
}

impl Flag {
    /// `n,ntasks=` takes a value, `nice?` may take one, and `H,hold` takes none.
    fn read(entry: &'static str, treatment: Treatment) -> Self {
        let (short, names) = entry.split_once(',').map_or((None, entry), |(short, rest)| (short.chars().next(), rest));
        let takes = match names.chars().next_back() {
            Some('=') => Takes::Value,
            Some('?') => Takes::OptionalValue,
            _ => Takes::Nothing,
        };
        Self { names: names.trim_end_matches(['=', '?']), short, takes, treatment }
    }

    pub fn long(&self) -> &'static str {
        self.names.split_once('|').map_or(self.names, |(long, _)| long)
    }

    pub fn names(&self) -> impl Iterator<Item = &'static str> + use<> {
        self.names.split('|')
    }
}

pub(crate) fn flags(commands: u16) -> impl Iterator<Item = Flag> {
    let rows = TABLE.iter().filter(move |(of, ..)| of & commands != 0);
    rows.flat_map(|&(_, treatment, entries)| entries.split_whitespace().map(move |it| Flag::read(it, treatment)))
}

/// The table as the manual has it.
pub fn flag_reference() -> String {
    let mut text = "| Commands | Flags | Treatment |\n|---|---|---|\n".to_owned();
    for &(of, treatment, entries) in TABLE.iter().filter(|(of, ..)| *of != BERTH) {
        let commands = Command::NAMED.iter().filter(|(_, command)| of & (1 << *command as u16) != 0);
        let commands = if of & ALL == ALL { "all".into() } else { Vec::from_iter(commands.map(|it| it.0)).join(", ") };
        let spelt = |entry| {
            let flag = Flag::read(entry, treatment);
            format!("`{}--{}`", flag.short.map(|short| format!("-{short} ")).unwrap_or_default(), flag.long())
        };
        let flags = Vec::from_iter(entries.split_whitespace().map(spelt)).join(", ");
        _ = match treatment {
            Shared | Honoured => writeln!(text, "| {commands} | {flags} | Honoured |"),
            Ignored(reason) => writeln!(text, "| {commands} | {flags} | Ignored: {reason} |"),
            Refused(reason) => writeln!(text, "| {commands} | {flags} | Refused: {reason} |"),
        };
    }
    text
}

const SBATCH: u16 = 1 << Command::Sbatch as u16;
const SRUN: u16 = 1 << Command::Srun as u16;
const SALLOC: u16 = 1 << Command::Salloc as u16;
const SQUEUE: u16 = 1 << Command::Squeue as u16;
const SACCT: u16 = 1 << Command::Sacct as u16;
const SCANCEL: u16 = 1 << Command::Scancel as u16;
const SINFO: u16 = 1 << Command::Sinfo as u16;
const SCONTROL: u16 = 1 << Command::Scontrol as u16;
const SACCTMGR: u16 = 1 << Command::Sacctmgr as u16;
const ALL: u16 = (1 << Command::NAMED.len()) - 1;
/// Berth's own commands. What they honour is not listed: `JobFlags` has it.
pub(crate) const BERTH: u16 = 1 << 15;
const JOBS: u16 = SBATCH | SRUN | SALLOC;
const ANY_JOB: u16 = JOBS | BERTH;

const NO_FAILURE_SETTING: Treatment = Ignored("this release has no setting for what follows a failure");
const NO_LAUNCH_SETTING: Treatment = Ignored("this release has no setting for how a job is launched");
const NO_REPORT_SETTING: Treatment = Ignored("this release has no setting for how a command reports");
const ONE_COMMAND: Treatment = Refused("this release starts one command for a job, and nothing around it");
const NOT_KEPT: Treatment = Refused("Berth keeps no such thing to select by");

#[rustfmt::skip]
const TABLE: &[(u16, Treatment, &str)] = &[
    (ALL, Honoured, "usage V,version"),
    (JOBS | SACCT | SCONTROL | SACCTMGR, Honoured, "h,help"),
    (SQUEUE | SCANCEL | SINFO, Honoured, "help"),
    (ALL & !SACCTMGR, Honoured, "M,clusters|cluster="),
    (JOBS, Shared,
        "A,account= b,begin= D,chdir|workdir= comment= C,constraint= S,core-spec= cores-per-socket= cpus-per-gpu= \
         c,cpus-per-task= deadline= d,dependency= m,distribution= x,exclude= exclusive? G,gpus= gpus-per-node= \
         gpus-per-socket= g,gpus-per-task= gres= gres-flags= hint= H,hold J,job-name= mem= mem-per-cpu= mem-per-gpu= \
         nice? w,nodelist= N,nodes= n,ntasks= ntasks-per-core= ntasks-per-gpu= ntasks-per-node|tasks-per-node= \
         ntasks-per-socket= O,overcommit p,partition= reservation|in= signal= sockets-per-node= threads-per-core= \
         t,time= time-min= at= until= preemptible"),
    (JOBS, Honoured, "F,nodefile= gpu-bind= Q,quiet key="),
    (SBATCH | SRUN, Shared, "e,error= export= open-mode= o,output="),
    (SBATCH | SRUN, Honoured, "test-only"),
    (SBATCH, Shared, "a,array= requeue no-requeue"),
    (SBATCH, Honoured, "parsable W,wait wrap="),
    (SRUN, Shared, "i,input= pty"),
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
    (ANY_JOB, Ignored("this release takes no preferences among nodes that fit"), "prefer= switches= spread-job use-min-nodes contiguous"),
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
    (BERTH, Refused("--gpus-per-task and --ntasks-per-gpu tie GPUs to tasks; otherwise each task sees all of its node's"),
        "gpu-bind= accel-bind= tres-bind="),
    (JOBS, Refused("give --gpu-bind instead"), "accel-bind= tres-bind="),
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
