//! Checks of the command line that several commands share.

use berth_cli_common::failure::{Failure, Result};
use berth_cli_common::terminal;
use berth_formats::slurm::CommandLine;

use crate::environment::cluster_name;

/// Prints the command line's warnings, and checks that `--clusters`, if it is given, names this cluster.
pub fn check_cluster_and_warn(options: &mut CommandLine) -> Result<()> {
    options.warnings.drain(..).for_each(terminal::warn);
    let named = options.take_list("clusters");
    let own = cluster_name();
    if named.is_empty() || named.iter().any(|name| *name == own || name == "all" || name == "-1") {
        return Ok(());
    }
    Err(Failure::failed(format_args!(
        "--clusters: this cluster is {own}, not {}; SLURM_CLUSTER_NAME gives it another name",
        named.join(" or ")
    )))
}

pub fn refuse_operands(options: &CommandLine) -> Result<()> {
    options.operands.first().map_or(Ok(()), |word| Err(Failure::usage(format_args!("Unrecognized option: {word}"))))
}
