//! Standard output and error. Nothing here panics on a closed pipe.

use std::fmt::Display;
use std::io::{self, Write};
use std::process::ExitCode;

use crate::args::Global;
use crate::failure::{Context, Failure, Kind, Result};
use crate::render::{Report, escape};

pub fn print(global: &Global, report: &impl Report) -> Result<ExitCode> {
    if global.json { print_json(&report.json()) } else { print_text(&report.text()) }
}

pub fn print_json(json: &serde_json::Value) -> Result<ExitCode> {
    print_text(&format!("{json:#}\n"))
}

/// Prints a command's result. If nobody reads it, the command still ends with its own status.
pub fn print_text(text: &str) -> Result<ExitCode> {
    match write(io::stdout(), text.as_bytes()) {
        Err(failure) if failure.kind != Kind::ClosedPipe => Err(failure),
        _ => Ok(ExitCode::SUCCESS),
    }
}

pub fn write(mut stream: impl Write, bytes: &[u8]) -> Result<()> {
    match stream.write_all(bytes).and_then(|()| stream.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Err(Failure::new(Kind::ClosedPipe, error)),
        result => result.context("cannot write the output"),
    }
}

/// One line on standard error.
pub fn note(message: impl Display) {
    write(io::stderr(), format!("berth: {}\n", escape(&message.to_string())).as_bytes()).ok();
}

pub fn warn(message: impl Display) {
    note(format_args!("warning: {message}"));
}

/// Prints the help that was asked for, or what is wrong with the arguments, which clap quotes as they are.
pub fn reject_arguments(error: &clap::Error) -> ExitCode {
    if !error.use_stderr() {
        error.print().ok();
        return ExitCode::SUCCESS;
    }
    let text: String = error.to_string().lines().map(|line| escape(line) + "\n").collect();
    write(io::stderr(), text.as_bytes()).ok();
    ExitCode::from(2)
}
