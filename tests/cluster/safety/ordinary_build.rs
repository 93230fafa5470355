//! The faults that tests plant are not in the binary that `make build`, `make test` or `cargo test` leaves behind.

use std::process::Command;

use crate::harness::{Cluster, berth_binary, fleet};

#[test]
fn the_binary_lacks_the_variable_that_plants_faults_and_ignores_it() {
    let grep = Command::new("grep").args(["--quiet", "BERTH_PLANTED", &berth_binary()]).status().unwrap();
    assert_eq!(grep.code(), Some(1), "does a dependency turn on the feature planted-faults?");

    // With this fault, the controller would never answer a request named `stall`.
    let mut cluster = Cluster::empty();
    let controller = cluster.add_controller();
    controller.command.env("BERTH_PLANTED", "StalledScheduler");
    controller.start();
    cluster.init_with_fleet(&fleet(1, 0));
    cluster.cli.ok("alloc -J stall --timeout 60");
}
