//! `berth completions` and `berth man` generate shell completions and man pages.

use std::path::PathBuf;
use std::process::ExitCode;

use berth_cli_common::failure::{Context, Result};
use berth_cli_common::{files, terminal};
use clap::{Args, Command};
use clap_complete::Shell;

#[derive(Args)]
#[command(after_help = "Example:\n  berth completions bash")]
pub struct CompletionsArgs {
    shell: Shell,
}

#[derive(Args)]
#[command(after_help = "Example:\n  berth man ~/.local/share/man/man1")]
pub struct ManArgs {
    /// The folder to write the pages to
    dir: PathBuf,
}

pub fn completions(CompletionsArgs { shell }: CompletionsArgs, mut berth: Command) -> Result<ExitCode> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut berth, "berth", &mut script);
    terminal::write(std::io::stdout(), &script).map(|()| ExitCode::SUCCESS)
}

pub fn man(ManArgs { dir }: ManArgs, berth: Command) -> Result<ExitCode> {
    files::make_folder(&dir)?;
    clap_mangen::generate_to(berth, &dir).context(format_args!("cannot write to {}", dir.display()))?;
    Ok(ExitCode::SUCCESS)
}
