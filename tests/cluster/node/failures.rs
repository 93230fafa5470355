//! What jobs and nodes survive: a lost agent, an unusable spool, a wrong clock, and the site's failing scripts.

use std::fs;

use serde_json::json;

use crate::harness::{Cluster, eventually, fleet, is_alive, wait_for};
use crate::support::files::write_program;
use crate::support::host_faults::HostFaults;

/// Starts simulated nodes. The first gets `settings`, which may name the `programs`.
fn with_settings(nodes: u32, settings: &str, programs: &[(&str, &str)]) -> Cluster {
    let mut cluster = Cluster::start(1, "");
    for (name, script) in programs {
        write_program(&cluster, name, script);
    }
    cluster.write("fleet.toml", &fleet(nodes, 1));
    for node in 1..=nodes {
        cluster
            .add_agent(&format!("n{node}"), &format!("fleet = 'fleet.toml'\n{}", if node == 1 { settings } else { "" }))
            .start();
    }
    cluster.await_agents();
    cluster
}

fn await_drain_reason(cluster: &Cluster) -> String {
    cluster.await_node("n1", "drained");
    cluster.cli.rows("nodes")[0]["reason"].as_str().unwrap().to_owned()
}

#[test]
fn a_job_and_its_output_outlive_their_agent() {
    let mut cluster = Cluster::start(1, &fleet(1, 1));
    let script = "echo before; until [ -e go ]; do sleep 0.1; done; echo after; touch done; exit 9";
    let mut run = cluster.cli.spawn("run", &format!("run -g1 sh -c '{script}'"));
    eventually("it runs", || run.log().contains("before"));
    cluster.agents[0].kill();
    cluster.write("go", "");
    eventually("it ends with no agent", || cluster.path("done").exists());
    cluster.agents[0].start();
    assert_eq!(run.await_exit().code(), Some(9));
    assert_eq!(Vec::from_iter(run.log().lines().filter(|line| !line.starts_with("berth: "))), ["before", "after"]);
    assert_eq!(cluster.cli.show(1)["attempt"], json!(1));
}

#[test]
fn a_job_on_a_node_with_no_agent_runs_to_its_limit_and_no_further() {
    let mut cluster = Cluster::start(1, &fleet(1, 1));
    let id = cluster.start_job("-t8s", "job", 0);
    cluster.agents[0].kill();
    eventually("its supervisor stops it", || !is_alive(&cluster.read("job.runs")));
    cluster.agents[0].start();
    cluster.cli.await_state(id, "timeout");
}

#[test]
fn a_job_of_an_unknown_user_fails_and_drains_nothing() {
    let cluster = Cluster::start(1, &fleet(1, 0));
    cluster.cli_as("user", "no-such-account").refuses("run true", 125, "no-such-account");
    cluster.cli.refuses("run -D /no/such/folder true", 125, "/no/such/folder");
    cluster.cli.ok("run true");
}

#[test]
fn a_node_that_cannot_write_its_spool_is_drained_with_the_reason_and_the_job_runs_on_the_other() {
    let cluster = Cluster::start(1, &fleet(2, 1));
    let attempts = cluster.path("n1/attempts");
    wait_for("the folder is replaced", || fs::remove_dir(&attempts).and_then(|()| fs::write(&attempts, "")).ok());
    assert_eq!(cluster.cli.ok("run -g1 printenv BERTH_NODE"), "n2\n");
    assert!(await_drain_reason(&cluster).starts_with("its spool is unusable"));
    fs::remove_file(&attempts).and_then(|()| fs::create_dir(&attempts)).unwrap();
    cluster.await_node("n1", "up");
    cluster.cli.ok("run -w n1 true");
}

#[test]
fn a_wrong_clock_is_named_as_such_and_changes_no_limit() {
    let mut cluster = Cluster::start(1, "");
    cluster.add_fleet(&fleet(1, 0));
    let machine = HostFaults::attach(&mut cluster.agents[0]);
    machine.shift_clock(-3 * 86_400);
    cluster.agents[0].start();
    eventually("the agent blames its clock", || cluster.agents[0].log().contains("this node's clock reads"));
    for (seconds, words) in [(-3600, "clock is 1h behind"), (3600, "clock is 1h ahead of")] {
        machine.shift_clock(seconds);
        eventually("the listing names the clock", || cluster.cli.ok("nodes").contains(words));
        cluster.cli.ok("run -t10 true");
    }
    let log = cluster.agents[0].log();
    assert!(log.contains("clock is 1h behind") && !log.contains("expired"), "{log}");
}

#[test]
fn the_prolog_and_the_epilog_run_around_a_job_and_the_next_waits_for_them() {
    let note = |what| format!("sleep 0.2; echo {what} $BERTH_JOB_ID $BERTH_NODE >>$(dirname $0)/order");
    let programs = [("before", &*note("before")), ("after", &*note("after"))];
    let cluster = with_settings(1, "prolog = 'before'\nepilog = 'after'", &programs);
    let ids = [(); 2].map(|()| cluster.submit("-g1", "echo job >>order"));
    cluster.cli.ok(&format!("wait {}", ids[1]));
    assert_eq!(cluster.read("order"), "before 1 n1\njob\nafter 1 n1\nbefore 2 n1\njob\nafter 2 n1\n");
}

#[test]
fn a_prolog_past_its_limit_drains_the_node_and_the_job_runs_on_another() {
    let hang = "echo mounting; echo $$ >$(dirname $0)/hung; sleep 600";
    let cluster = with_settings(2, "prolog = 'before'\nscript_limit_s = 2", &[("before", hang)]);
    assert_eq!(cluster.cli.ok("run -g1 printenv BERTH_NODE"), "n2\n");
    assert!(
        await_drain_reason(&cluster).ends_with("before did not end within 2s: mounting")
            && !is_alive(&cluster.read("hung"))
    );
}

#[test]
fn a_failed_epilog_leaves_the_job_its_result_and_drains_the_node_until_it_is_resumed() {
    let cluster = with_settings(
        1,
        "epilog = 'after'",
        &[("after", "[ $BERTH_JOB_ID != 1 ] || { echo scratch is full; exit 3; }")],
    );
    cluster.cli.ok("run true");
    assert!(await_drain_reason(&cluster).ends_with("failed (exit status: 3): scratch is full"));
    let next = cluster.submit("", "true");
    assert_eq!(cluster.cli.show(next)["state"], "queued");
    cluster.cli.ok("resume n1");
    cluster.cli.await_state(next, "completed");
}

#[test]
fn the_epilog_runs_before_the_next_job_even_if_the_supervisor_was_killed() {
    let cluster = with_settings(1, "epilog = 'after'", &[("after", "sleep 1; touch $(dirname $0)/after$BERTH_JOB_ID")]);
    let first = cluster.submit("-g1", "kill -9 $(cut -d' ' -f4 /proc/$PPID/stat); sleep 600");
    let next = cluster.submit("-g1", &format!("test -e after{first}"));
    cluster.cli.await_state(first, "node_fail");
    cluster.cli.await_state(next, "completed");
}

#[test]
fn a_node_takes_no_work_while_its_health_check_fails_and_its_jobs_go_on() {
    let check = "cd $(dirname $0); [ ! -e hang ] || sleep 600; ! cat trouble 2>/dev/null";
    let cluster =
        with_settings(1, "health_check = 'check'\nhealth_interval_s = 1\nscript_limit_s = 3", &[("check", check)]);
    let job = cluster.start_job("", "job", 0);
    for (file, words) in [("trouble", "fan 2 has stopped"), ("hang", "did not end within")] {
        cluster.write(file, "fan 2 has stopped");
        eventually("the node says why", || cluster.cli.ok("nodes").contains(words));
        cluster.await_node("n1", "draining");
        assert!(cluster.cli.run("resume n1").stderr.contains("it still takes no work"));
        fs::remove_file(cluster.path(file)).unwrap();
        cluster.await_node("n1", "up");
    }
    cluster.write("job.go", "");
    cluster.cli.await_state(job, "completed");
}

#[test]
fn a_setting_that_would_fail_the_first_job_stops_the_agent_by_name() {
    let mut cluster = Cluster::start(1, "");
    cluster.add_agent("n1", "");
    for (flags, status, cause) in [
        ("--prolog missing", 2, "prolog: cannot run"),
        ("--epilog certs", 2, "epilog: cannot run certs: it is a folder"),
        ("--sysroot missing", 2, "sysroot: cannot read missing"),
        ("--address gpu01:29500", 2, "address: give a host name"),
        ("--fatal-xid 31,109 --harmless-xid 109", 2, "Xid 109 is in both"),
        ("--lock-directory n1.toml", 1, "cannot make the lock_directory n1.toml"),
    ] {
        cluster.cli.refuses(&format!("agent --config n1.toml {flags}"), status, cause);
    }
}

#[test]
fn broken_settings_refuse_every_login_but_roots() {
    let cluster = Cluster::empty();
    cluster.write("agent.toml", "dta = 'n1'");
    cluster.cli.refuses("adopt --config agent.toml --user nobody", 2, "dta");
    let root = cluster.cli.run("adopt --config agent.toml --user root");
    assert!(root.status == Some(0) && root.stderr.contains("dta") && root.stdout.contains("not confined"), "{root:?}");
}

#[test]
fn the_next_job_starts_only_once_one_that_is_slow_to_die_is_gone() {
    let cluster = Cluster::start(1, &fleet(1, 1));
    let slow = cluster.submit("-g1 -t4s", "trap 'sleep 3; touch gone; exit 0' TERM; sleep 600 & wait");
    let next = cluster.submit("-g1", "test -e gone");
    cluster.cli.ok(&format!("wait {next}"));
    assert_eq!(cluster.cli.show(slow)["state"], "timeout");
}
