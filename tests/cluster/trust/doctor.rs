//! `berth doctor` on a healthy cluster, and after each usual mistake.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use serde_json::Value;

use crate::harness::{Cli, Cluster, current_user, eventually, fleet};
use crate::support::host_faults::HostFaults;

/// The findings that are not `ok`, as "verdict part check: found => remedy". Free disk space depends on the machine,
/// and is left out.
#[track_caller]
fn problems(cli: &Cli, flags: &str) -> Vec<String> {
    let output = cli.run(&format!("doctor --json --config client.toml {flags}"));
    let findings: Vec<Value> = serde_json::from_str(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"));
    assert_eq!(output.status, Some(findings.iter().any(|it| it["verdict"] == "fault").into()), "{output:?}");
    let line = |finding: &Value| {
        let [verdict, part, check, found, remedy] =
            ["verdict", "part", "check", "found", "remedy"].map(|field| finding[field].as_str().unwrap());
        format!("{verdict} {part} {check}: {found} => {remedy}")
    };
    findings.iter().filter(|it| it["verdict"] != "ok").map(line).filter(|line| !line.contains("MiB free")).collect()
}

#[track_caller]
fn assert_finds(cli: &Cli, flags: &str, start: &str, remedy: &str) {
    let found = problems(cli, flags);
    assert!(found.iter().any(|line| line.starts_with(start) && line.contains(remedy)), "{found:#?}");
}

#[test]
fn a_healthy_cluster_has_no_problem_and_each_problem_of_the_group_is_named() {
    let mut cluster = Cluster::start(3, &fleet(1, 1));
    let cli = cluster.cli.clone();
    assert_finds(&cli, "", "warning cluster trust", "berth cert entrust");
    cli.ok("cert entrust --timeout 60");
    eventually("all is well", || problems(&cli, "--controller ctl1.toml --agent n1.toml").is_empty());

    cluster.agents[0].kill();
    assert_finds(&cli, "--agent n1.toml", "fault agent process", "systemctl start");
    cli.ok("node dead n1");
    assert_finds(&cli, "", "warning cluster nodes: n1: dead", "start its agent");
    cluster.controllers[2].kill();
    assert_finds(&cli, "", &format!("fault client reach: {}", cluster.address(2)), "start that controller");
    assert_finds(&cli, "", "fault cluster members", "berth cluster replace");
    cluster.controllers[1].kill();
    eventually("it finds no quorum", || problems(&cli, "").iter().any(|line| line.starts_with("fault cluster quorum")));
}

#[test]
fn each_mistake_on_a_host_is_named_with_its_remedy() {
    let (mut cluster, other) = (Cluster::empty(), Cluster::empty());
    let machine = HostFaults::attach(cluster.add_controller());
    cluster.controllers[0].start();
    let cli = cluster.cli.clone();
    eventually("it listens", || cluster.controllers[0].log().contains("listens"));
    assert_finds(&cli, "", "fault cluster group", "berth cluster init");
    assert_finds(&cli, "--controller ctl1.toml", "fault controller group", "berth cluster add");
    cli.ok("cluster init --timeout 60");
    assert_finds(&cli, "", "warning cluster members: 1 controller", "berth cluster add");
    assert_finds(&cli, "", "warning cluster nodes", "berth token");
    machine.shift_clock(120);
    assert_finds(&cli, "", "fault cluster clock", "chrony");
    machine.shift_clock(0);

    let open_up = |path: &str| fs::set_permissions(cluster.path(path), Permissions::from_mode(0o755)).unwrap();
    open_up("ctl1");
    assert_finds(&cli, "--controller ctl1.toml", "fault controller data", "chmod 700");
    open_up(&format!("certs/operator-{}.key", current_user()));
    assert_finds(&cli, "", "fault client key", "chmod 600");
    cluster.write("typo.toml", "lisen = '127.0.0.1:1'");
    assert_finds(&cli, "--controller typo.toml", "fault controller settings", "lisen");
    cluster.write("login.toml", "socket = 'none.sock'\ndata = 'login'");
    assert_finds(&cli, "--login-node login.toml", "fault login socket", "berth login-node");
    assert_finds(&cli, "--login-node login.toml", "fault login certificate", "join with a token");
    cli.ok("cert entrust --timeout 60");
    for (token, found) in [
        ("TOKEN".to_owned(), "--join"),
        (cluster.token(""), "for the role agent"),
        (cluster.token("--role login"), "has not joined"),
    ] {
        cluster.write("login.toml", &format!("data = 'login'\njoin = '{token}'"));
        assert_finds(&cli, "--login-node login.toml", "fault login token", found);
    }

    cluster.add_agent("n1", "prolog = 'missing'\nunconfined = true\nnvml_library = 'missing.so'\n");
    cluster.write("theirs.pem", &other.read("certs/ca.pem"));
    cluster.edit("n1.toml", "certs/ca.pem", "theirs.pem");
    for (start, remedy) in [
        ("fault agent settings", "executable"),
        ("warning agent cgroups", "remove that setting"),
        ("fault agent GPU driver", "nvml_library"),
        ("warning agent CA", "none of the trusted CAs"),
        ("fault agent reach", "different CAs"),
    ] {
        assert_finds(&cli, "--agent n1.toml", start, remedy);
    }
}
