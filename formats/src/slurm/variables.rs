//! The environment variables that stand for flags.
//!
//! A job flag's variables are in its row of the options table. The lists here have those of all other flags, without
//! their prefix: `NAME` stands for the flag of that name, and `NAME=flag` for another.

use super::flags::job_rows;
use crate::options::commands::Command;

const ANY_JOB: &str = "ACCTG_FREQ BURST_BUFFER=bb GPU_BIND GPU_FREQ MEM_BIND NETWORK NO_KILL PROFILE QOS SPREAD_JOB \
    THREAD_SPEC USE_MIN_NODES WCKEY CLUSTERS";
const SBATCH: &str = "BATCH CONTAINER GET_USER_ENV INPUT WAIT WAIT_ALL_NODES";
const SALLOC: &str = "CONTAINER IMMEDIATE KILL_CMD=kill-command WAIT_ALL_NODES";
const SRUN_JOB: &str = "IMMEDIATE";
const SRUN_STEP: &str = "EXACT GPU_BIND KILL_BAD_EXIT=kill-on-bad-exit LABELIO=label MPI_TYPE=mpi OVERLAP";
const SQUEUE: &str = "ACCOUNT ARRAY FORMAT FORMAT2=Format NAMES=name PARTITION SORT STATES USERS=user";
const SCANCEL: &str = "ACCOUNT BATCH FULL INTERACTIVE NAME PARTITION STATE USER";

/// Each variable that a command reads, with its flag's long name. Of two for one flag, the later one wins.
///
/// Inside a job, `srun` starts a step. It then leaves out the variables that describe a job.
pub(super) fn read_by(command: Command, in_job: bool) -> Vec<(String, String)> {
    let is_step = command == Command::Srun && in_job;
    let mut variables = Vec::new();
    for row in job_rows(command) {
        let own = row.variables.iter().filter(|variable| command.is_in(variable.commands));
        let read = own.filter(|variable| variable.applies_to_steps || !is_step);
        variables.extend(read.map(|variable| (variable.name.clone(), row.slurm_long.to_owned())));
    }
    for (prefix, list) in other_lists(command, is_step) {
        variables.extend(list.split_whitespace().map(|entry| match entry.split_once('=') {
            Some((name, flag)) => (format!("{prefix}_{name}"), flag.to_owned()),
            None => (format!("{prefix}_{entry}"), entry.to_ascii_lowercase().replace('_', "-")),
        }));
    }
    variables
}

/// Each list with its prefix.
fn other_lists(command: Command, is_step: bool) -> &'static [(&'static str, &'static str)] {
    match command {
        Command::Sbatch => &[("SBATCH", ANY_JOB), ("SBATCH", SBATCH)],
        Command::Salloc => &[("SALLOC", ANY_JOB), ("SALLOC", SALLOC)],
        Command::Srun if is_step => &[("SLURM", SRUN_STEP)],
        Command::Srun => &[("SLURM", ANY_JOB), ("SLURM", SRUN_JOB), ("SLURM", SRUN_STEP)],
        Command::Squeue => &[("SQUEUE", SQUEUE)],
        Command::Sacct => &[("SACCT", "FORMAT")],
        Command::Scancel => &[("SCANCEL", SCANCEL)],
        Command::Sinfo => &[("SINFO", "FORMAT PARTITION SORT")],
        Command::Scontrol | Command::Sacctmgr => &[],
    }
}
