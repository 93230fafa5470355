//! Clusters of real `berth` processes on loopback, each in a folder of its own.

mod cli;
mod cluster;
mod daemon;
pub mod http;
mod trust;

use std::time::{Duration, Instant};

pub use cli::{Cli, CommandOutput};
pub use cluster::Cluster;
pub use daemon::Daemon;
pub use trust::LOGIN_SOCKET;

/// The binary of the build that this test or benchmark belongs to.
pub fn berth_binary() -> String {
    let own = std::env::current_exe().unwrap();
    let found = own.ancestors().skip(1).take(2).map(|folder| folder.join("berth")).find(|path| path.is_file());
    found.expect("`berth` is built too").to_str().unwrap().to_owned()
}

/// Only a bound on a hang. No test passes by being quick.
pub const WAIT_TIMEOUT: Duration = Duration::from_secs(90);

/// Polls until `look` finds something.
#[track_caller]
pub fn wait_for<T>(what: &str, mut look: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + WAIT_TIMEOUT;
    loop {
        if let Some(found) = look() {
            return found;
        }
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(40));
    }
}

#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    wait_for(what, || holds().then_some(()));
}

/// A fleet file of like nodes, `n1` and up, with 8 cores each.
pub fn fleet(nodes: u32, gpus: u32) -> String {
    let gpus = if gpus == 0 { String::new() } else { format!("gpus = [{{ type = \"h100\", count = {gpus} }}]\n") };
    format!("[[nodes]]\nnames = \"n[1-{nodes}]\"\nsockets = 2\ncores_per_socket = 4\nmemory_mib = 8192\n{gpus}")
}

pub fn current_user() -> String {
    nix::unistd::User::from_uid(nix::unistd::getuid()).unwrap().expect("this user has a name").name
}

/// Whether a process exists and is no zombie.
pub fn is_alive(pid: &str) -> bool {
    let stat = std::fs::read_to_string(format!("/proc/{}/stat", pid.trim()));
    stat.is_ok_and(|stat| stat.rsplit_once(") ").is_some_and(|(_, rest)| !rest.starts_with('Z')))
}
