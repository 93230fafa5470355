//! The flags that each of Slurm's commands takes, gathered from the options table and the table of other flags.

use std::cmp::Reverse;

use crate::options::commands::{ALL, BERTH, Command, CommandSet};
use crate::options::other_flags::{self, Flag, Treatment};
use crate::options::{OptionRow, table};

impl Command {
    pub fn flags(self) -> impl Iterator<Item = Flag> {
        job_rows(self).into_iter().map(Flag::from).chain(other_flags::flags_of(self.bit()))
    }
}

/// The rows of the options table that a command takes, in alphabetical order.
pub(super) fn job_rows(command: Command) -> Vec<&'static OptionRow> {
    sorted_rows(|commands| command.is_in(commands))
}

fn sorted_rows(is_wanted: impl Fn(CommandSet) -> bool) -> Vec<&'static OptionRow> {
    let mut rows = Vec::from_iter(table::rows().iter().filter(|row| is_wanted(row.slurm_commands)));
    rows.sort_by_key(|row| row.slurm_long);
    rows
}

/// Every flag of Slurm's commands and what Berth does with it, as a Markdown table for the manual.
pub fn flag_reference() -> String {
    let mut text = "| Commands | Flags | Treatment |\n|---|---|---|\n".to_owned();
    let mut rows = sorted_rows(|commands| commands != 0);
    rows.sort_by_key(|row| (Reverse(row.slurm_commands.count_ones()), row.slurm_commands));
    for group in rows.chunk_by(|one, other| one.slurm_commands == other.slurm_commands) {
        text += &reference_line(group[0].slurm_commands, Treatment::Shared, group.iter().copied().map(Flag::from));
    }
    for (commands, treatment, flags) in other_flags::groups().filter(|(commands, ..)| *commands != BERTH) {
        text += &reference_line(commands, treatment, flags);
    }
    text
}

fn reference_line(commands: CommandSet, treatment: Treatment, flags: impl Iterator<Item = Flag>) -> String {
    let names = Command::NAMED.into_iter().filter(|(_, command)| command.is_in(commands)).map(|(name, _)| name);
    let commands = if commands & ALL == ALL { "all".to_owned() } else { Vec::from_iter(names).join(", ") };
    let spelling = |flag: Flag| match flag.short {
        Some(short) => format!("`-{short} --{}`", flag.long()),
        None => format!("`--{}`", flag.long()),
    };
    let flags = Vec::from_iter(flags.map(spelling)).join(", ");
    match treatment {
        Treatment::Shared | Treatment::Honoured => format!("| {commands} | {flags} | Honoured |\n"),
        Treatment::Ignored(reason) => format!("| {commands} | {flags} | Ignored: {reason} |\n"),
        Treatment::Refused(reason) => format!("| {commands} | {flags} | Refused: {reason} |\n"),
    }
}
