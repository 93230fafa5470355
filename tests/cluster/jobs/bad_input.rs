//! Each mistake is refused with its cause and its exit status, and changes nothing.

use std::net::TcpListener;

use tempfile::TempDir;

use crate::harness::{Cli, Cluster, fleet};

#[test]
fn a_bad_request_is_refused_with_its_cause() {
    let cluster = Cluster::start(1, &fleet(2, 2));
    cluster.write("huge.sh", &format!("#!/bin/sh\n{}", "# padding\n".repeat(120_000)));
    cluster.write("typo.sh", "#!/bin/sh\n#SBATCH -N1\n#SBATCH --gpsu=1\ntrue\n");
    for (line, status, cause) in [
        ("alloc --frobnicate", 2, "--frobnicate"),
        ("alloc -t 5parsecs", 2, "5parsecs"),
        ("alloc -N0", 2, "nodes"),
        ("alloc --gpus h100:0", 2, "0 GPUs"),
        ("run -g0 true", 2, "0 GPUs"),
        ("alloc -n 99999999999", 2, "99999999999"),
        ("alloc --gpus 2000000", 2, "2000000"),
        ("alloc --mem 1X", 2, "1X"),
        ("alloc -w n[0-99999999999]", 2, "names"),
        ("alloc --at 2020-01-01T00:00:00Z", 1, "in the past"),
        ("alloc -t 400-00:00", 1, "more than this cluster allows"),
        ("alloc --gpus a100:1", 1, "the GPU types here are: h100"),
        ("alloc -p debug", 1, "there is no partition debug"),
        ("alloc --gres gpu:3", 1, "at most 2 GPUs"),
        ("alloc -N3", 1, "only 2 suitable nodes"),
        ("run -c9 true", 125, "at most 8 CPUs"),
        ("submit huge.sh", 2, "1 MiB"),
        ("submit typo.sh", 2, "line 3"),
        ("submit absent.sh", 2, "absent.sh"),
        ("show 99", 1, "no allocation 99"),
        ("cancel 99", 1, "no allocation 99"),
        ("drain n9 --reason fan", 1, "no node n9"),
        ("cluster init", 1, "in a group already"),
    ] {
        cluster.cli.refuses(line, status, cause);
    }
    assert_eq!(cluster.cli.rows("list --all").len(), 0);

    cluster.cli.ok("alloc -g1 --key once");
    cluster.cli.refuses("alloc -g2 --key once", 1, "a different request, which took effect: see allocation 1");
    assert_eq!(cluster.cli.rows("list --all").len(), 1);
}

#[test]
fn a_local_time_that_a_clock_change_skips_or_repeats_is_refused() {
    let folder = TempDir::new().unwrap();
    std::fs::write(folder.path().join("fleet.toml"), fleet(1, 1)).unwrap();
    for time in ["2027-03-14 02:30", "2027-11-07 01:30"] {
        let mut plan = Cli::in_folder(folder.path()).command(&format!("plan --fleet fleet.toml --at '{time}'"));
        let output = crate::harness::CommandOutput::new(plan.env("TZ", "EST5EDT,M3.2.0,M11.1.0").output().unwrap());
        assert!(output.status == Some(2) && output.stderr.contains("offset"), "{output:?}");
    }
}

#[test]
fn a_bad_file_is_refused_with_the_place_of_the_fault() {
    let mut cluster = Cluster::empty();
    cluster.add_controller();
    let settings = cluster.read("ctl1.toml");
    for (file, text, line, causes) in [
        ("f.toml", fleet(1, 1) + "memroy = 1\n", "plan --fleet f.toml", ["line 7", "memroy"]),
        (
            "f.toml",
            fleet(1, 1).replace("sockets = 2", "sockets = 0"),
            "dev --data d --fleet f.toml",
            ["line 3", "sockets"],
        ),
        ("f.toml", "[[nodes]\n".into(), "plan --fleet f.toml", ["f.toml", "line 1"]),
        ("c.toml", settings.clone() + "hartbeat_ms = 5\n", "controller --config c.toml", ["c.toml", "hartbeat_ms"]),
        (
            "c.toml",
            settings.replace("heartbeat_ms = 200", "heartbeat_ms = 0"),
            "controller --config c.toml",
            ["tuning.heartbeat_ms", "between"],
        ),
        ("c.toml", "controllers = ['nowhere']\n".into(), "list --config c.toml", ["c.toml", "host:port"]),
    ] {
        cluster.write(file, &text);
        assert!(cluster.cli.refuses(line, 2, causes[0]).contains(causes[1]), "{line}");
    }
    assert!(!cluster.path("d").exists() && !cluster.path("ctl1").exists());
}

#[test]
fn a_daemon_that_cannot_start_stops_with_the_cause() {
    let cluster = Cluster::start(1, &fleet(1, 0));
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let taken = taken.local_addr().unwrap();
    cluster.write("file", "");
    for (line, cause) in [
        (format!("controller --config ctl1.toml --data other --listen {taken}"), "already in use"),
        (format!("dev --data d --demo --replicas 1 --port {}", taken.port()), "already in use"),
        ("controller --config ctl1.toml --listen 127.0.0.1:0".into(), "is locked"),
        ("controller --config ctl1.toml --listen 127.0.0.1:0 --data file/data".into(), "file/data"),
        ("agent --config n1.toml".into(), "is locked"),
        ("agent --config n1.toml --data file/data".into(), "file/data"),
        ("agent --config n1.toml --data twin".into(), "another machine is node n1"),
    ] {
        cluster.cli.refuses(&line, 1, cause);
    }
    let wrong_key = cluster.cli.run("controller --config ctl1.toml --data other --key certs/agent-n1.key");
    assert!(wrong_key.status > Some(0) && wrong_key.stderr.contains("agent-n1.key"), "{wrong_key:?}");
    cluster.cli.ok("run true");
}

#[test]
fn an_empty_disk_never_forms_a_group_by_itself() {
    let mut cluster = Cluster::empty();
    cluster.add_controller().start();
    crate::harness::eventually("it listens", || cluster.controllers[0].log().contains("listens"));
    cluster.cli.refuses("alloc --timeout 3 --key k1", 3, "berth cluster init");
    cluster.cli.refuses(&format!("cluster init {0} {0}", cluster.address(0)), 2, "1, 3 or 5");
    cluster.cli.ok("cluster init");
    cluster.cli.refuses("alloc", 1, "no nodes yet");
}
