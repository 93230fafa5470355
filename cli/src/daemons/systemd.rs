//! Reports to systemd.

use sd_notify::NotifyState;

/// Tells systemd, if that started this daemon, that it is ready and alive.
pub fn notify_alive() {
    // If this fails, systemd's own time-out reports it.
    let _ = sd_notify::notify(&[NotifyState::Ready, NotifyState::Watchdog]);
}
