//! grpcurl and the Python example, through each controller. `make interop` installs them and runs these.

use std::process::Command;

use crate::harness::{Cluster, CommandOutput, Daemon, current_user, eventually, fleet};

const REPOSITORY: &str = env!("CARGO_MANIFEST_DIR");

fn spawn(cluster: &Cluster, name: &str, command: Command) -> Daemon {
    let mut process = Daemon::new(name, cluster.path(name), command);
    process.start();
    process
}

#[test]
#[ignore = "needs grpcurl"]
fn grpcurl_lists_and_watches_through_every_controller_by_reflection() {
    let cluster = Cluster::start(3, &fleet(1, 1));
    let gpu = cluster.cli.json("alloc -g1")["nodes"][0]["gpus"][0]["uuid"].to_string();
    for controller in 0..3 {
        let grpcurl = |data: &str, call: &str| {
            let own = format!("certs/operator-{}", current_user());
            let mut command = Command::new("grpcurl");
            command.args([
                "-cacert",
                "certs/ca.pem",
                "-cert",
                &format!("{own}.pem"),
                "-key",
                &format!("{own}.key"),
                "-d",
                data,
            ]);
            command.args([&cluster.address(controller), call]).current_dir(cluster.path(""));
            command
        };
        let call = |data, call| CommandOutput::new(grpcurl(data, call).output().unwrap());
        assert!(call("{}", "berth.v1.Allocations/List").stdout.contains(&gpu));
        eventually("it is healthy", || call("{}", "grpc.health.v1.Health/Check").stdout.contains("\"SERVING\""));
        let refused = call(r#"{"key": "k", "request": {"resources": {"tasks": 99}}}"#, "berth.v1.Allocations/Create");
        assert!(
            refused.stderr.contains("FailedPrecondition") && refused.stderr.contains(r#""reason": "NEVER_FITS""#),
            "{refused:?}"
        );

        let watch = spawn(&cluster, &format!("watch{controller}"), grpcurl("{}", "berth.v1.Allocations/Watch"));
        eventually("the watch has begun", || watch.log().contains("revision"));
        cluster.cli.ok(&format!("alloc -g1 -J news{controller}"));
        eventually("it shows the change", || watch.log().contains(&format!("news{controller}")));
    }
}

#[test]
#[ignore = "needs Python with grpcio-tools"]
fn the_python_example_lists_and_watches_through_every_controller_and_a_failover() {
    let mut cluster = Cluster::start(3, &fleet(1, 1));
    let protoc =
        "python3 -m grpc_tools.protoc -I\"$0\"/proto --python_out=. --grpc_python_out=. \"$0\"/proto/berth/v1/*.proto";
    assert!(
        Command::new("sh").args(["-c", protoc, REPOSITORY]).current_dir(cluster.path("")).status().unwrap().success()
    );
    let gpu = cluster.cli.json("alloc -g1 --wait")["nodes"][0]["gpus"][0]["uuid"].as_str().unwrap().to_owned();
    let example = |name: &str, cli: crate::harness::Cli| {
        let mut command = Command::new("python3");
        command.arg(format!("{REPOSITORY}/examples/python/list_and_watch.py")).arg(cli.config.unwrap());
        command.env("PYTHONPATH", cluster.path(""));
        spawn(&cluster, name, command)
    };
    let mut watchers = Vec::from_iter(
        (0..3).map(|controller| example(&format!("python{controller}"), cluster.cli_through(controller))),
    );
    watchers.push(example("python", cluster.cli.clone()));
    let line = |id, state| format!("{id} {state} {} {gpu}\n", current_user());
    let shows =
        |watcher: &Daemon, lines: &[String]| eventually("it shows them all", || watcher.log() == lines.concat());
    watchers.iter().for_each(|watcher| shows(watcher, &[line(1, "running")]));
    cluster.cli.ok("alloc -g1");
    watchers.iter().for_each(|watcher| shows(watcher, &[line(1, "running"), line(2, "booked")]));

    cluster.controllers[0].kill();
    cluster.cli.ok("alloc -g1");
    shows(&watchers[3], &[line(1, "running"), line(2, "booked"), line(3, "booked")]);
}
