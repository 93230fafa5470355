//! `berth shims` links Slurm's command names to this binary.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::process::ExitCode;

use berth_cli_common::failure::{Context, Failure, Result};
use berth_cli_common::global_flags::GlobalFlags;
use berth_cli_common::text::shell_quote;
use berth_cli_common::{files, terminal};
use berth_formats::slurm::Command;
use clap::Args;
use serde_json::json;

const AFTER_HELP: &str = "\
They are links to this binary. Jobs call them too, so both should be at the same paths on every node.

Example:
  berth shims /opt/berth/slurm";

#[derive(Args)]
#[command(after_help = AFTER_HELP)]
pub struct ShimsArgs {
    /// The folder for the links, which is made if it is missing
    #[arg(value_name = "DIR")]
    folder: PathBuf,
}

pub fn shims(global: &GlobalFlags, ShimsArgs { folder }: ShimsArgs) -> Result<ExitCode> {
    let binary = std::env::current_exe().context("cannot find this binary")?;
    let folder = files::absolute(&folder)?;
    let links = Command::NAMED.map(|(name, _)| folder.join(name));
    let is_ours = |link: &PathBuf| fs::read_link(link).is_ok_and(|target| target.file_name() == binary.file_name());
    if let Some(taken) = links.iter().find(|link| link.symlink_metadata().is_ok() && !is_ours(link)) {
        return Err(Failure::failed(format_args!(
            "{} exists and is no link to Berth, so nothing was changed; choose another folder",
            taken.display()
        )));
    }
    files::make_folder(&folder)?;
    for link in &links {
        // Replace each link by a rename, so that a running job never finds the command missing.
        let staged = tempfile::Builder::new().make_in(&folder, |path| symlink(&binary, path));
        staged.and_then(|staged| Ok(staged.persist(link)?)).context(format_args!("cannot make {}", link.display()))?;
    }
    if global.json {
        return terminal::print_json(&json!({ "links": links.map(|link| link.to_string_lossy().into_owned()) }));
    }
    let names = Command::NAMED.map(|(name, _)| name).join(", ");
    terminal::print_text(&format!("Linked {names}. To use them:\n\n  export PATH={}:$PATH\n", shell_quote(&folder)))
}
