//! The flags that say how a job runs: its name, directory, files and environment. None of them is part of the request.

use berth_ledger::JobName;

use crate::options::commands::{SBATCH, SRUN};
use crate::options::job::JobBuilder;
use crate::options::row::OptionRow;
use crate::options::values::export::Export;
use crate::options::values::words::{self, OpenMode};
use crate::options::values::{Unsupported, ValueError};
use crate::text::quoted;

const OPEN_MODE_HELP: &str =
    "What to do with files that exist: append or truncate [default: truncate, and append when a job runs again]";
const KILL_HELP: &str =
    "For `run` and jobspecs: 1 stops the other tasks when one fails, and 0 lets them go on [default: 1]";

pub(super) fn rows() -> Vec<OptionRow> {
    vec![
        OptionRow::new("job-name", "A name to show in listings")
            .short('J')
            .alias("job")
            .value("NAME")
            .reads(str::parse::<JobName>, |job, name| job.resolved.name = Some(name))
            .slurm_names("job-name", None)
            .variable(SBATCH, "SBATCH_JOB_NAME")
            .variable(SRUN, "SLURM_JOB_NAME"),
        OptionRow::new("chdir", "The directory to run in [default: the current one]")
            .short('D')
            .alias("workdir")
            .value("DIR")
            .reads(words::path, |job, path| job.resolved.directory = Some(path))
            .step_variable("SLURM_WORKING_DIR"),
        OptionRow::new("output", "File for the output; %j is the id, %x the name, %u the user, %N the first node")
            .short('o')
            .value("FILE")
            .applies(apply_output)
            .accumulates(words::is_flux_option)
            .only_in_slurm_commands(SBATCH | SRUN)
            .variable(SBATCH, "SBATCH_OUTPUT")
            .step_variable("SLURM_STDOUTMODE"),
        OptionRow::new("error", "File for standard error [default: with the output]")
            .short('e')
            .value("FILE")
            .reads(words::output_file, |job, path| job.resolved.stderr = Some(path))
            .only_in_slurm_commands(SBATCH | SRUN)
            .variable(SBATCH, "SBATCH_ERROR")
            .step_variable("SLURM_STDERRMODE"),
        OptionRow::new("open-mode", OPEN_MODE_HELP)
            .value("MODE")
            .reads(words::open_mode, |job, mode| match mode {
                OpenMode::Append => job.resolved.append = true,
                OpenMode::Truncate => job.resolved.truncate = true,
            })
            .only_in_slurm_commands(SBATCH | SRUN)
            .variable(SBATCH, "SBATCH_OPEN_MODE")
            .step_variable("SLURM_OPEN_MODE"),
        OptionRow::new(
            "export",
            "Environment to pass on: ALL, NONE, or a list of ALL, NAME and NAME=value [default: ALL]",
        )
        .value("LIST")
        .reads(Export::parse, |job, export| job.resolved.export = export)
        .only_in_slurm_commands(SBATCH | SRUN)
        .variable(SBATCH, "SBATCH_EXPORT")
        .step_variable("SLURM_EXPORT_ENV")
        .step_variable("SRUN_EXPORT_ENV"),
        OptionRow::new("pty", "For `run`: give the first task a terminal")
            .applies(refuse_interactive)
            .only_in_slurm_commands(SRUN),
        OptionRow::new("input", "For `run`: which tasks read its standard input: all, 0 or none [default: all]")
            .short('i')
            .value("TASKS")
            .applies(refuse_interactive)
            .only_in_slurm_commands(SRUN)
            .step_variable("SLURM_STDINMODE"),
        // `srun` has a flag of this name with another default, and acts on it itself.
        OptionRow::new("kill-on-bad-exit", KILL_HELP)
            .short('K')
            .optional_value("0|1", "1")
            .reads(words::parse_zero_or_one, |job, kills| job.resolved.kill_on_bad_exit = Some(kills))
            .not_in_slurm_commands(),
    ]
}

/// Flux's users write `-o key=value` for an option of its shell. That must not become the name of a file.
fn apply_output(job: &mut JobBuilder, text: &str) -> Result<(), ValueError> {
    if words::is_flux_option(text) {
        let advice = "it reads as a Flux shell option; for a file, put ./ before it";
        job.warn(format!("-o {} is ignored: {advice}", quoted(text)));
    } else {
        job.resolved.stdout = Some(words::output_file(text)?);
    }
    Ok(())
}

/// A command that can honour these flags takes them out first, with `JobFlags::take_interactive`.
fn refuse_interactive(_: &mut JobBuilder, _: &str) -> Result<(), ValueError> {
    let reason = "only `berth run` and `berth exec` have a terminal or an input; a script can redirect its own";
    Err(Unsupported::Because(reason).into())
}
