//! The variables that stand for flags. `NAME` is the flag of that name, and `NAME=flag` another.

use super::Command;

const ANY_JOB: &str = "ACCOUNT ACCTG_FREQ BURST_BUFFER=bb CONSTRAINT CORE_SPEC CPUS_PER_GPU EXCLUSIVE GPUS GPUS_PER_NODE \
    GPUS_PER_TASK GPU_BIND GPU_FREQ GRES GRES_FLAGS HINT MEM_BIND MEM_PER_CPU MEM_PER_GPU MEM_PER_NODE=mem NETWORK \
    NO_KILL OVERCOMMIT PARTITION PROFILE QOS RESERVATION SIGNAL SPREAD_JOB THREAD_SPEC THREADS_PER_CORE \
    TIMELIMIT=time USE_MIN_NODES WCKEY CLUSTERS";
const SBATCH: &str = "ARRAY_INX=array BATCH CONTAINER DISTRIBUTION ERROR EXPORT GET_USER_ENV INPUT JOB_NAME NO_REQUEUE \
    OPEN_MODE OUTPUT REQUEUE WAIT WAIT_ALL_NODES";
const SALLOC: &str = "CONTAINER IMMEDIATE KILL_CMD=kill-command WAIT_ALL_NODES";
const SRUN_JOB: &str = "DEPENDENCY DISTRIBUTION IMMEDIATE JOB_NAME NNODES=nodes JOB_NUM_NODES=nodes NPROCS=ntasks NTASKS \
    NTASKS_PER_CORE NTASKS_PER_GPU NTASKS_PER_NODE NTASKS_PER_SOCKET";
const SRUN_STEP: &str = "EXACT EXPORT_ENV=export GPU_BIND KILL_BAD_EXIT=kill-on-bad-exit LABELIO=label MPI_TYPE=mpi \
    OPEN_MODE OVERLAP STDERRMODE=error STDINMODE=input STDOUTMODE=output WORKING_DIR=chdir";

/// Each variable with its flag. Of two for one flag, the later wins.
pub(super) fn of(command: Command, in_job: bool) -> impl Iterator<Item = (String, String)> {
    let groups: &[(&str, &str)] = match command {
        Command::Sbatch => &[("SLURM", "HINT"), ("SBATCH", ANY_JOB), ("SBATCH", SBATCH)],
        Command::Salloc => &[("SLURM", "HINT"), ("SALLOC", ANY_JOB), ("SALLOC", SALLOC)],
        Command::Srun if in_job => &[("SLURM", SRUN_STEP), ("SRUN", "CPUS_PER_TASK EXPORT_ENV=export")],
        Command::Srun => &[
            ("SLURM", ANY_JOB),
            ("SLURM", SRUN_JOB),
            ("SLURM", SRUN_STEP),
            ("SRUN", "CPUS_PER_TASK EXPORT_ENV=export"),
        ],
        Command::Squeue => {
            &[("SQUEUE", "ACCOUNT ARRAY FORMAT FORMAT2=Format NAMES=name PARTITION SORT STATES USERS=user")]
        }
        Command::Sacct => &[("SACCT", "FORMAT")],
        Command::Scancel => &[("SCANCEL", "ACCOUNT BATCH FULL INTERACTIVE NAME PARTITION STATE USER")],
        Command::Sinfo => &[("SINFO", "FORMAT PARTITION SORT")],
        Command::Scontrol | Command::Sacctmgr => &[],
    };
    groups.iter().flat_map(|(prefix, entries)| {
        entries.split_whitespace().map(move |entry| match entry.split_once('=') {
            Some((name, flag)) => (format!("{prefix}_{name}"), flag.to_owned()),
            None => (format!("{prefix}_{entry}"), entry.to_ascii_lowercase().replace('_', "-")),
        })
    })
}
