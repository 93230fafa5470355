//! Short values: names, paths, and choices among a few words.

use berth_ledger::{InvalidName, Label, Resources};

use super::error::{Unsupported, ValueError};
use crate::hostlist::Hostlist;
use crate::text::InvalidValue;

pub fn node_list(text: &str) -> Result<Hostlist, ValueError> {
    let list: Hostlist = text.parse()?;
    if list.len() > Resources::MAX_NODES as usize { Err(ValueError::TooManyNodes) } else { Ok(list) }
}

pub fn labels(text: &str) -> Result<Vec<Label>, InvalidName> {
    text.split(',').map(|label| label.trim().parse()).collect()
}

/// Slurm can also keep a node for one user or one label. Berth keeps it only for one job.
pub fn exclusive_scope(text: &str) -> Result<(), ValueError> {
    match text.to_ascii_lowercase().as_str() {
        "job" => Ok(()),
        "user" | "mcs" | "topo" => Err(Unsupported::ExclusiveScope(text.to_owned()).into()),
        _ => Err(InvalidValue::new(text, "a scope; give --exclusive alone").into()),
    }
}

pub fn path(text: &str) -> Result<String, ValueError> {
    if text.is_empty() { Err(ValueError::EmptyPath) } else { Ok(text.to_owned()) }
}

pub fn output_file(text: &str) -> Result<String, ValueError> {
    path(if text.eq_ignore_ascii_case("none") { "/dev/null" } else { text })
}

/// Whether the value of `-o` is `key=value`, and has no `%` pattern or directory to show that a file is meant.
pub fn is_flux_option(text: &str) -> bool {
    let is_key = |key: &str| {
        key.starts_with(|c: char| c.is_ascii_alphabetic())
            && key.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
    };
    !text.contains('%') && text.split_once('=').is_some_and(|(key, _)| is_key(key))
}

pub fn parse_zero_or_one(text: &str) -> Result<bool, InvalidValue> {
    match text {
        "0" => Ok(false),
        "1" => Ok(true),
        _ => Err(InvalidValue::new(text, "0 or 1")),
    }
}

pub enum OpenMode {
    Append,
    Truncate,
}

pub fn open_mode(text: &str) -> Result<OpenMode, InvalidValue> {
    match text.to_ascii_lowercase().as_str() {
        "append" | "a" => Ok(OpenMode::Append),
        "truncate" | "t" => Ok(OpenMode::Truncate),
        _ => Err(InvalidValue::new(text, "append or truncate")),
    }
}
