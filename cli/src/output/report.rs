//! The trait for a command's result, and the function that prints one.

use std::process::ExitCode;

use berth_cli_common::failure::Result;
use berth_cli_common::global_flags::GlobalFlags;
use berth_cli_common::terminal::{print_json, print_text};
use serde_json::Value;

/// A command's result.
pub trait Report {
    fn json(&self) -> Value;
    /// The result as complete lines. All text that came from users or servers must be escaped.
    fn text(&self) -> String;
}

pub fn print(global: &GlobalFlags, report: &impl Report) -> Result<ExitCode> {
    if global.json { print_json(&report.json()) } else { print_text(&report.text()) }
}
