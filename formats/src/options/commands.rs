//! Slurm's commands, and sets of them, with which the tables say who takes a flag.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Command {
    Sbatch,
    Srun,
    Salloc,
    Squeue,
    Sacct,
    Scancel,
    Sinfo,
    Scontrol,
    Sacctmgr,
}

impl Command {
    pub const NAMED: [(&str, Self); 9] = [
        ("sbatch", Self::Sbatch),
        ("srun", Self::Srun),
        ("salloc", Self::Salloc),
        ("squeue", Self::Squeue),
        ("sacct", Self::Sacct),
        ("scancel", Self::Scancel),
        ("sinfo", Self::Sinfo),
        ("scontrol", Self::Scontrol),
        ("sacctmgr", Self::Sacctmgr),
    ];

    pub fn name(self) -> &'static str {
        Self::NAMED[self as usize].0
    }

    pub fn submits_jobs(self) -> bool {
        self.is_in(JOB_COMMANDS)
    }

    pub(crate) fn is_in(self, set: CommandSet) -> bool {
        set & self.bit() != 0
    }

    pub(crate) const fn bit(self) -> CommandSet {
        1 << self as u16
    }
}

/// A set with one bit for each command. Join sets with `|`.
pub(crate) type CommandSet = u16;

pub(crate) const SBATCH: CommandSet = Command::Sbatch.bit();
pub(crate) const SRUN: CommandSet = Command::Srun.bit();
pub(crate) const SALLOC: CommandSet = Command::Salloc.bit();
pub(crate) const SQUEUE: CommandSet = Command::Squeue.bit();
pub(crate) const SACCT: CommandSet = Command::Sacct.bit();
pub(crate) const SCANCEL: CommandSet = Command::Scancel.bit();
pub(crate) const SINFO: CommandSet = Command::Sinfo.bit();
pub(crate) const SCONTROL: CommandSet = Command::Scontrol.bit();
pub(crate) const SACCTMGR: CommandSet = Command::Sacctmgr.bit();
/// All of Slurm's commands.
pub(crate) const ALL: CommandSet = (1 << Command::NAMED.len()) - 1;
/// Slurm's commands that submit jobs.
pub(crate) const JOB_COMMANDS: CommandSet = SBATCH | SRUN | SALLOC;
/// Berth's own commands that take job flags, such as `berth run`.
pub(crate) const BERTH: CommandSet = 1 << 15;
