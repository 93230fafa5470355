//! Standard output and error, and the terminal. Nothing here panics on a closed pipe.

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

/// Puts this name in place of `berth` at the start of each note.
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

/// Whether the terminal has hung up, or nobody has the other end of the pipe or the socket.
pub fn is_closed(stream: impl AsFd) -> bool {
    let mut asked = [PollFd::new(stream.as_fd(), PollFlags::empty())];
    poll(&mut asked, PollTimeout::ZERO).is_ok_and(|ready| ready > 0)
}

/// One line on standard error.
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

/// Prints a failure, and returns its exit status.
pub fn report_failure(failure: Failure) -> ExitCode {
    if failure.kind != FailureKind::ClosedPipe {
        note(format_args!("error: {}", failure.message));
    }
    failure.status().into()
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

/// While it lasts, every key reaches this process as it is typed, Ctrl-C too.
pub struct RawMode(Termios);

impl RawMode {
    /// `None` if standard input is no terminal.
    pub fn enter() -> Result<Option<Self>> {
        if !io::stdin().is_terminal() {
            return Ok(None);
        }
        let usual = tcgetattr(io::stdin()).context("cannot set up the terminal")?;
        let mut raw = usual.clone();
        cfmakeraw(&mut raw);
        tcsetattr(io::stdin(), SetArg::TCSANOW, &raw).context("cannot set up the terminal")?;
        IS_RAW.store(true, Ordering::Relaxed);
        Ok(Some(Self(usual)))
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        tcsetattr(io::stdin(), SetArg::TCSANOW, &self.0).ok();
        IS_RAW.store(false, Ordering::Relaxed);
    }
}

/// That of standard input, or the traditional one.
pub fn size() -> v1::TerminalSize {
    let mut size = libc::winsize { ws_row: 24, ws_col: 80, ws_xpixel: 0, ws_ypixel: 0 };
    // SAFETY: this request writes a `winsize`, or fails and leaves it.
    unsafe { libc::ioctl(libc::STDIN_FILENO, libc::TIOCGWINSZ, &mut size) };
    v1::TerminalSize { rows: size.ws_row.into(), columns: size.ws_col.into() }
}
