//! `docs/reference/settings.md`, from the keys that each daemon accepts and the help of its flags.

use berth_controller::{Limits, Tuning};
use tempfile::TempDir;

use super::help::{Flag, Help};
use super::table::{prose, table};
use crate::harness::Cli;
use crate::manual::Page;

const PAGE: &str = "docs/reference/settings.md";
const DAEMONS: [(&str, &str); 3] = [("Controller", "controller"), ("Agent", "agent"), ("Login node", "login-node")];
/// These keys are tables, which have no flags. The page describes them by hand.
const TABLES: [&str; 2] = ["tuning", "limits"];

/// A daemon lists the keys that it accepts when it refuses an unknown one.
fn keys(daemon: &str) -> Vec<String> {
    const BEFORE_KEYS: &str = "expected one of ";
    let folder = TempDir::new().unwrap();
    std::fs::write(folder.path().join("settings.toml"), "no_such_key = 1").unwrap();
    let message = Cli::in_folder(folder.path()).refuses(&format!("{daemon} --config settings.toml"), 2, BEFORE_KEYS);
    let (_, list) = message.split_once(BEFORE_KEYS).unwrap();
    list.split('`').skip(1).step_by(2).map(str::to_owned).collect()
}

/// A key is its flag's name with `_` for `-`, and in the plural if it holds a list.
fn is_flag_of(key: &str, flag: &Flag) -> bool {
    let suffix = flag.name().and_then(|name| key.strip_prefix(&name.replace('-', "_")));
    matches!(suffix, Some("" | "s" | "es"))
}

fn settings_table(daemon: &str) -> String {
    let flags = Vec::from_iter(Help::of(daemon).groups.into_iter().flat_map(|group| group.flags));
    let row = |key: String| {
        let flag = flags.iter().find(|flag| is_flag_of(&key, flag)).unwrap_or_else(|| panic!("{key} has no flag"));
        [format!("`{key}`"), format!("`{}`", flag.syntax), prose(&flag.meaning)]
    };
    table(["Key", "Flag", "Meaning"], keys(daemon).into_iter().filter(|key| !TABLES.contains(&key.as_str())).map(row))
}

#[test]
fn the_page_lists_every_key_of_every_daemon() {
    let sections = DAEMONS.map(|(title, daemon)| format!("## {title}\n\n{}\n", settings_table(daemon)));
    Page::read(PAGE).assert_generated(&sections.concat());
}

#[test]
fn the_page_gives_every_default_of_the_controllers_tables() {
    let page = Page::read(PAGE);
    for defaults in [toml::Table::try_from(Tuning::default()), toml::Table::try_from(Limits::default())] {
        for (key, default) in defaults.unwrap() {
            let row = format!("| `{key}` | {default} |");
            assert!(page.text.contains(&row), "{PAGE} needs a row that begins {row}");
        }
    }
}
