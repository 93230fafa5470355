//! Reads the parts of what `berth COMMAND --help` prints.

use crate::harness::Cli;

pub struct Help {
    pub about: String,
    pub usage: String,
    pub subcommands: Vec<String>,
    pub groups: Vec<Group>,
    /// The remarks and examples that follow the flags.
    pub notes: String,
}

/// The arguments or flags under one heading, such as "Options".
#[derive(Clone, PartialEq)]
pub struct Group {
    pub heading: String,
    pub flags: Vec<Flag>,
}

#[derive(Clone, PartialEq)]
pub struct Flag {
    /// Such as `-t, --time <LIMIT>`.
    pub syntax: String,
    pub meaning: String,
}

impl Flag {
    /// Its long name, without the dashes.
    pub fn name(&self) -> Option<&str> {
        self.syntax.split_once("--")?.1.split([' ', '[']).next()
    }
}

impl Help {
    /// `command` is what follows `berth`, such as `cluster status`.
    pub fn of(command: &str) -> Self {
        let text = Cli::in_folder(&std::env::temp_dir()).ok(&format!("{command} --help"));
        let (about, rest) = text.split_once("\n\nUsage: ").expect("help begins with a description and the usage");
        let (usage, rest) = rest.split_once("\n\n").expect("flags follow the usage");
        let (mut subcommands, mut groups, mut notes) = (Vec::new(), Vec::new(), Vec::new());
        for paragraph in rest.trim_end().split("\n\n") {
            let (heading, body) = paragraph.split_once(":\n").unwrap_or_default();
            if heading == "Commands" {
                subcommands.extend(entries(body).into_iter().map(|entry| entry.syntax).filter(|name| name != "help"));
            } else if notes.is_empty() && body.trim_start().starts_with(['-', '<', '[']) {
                groups.push(Group { heading: heading.to_owned(), flags: entries(body) });
            } else {
                notes.push(paragraph);
            }
        }
        Self { about: about.to_owned(), usage: usage.to_owned(), subcommands, groups, notes: notes.join("\n\n") }
    }
}

/// An entry begins in the first few columns. Its meaning follows after two spaces, and may continue on deeper lines.
fn entries(body: &str) -> Vec<Flag> {
    const MAX_ENTRY_INDENT: usize = 6;
    let mut entries: Vec<Flag> = Vec::new();
    for line in body.lines() {
        let text = line.trim_start();
        let indent = line.len() - text.len();
        match entries.last_mut() {
            Some(entry) if indent > MAX_ENTRY_INDENT => {
                entry.meaning = format!("{} {text}", entry.meaning).trim().to_owned();
            }
            _ => {
                let (syntax, meaning) = text.split_once("  ").unwrap_or((text, ""));
                entries.push(Flag { syntax: syntax.to_owned(), meaning: meaning.trim().to_owned() });
            }
        }
    }
    entries
}
