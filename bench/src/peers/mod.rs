//! The systems that Berth is measured beside, each in its fastest set-up that loses nothing it has acknowledged.

pub mod etcd;
pub mod http;
pub mod nomad;
pub mod slurm;

use std::path::Path;
use std::process::Command;

use berth_harness::Daemon;

/// The job that every system is sent runs this, on one CPU.
pub const JOB_SCRIPT: &str = "#!/bin/sh\ntrue\n";
pub const JOB_MEMORY_MIB: u64 = 256;

fn start(folder: &Path, name: &str, command: Command) -> Daemon {
    let mut daemon = Daemon::new(name, folder.join(name), command);
    daemon.start();
    daemon
}
