//! Handles `NAME=value` words before a command or a script.

use std::path::Path;

use berth_formats::options::{Export, split_assignment};

use crate::failure::{Failure, Result};

/// Moves the leading assignments from the command to its environment, as a shell does.
pub fn take_from_command(command: &mut Vec<String>, export: &mut Export) -> Result<()> {
    take(command, export, |_| false)?;
    if command.is_empty() { Err(Failure::usage("give a command after NAME=value")) } else { Ok(()) }
}

/// Whether the last assignment has no value, as in `TOKEN= secret`. The word that looks like the program may then be a
/// secret after a stray space.
pub fn end_with_empty_value(command: &[String]) -> bool {
    command.iter().map_while(|word| split_assignment(word)).last().is_some_and(|(_, value)| value.is_empty())
}

/// Like [`take_from_command`], but a word that names a file is the script, even if it is called `lr=0.1.sh`.
pub fn take_from_script(words: &mut Vec<String>, export: &mut Export) -> Result<()> {
    take(words, export, is_file)
}

fn take(words: &mut Vec<String>, export: &mut Export, is_program: fn(&str) -> bool) -> Result<()> {
    let count = words.len();
    export.take_assignments(words, is_program);
    match words.first().filter(|next| words.len() < count && next.len() > 1 && next.starts_with('-')) {
        Some(flag) => Err(Failure::usage(format_args!("put {flag} and the other flags before NAME=value"))),
        None => Ok(()),
    }
}

/// Refuses a leading assignment. Slurm's commands would take it for the program, and would find that program missing
/// only after the job had waited in the queue.
pub fn refuse_as_program(words: &[String]) -> Result<()> {
    match words.first().filter(|word| !is_file(word)).and_then(|word| split_assignment(word)) {
        Some((name, _)) => Err(Failure::failed(format_args!(
            "{name}=... is not a program; put it at the very start of the line, where your shell passes it on"
        ))),
        None => Ok(()),
    }
}

fn is_file(word: &str) -> bool {
    Path::new(word).is_file()
}
