//! Runs `berth` on a pseudo-terminal, where a test can type and read the screen.

use std::fs::File;
use std::io::{Read, Write};
use std::os::unix::process::CommandExt;
use std::process::Child;
use std::thread;

use nix::fcntl::{FcntlArg, FdFlag, OFlag, fcntl};
use nix::libc;
use nix::pty::{Winsize, openpty};
use nix::sys::termios::{LocalFlags, tcgetattr};
use nix::unistd::setsid;

use crate::harness::{Cli, eventually, wait_for};

/// A running `berth`, and the other end of its terminal.
pub struct Terminal {
    pub master: File,
    child: Child,
    pub screen: String,
}

impl Terminal {
    pub fn open(cli: &Cli, line: &str) -> Self {
        let pty = openpty(&Self::size(30, 100), None).unwrap();
        [&pty.master, &pty.slave].into_iter().for_each(|end| _ = fcntl(end, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC)));
        fcntl(&pty.master, FcntlArg::F_SETFL(OFlag::O_NONBLOCK)).unwrap();
        let mut command = cli.command(line);
        command.stdin(pty.slave.try_clone().unwrap()).stdout(pty.slave.try_clone().unwrap()).stderr(pty.slave);
        // SAFETY: these are only system calls.
        unsafe { command.pre_exec(|| Ok(setsid().map(|_| _ = libc::ioctl(0, libc::TIOCSCTTY, 0))?)) };
        Self { master: pty.master.into(), child: command.spawn().unwrap(), screen: String::new() }
    }

    pub fn size(ws_row: u16, ws_col: u16) -> Winsize {
        Winsize { ws_row, ws_col, ws_xpixel: 0, ws_ypixel: 0 }
    }

    pub fn is_raw(&self) -> bool {
        !tcgetattr(&self.master).unwrap().local_flags.contains(LocalFlags::ICANON)
    }

    #[track_caller]
    pub fn type_and_expect(&mut self, typed: &str, expected: &str) {
        eventually("the terminal is raw", || self.is_raw());
        self.master.write_all(typed.as_bytes()).unwrap();
        self.expect(expected);
    }

    #[track_caller]
    pub fn expect(&mut self, expected: &str) {
        eventually(&format!("the screen shows {expected:?}"), || {
            let _ = self.master.read_to_string(&mut self.screen);
            self.screen.contains(expected)
        });
    }

    /// Hangs up, as closing the terminal's window does, and returns the command's exit status.
    pub fn close(mut self) -> Option<i32> {
        self.master = File::open("/dev/null").unwrap();
        self.status()
    }

    pub fn status(&mut self) -> Option<i32> {
        wait_for("it exits", || self.child.try_wait().unwrap()).code()
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
        if thread::panicking() {
            eprintln!("--- screen ---\n{}", self.screen);
        }
    }
}
