//! Writes to standard output and error, and controls the terminal. Nothing here panics on a closed pipe.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::os::fd::AsFd;
use std::process::ExitCode;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use berth_proto::v1;
use nix::libc;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::termios::{SetArg, Termios, cfmakeraw, tcgetattr, tcsetattr};

use crate::failure::{Context, Failure, FailureKind, Result};
use crate::text::{escape, escape_json};

static IS_RAW: AtomicBool = AtomicBool::new(false);
static PROGRAM: OnceLock<&str> = OnceLock::new();

/// Sets the name that starts each note, in place of `berth`.
pub fn set_program_name(program: &'static str) {
    PROGRAM.get_or_init(|| program);
}

pub fn print_json(json: &serde_json::Value) -> Result<ExitCode> {
    print_text(&escape_json(&format!("{json:#}\n")))
}

/// Prints a command's result. If nobody reads it, the command still ends with its own status.
pub fn print_text(text: &str) -> Result<ExitCode> {
    match write(io::stdout(), text.as_bytes()) {
        Err(failure) if failure.kind != FailureKind::ClosedPipe => Err(failure),
        _ => Ok(ExitCode::SUCCESS),
    }
}

pub fn write(mut stream: impl Write, bytes: &[u8]) -> Result<()> {
    match stream.write_all(bytes).and_then(|()| stream.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Err(Failure::new(FailureKind::ClosedPipe, error)),
        result => result.context("cannot write the output"),
    }
}

/// Whether the terminal has hung up, or the other end of the pipe or socket has been closed.
pub fn is_closed(stream: impl AsFd) -> bool {
    let mut asked = [PollFd::new(stream.as_fd(), PollFlags::empty())];
    poll(&mut asked, PollTimeout::ZERO).is_ok_and(|ready| ready > 0)
}

/// Prints one line on standard error, after the program's name.
pub fn note(message: impl Display) {
    let end = if IS_RAW.load(Ordering::Relaxed) { "\r\n" } else { "\n" };
    write(
        io::stderr(),
        format!("{}: {}{end}", PROGRAM.get().unwrap_or(&"berth"), escape(&message.to_string())).as_bytes(),
    )
    .ok();
}

pub fn warn(message: impl Display) {
    note(format_args!("warning: {message}"));
}

/// Prints each warning after the name of the file that it is about.
pub fn warn_about(origin: impl Display, warnings: &[impl Display]) {
    for warning in warnings {
        warn(format_args!("{origin}: {warning}"));
    }
}

/// Prints a failure, and returns its exit status.
pub fn report_failure(failure: Failure) -> ExitCode {
    if failure.kind != FailureKind::ClosedPipe {
        note(format_args!("error: {}", failure.message));
    }
    failure.status().into()
}

/// Prints the help that was asked for, or what is wrong with the arguments. An error is escaped, because clap quotes
/// the arguments unchanged.
pub fn reject_arguments(error: &clap::Error) -> ExitCode {
    if !error.use_stderr() {
        error.print().ok();
        return ExitCode::SUCCESS;
    }
    let text: String = error.to_string().lines().map(|line| escape(line) + "\n").collect();
    write(io::stderr(), text.as_bytes()).ok();
    ExitCode::from(2)
}

/// Keeps the terminal in raw mode until it is dropped. Every key then reaches this process as it is typed, even Ctrl-C.
pub struct RawMode(Termios);

impl RawMode {
    /// Returns `None` if standard input is not a terminal.
    pub fn enter() -> Result<Option<Self>> {
        if !io::stdin().is_terminal() {
            return Ok(None);
        }
        let original = tcgetattr(io::stdin()).context("cannot set up the terminal")?;
        let mut raw = original.clone();
        cfmakeraw(&mut raw);
        tcsetattr(io::stdin(), SetArg::TCSANOW, &raw).context("cannot set up the terminal")?;
        IS_RAW.store(true, Ordering::Relaxed);
        Ok(Some(Self(original)))
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        tcsetattr(io::stdin(), SetArg::TCSANOW, &self.0).ok();
        IS_RAW.store(false, Ordering::Relaxed);
    }
}

/// The size of the terminal on standard input, or 24 by 80 if there is none.
pub fn size() -> v1::TerminalSize {
    let mut size = libc::winsize { ws_row: 24, ws_col: 80, ws_xpixel: 0, ws_ypixel: 0 };
    // SAFETY: this request writes a `winsize`, or fails and leaves it.
    unsafe { libc::ioctl(libc::STDIN_FILENO, libc::TIOCGWINSZ, &mut size) };
    v1::TerminalSize { rows: size.ws_row.into(), columns: size.ws_col.into() }
}
