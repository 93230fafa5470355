//! `berth completions` and `berth man`

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Args, CommandFactory};
use clap_complete::Shell;

use crate::args::Cli;
use crate::failure::{Context, Result};
use crate::{files, terminal};

#[derive(Args)]
#[command(after_help = "Example:\n  berth completions bash")]
pub struct CompletionsArgs {
    shell: Shell,
}

#[derive(Args)]
#[command(after_help = "Example:\n  berth man ~/.local/share/man/man1")]
pub struct ManArgs {
    /// The folder for them
    dir: PathBuf,
}

pub fn completions(CompletionsArgs { shell }: CompletionsArgs) -> Result<ExitCode> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "berth", &mut script);
    terminal::write(std::io::stdout(), &script).map(|()| ExitCode::SUCCESS)
}

pub fn man(ManArgs { dir }: ManArgs) -> Result<ExitCode> {
    files::make_folder(&dir)?;
    clap_mangen::generate_to(Cli::command(), &dir).context(format_args!("cannot write to {}", dir.display()))?;
    Ok(ExitCode::SUCCESS)
}
