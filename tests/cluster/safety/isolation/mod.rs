//! Nothing that a job does gets past its confinement, or harms its node.

mod limits;
mod messages;
mod output;
mod paths;
mod privacy;

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use berth_nvml_stand_in::{Driver, StandIn};
use nix::sys::stat::{Mode, umask};

use crate::harness::{Cli, Cluster, current_user};

/// Adds this machine as node `n1` with one GPU, ready to start. It runs the jobs of `nobody` too.
fn add_real_node(cluster: &mut Cluster, settings: &str) -> Driver {
    let driver = Driver::with_gpus(1);
    let library = StandIn::install(&cluster.path("nvml"), &driver).unwrap();
    let settings = format!("nvml_library = {:?}\nlock_directory = 'locks'\n{settings}", library.library());
    cluster.add_agent("n1", &settings).command.args(["--allow-user", &format!("nobody,{}", current_user())]);
    driver
}

fn start_agent(cluster: &mut Cluster) {
    cluster.agents[0].start();
    cluster.await_agents();
}

/// The CLI of the ordinary user `nobody`, who works in the folder `work`.
fn nobody(cluster: &Cluster) -> Cli {
    make_folder(&cluster.path("work"), 0o777);
    Cli { folder: cluster.path("work"), ..cluster.cli_as("user", "nobody") }
}

fn make_folder(path: &Path, mode: u32) {
    fs::create_dir(path).unwrap();
    fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
}

fn mode(path: &Path) -> u32 {
    fs::metadata(path).unwrap().mode() & 0o7777
}

fn with_umask(command: &mut Command, mask: u32) -> &mut Command {
    let set = move || {
        umask(Mode::from_bits_truncate(mask));
        Ok(())
    };
    // SAFETY: it makes only a system call.
    unsafe { command.pre_exec(set) }
}
