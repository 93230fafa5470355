//! The site's notification command.

use serde_json::Value;

use crate::harness::{Cluster, Daemon, eventually, fleet, is_alive, wait_for};
use crate::support::files::write_program;

fn start_with_notify_command(controllers: usize, script: &str, limit_s: &str) -> Cluster {
    let mut cluster = Cluster::empty();
    let program = write_program(&cluster, "the site's; command", script);
    for _ in 0..controllers {
        let controller = cluster.add_controller();
        controller.command.arg("--notify").arg(&program).args(["--notify-timeout-s", limit_s]);
        controller.start();
    }
    cluster.init_with_fleet(&fleet(1, 1));
    cluster
}

/// The notices about one allocation, in order. A notice may be delivered twice, so repeats are dropped.
fn notices(cluster: &Cluster, id: u64) -> Vec<Value> {
    let all = cluster.read("notices");
    let whole = all.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
    let mut notices = Vec::from_iter(whole.filter(|notice| notice["id"] == id));
    notices.sort_by_key(|notice| notice["revision"].as_u64());
    notices.dedup_by_key(|notice| notice["revision"].as_u64());
    notices
}

#[track_caller]
fn await_events_until_ended(cluster: &Cluster, id: u64) -> Vec<String> {
    let events = || Vec::from_iter(notices(cluster, id).iter().map(|it| it["event"].as_str().unwrap().to_owned()));
    wait_for("the end is told", || Some(events()).filter(|events| events.last().is_some_and(|last| last == "ended")))
}

#[test]
fn each_start_move_and_end_reaches_the_command_as_data() {
    let cluster = start_with_notify_command(1, "echo \"$BERTH_EVENT $BERTH_JOB_ID\" >>variables; cat >>notices", "60");
    let (cli, name) = (&cluster.cli, "$(touch ran); `touch ran`");
    let first = cli.id("alloc --gpus 1 -t 1h");
    let second = cli.id("alloc --gpus 1 -t 1h");
    let job = cluster.submit(&format!("--gpus 1 -J '{name}'"), "until [ -e go ]; do sleep 0.1; done");
    cli.ok(&format!("cancel {second}"));
    eventually("the move is told", || !notices(&cluster, job).is_empty());
    cli.ok(&format!("release {first}"));
    cli.await_state(job, "running");
    cluster.write("go", "");

    let mut events = await_events_until_ended(&cluster, job);
    events.dedup_by(|one, other| one == "moved" && other == "moved");
    assert_eq!(events, ["moved", "started", "ended"]);
    assert_eq!(await_events_until_ended(&cluster, first), ["started", "ended"]);
    assert_eq!(await_events_until_ended(&cluster, second), ["ended"]);
    let last = notices(&cluster, job).pop().unwrap();
    assert_eq!((last["name"].as_str(), last["state"].as_str()), (Some(name), Some("completed")));
    assert!(cluster.read("variables").ends_with(&format!("ended {job}\n")) && !cluster.path("ran").exists());
}

#[test]
fn a_command_that_hangs_delays_no_job_and_the_next_leader_gives_its_notices() {
    // The command hangs for as long as the first controller to call it lives.
    let script = "set -C; echo $PPID >stuck; [ $(cat stuck) = $PPID ] || exec cat >>notices\n\
        while kill -0 $PPID; do sleep 0.1; done";
    let mut cluster = start_with_notify_command(3, script, "3600");
    let job = cluster.submit("--gpus 1", "true");
    cluster.cli.await_state(job, "completed");
    let stuck: u32 = wait_for("the command is stuck", || cluster.read("stuck").trim().parse().ok());
    cluster.controllers.iter_mut().find(|controller| controller.pid() == stuck).unwrap().kill();
    assert_eq!(await_events_until_ended(&cluster, job), ["started", "ended"]);
}

#[test]
fn a_command_is_killed_with_its_children_at_the_deadline_and_a_failure_is_logged() {
    let mut cluster =
        start_with_notify_command(1, "[ $BERTH_EVENT = ended ] && exit 3; sleep 600 & echo $! >child; wait", "5");
    let id = cluster.cli.id("alloc --gpus 1");
    cluster.cli.await_state(id, "running");
    cluster.cli.ok(&format!("release {id}"));
    eventually("the failure is logged", || cluster.controllers[0].log().contains("failed (exit status: 3)"));
    assert!(cluster.controllers[0].log().contains("did not end within 5s, and was killed"));
    eventually("its child is gone", || !is_alive(&cluster.read("child")));

    cluster.add_controller();
    cluster.cli.refuses("controller --config ctl2.toml --notify 'mail -s x'", 2, "notify: cannot run");
}

#[test]
fn notices_that_wait_are_given_after_every_controller_has_stopped() {
    let script = "[ -e open ] && exec cat >>notices; while kill -0 $PPID; do sleep 0.1; done";
    let mut cluster = start_with_notify_command(3, script, "3600");
    let job = cluster.submit("--gpus 1", "true");
    cluster.cli.await_state(job, "completed");
    cluster.controllers.iter_mut().for_each(Daemon::kill);
    cluster.write("open", "");
    cluster.controllers.iter_mut().for_each(Daemon::start);
    assert_eq!(await_events_until_ended(&cluster, job), ["started", "ended"]);
}

#[test]
fn a_command_that_is_set_up_later_is_not_told_of_the_past() {
    let mut cluster = Cluster::start(1, &fleet(1, 1));
    cluster.cli.ok("run true");
    cluster.cli.await_state(1, "completed");
    let program = write_program(&cluster, "notify", "cat >>notices");
    cluster.controllers[0].terminate();
    cluster.controllers[0].command.arg("--notify").arg(&program);
    cluster.controllers[0].start();
    assert_eq!(await_events_until_ended(&cluster, cluster.submit("--timeout 60", "true")), ["started", "ended"]);
    assert_eq!(notices(&cluster, 1), [Value::Null; 0]);
}
