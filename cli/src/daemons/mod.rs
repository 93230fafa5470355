//! `berth controller`, `berth agent` and `berth login-node`: their settings, logs and signals. The work is in their own crates.

pub mod agent;
mod command_line;
pub mod controller;
pub mod enrolment;
mod logging;
pub mod login;
mod notify;
mod settings;

use sd_notify::NotifyState;

/// Tells systemd, if that started this daemon, that it is ready and alive.
fn pulse() {
    // If this fails, systemd's own time-out reports it.
    let _ = sd_notify::notify(&[NotifyState::Ready, NotifyState::Watchdog]);
}
