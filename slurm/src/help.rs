//! Builds each command's `--help` from the table of flags.

use berth_formats::slurm::{Command, Takes, Treatment};

pub fn help(command: Command) -> String {
    let operands = match command {
        Command::Sbatch => " [SCRIPT [ARGUMENT...]]",
        Command::Srun => " COMMAND [ARGUMENT...]",
        Command::Salloc => " [COMMAND [ARGUMENT...]]",
        Command::Scancel => " [JOB[_TASK][.STEP]...]",
        Command::Scontrol | Command::Sacctmgr => " COMMAND [ARGUMENT...]",
        Command::Squeue | Command::Sacct | Command::Sinfo => "",
    };
    let mut text = format!("Usage: {} [OPTION...]{operands}\n\nOptions have Slurm's meanings.\n", command.name());
    let mut flags = Vec::from_iter(command.flags());
    flags.sort_by_key(|flag| (!matches!(flag.treatment, Treatment::Shared | Treatment::Honoured), flag.long()));
    for flag in flags {
        let short = flag.short.map_or("   ".into(), |short| format!("-{short},"));
        let value = match flag.takes {
            Takes::Nothing => "",
            Takes::Value => "=VALUE",
            Takes::OptionalValue => "[=VALUE]",
        };
        let remark = match flag.treatment {
            Treatment::Shared | Treatment::Honoured => String::new(),
            Treatment::Ignored(reason) => format!("ignored: {reason}"),
            Treatment::Refused(reason) => format!("refused: {reason}"),
        };
        text += format!("  {short} --{:<27} {remark}", format!("{}{value}", flag.long())).trim_end();
        text.push('\n');
    }
    text
}
