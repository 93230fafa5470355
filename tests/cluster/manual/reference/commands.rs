//! `docs/reference/commands.md`, from the help of every command.

use super::help::{Group, Help};
use super::table::{prose, table};
use crate::manual::Page;

/// `--help` is on every command, so it is listed only for `berth` itself.
const HELP_FLAG: &str = "help";

#[derive(Default)]
struct Reference {
    index: Vec<[String; 2]>,
    sections: String,
    /// Each group of flags that has been written out, with its command. A later command with that group links to it.
    listed: Vec<(Group, String)>,
}

fn link(command: &str) -> String {
    format!("[`{command}`](#{})", command.replace(' ', "-"))
}

impl Reference {
    /// Adds a command, such as `berth cluster`, and all of its subcommands.
    fn add(&mut self, command: &str) {
        let arguments = command.trim_start_matches("berth");
        let Help { about, usage, subcommands, groups, notes } = Help::of(arguments);
        self.index.push([link(command), prose(&about)]);
        self.sections += &format!("## `{command}`\n\n{}.\n\n```text\n{usage}\n```\n\n", prose(&about));
        let mut shared = Vec::new();
        for mut group in groups {
            group.flags.retain(|flag| arguments.is_empty() || flag.name() != Some(HELP_FLAG));
            match self.listed.iter().find(|(listed, _)| *listed == group) {
                // The page's introduction says that every command has the flags of `berth` itself.
                Some((_, first)) if first == "berth" => {}
                Some((_, first)) if group.flags.len() > 3 => {
                    shared.push(format!("- {}: as for {}.\n", group.heading, link(first)));
                }
                _ if group.flags.is_empty() => {}
                _ => self.add_flags(group, command),
            }
        }
        if !shared.is_empty() {
            self.sections += &format!("It also takes these groups of flags:\n\n{}\n", shared.concat());
        }
        if !notes.is_empty() {
            self.sections += &format!("```text\n{notes}\n```\n\n");
        }
        for subcommand in subcommands {
            self.add(&format!("{command} {subcommand}"));
        }
    }

    fn add_flags(&mut self, group: Group, command: &str) {
        let rows = group.flags.iter().map(|flag| [format!("`{}`", flag.syntax), prose(&flag.meaning)]);
        self.sections += &(table([&group.heading, "Meaning"], rows) + "\n");
        self.listed.push((group, command.to_owned()));
    }
}

#[test]
fn the_page_lists_every_command_and_flag() {
    let mut reference = Reference::default();
    reference.add("berth");
    let index = table(["Command", "What it does"], reference.index);
    Page::read("docs/reference/commands.md").assert_generated(&format!("{index}\n{}", reference.sections));
}
