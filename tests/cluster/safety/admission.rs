//! Limits on what one user may keep from the others, whichever command is used.

use serde_json::json;

use crate::harness::{Cli, Cluster, current_user, eventually, fleet, wait_for};

const RESERVED: &str = "may come to 7d of the whole fleet";

/// A user without an operator's rights, who has this process's account so that its jobs can run.
fn user(cluster: &Cluster) -> Cli {
    cluster.cli_as("user", &current_user())
}

fn apply(cluster: &Cluster, policy: &str) {
    cluster.write("policy.toml", policy);
    cluster.cli.ok("policy apply policy.toml");
}

fn fail_over(cluster: &mut Cluster) {
    let leader = cluster.leader();
    cluster.controllers[leader].restart();
    cluster.await_agents();
}

#[test]
fn a_user_cannot_take_the_calendar_at_once_or_in_pieces_across_a_failover() {
    let mut cluster = Cluster::start(3, &fleet(2, 4));
    let (bo, cy) = (cluster.cli_as("user", "bo"), cluster.cli_as("user", "cy"));
    bo.refuses("alloc --gpus 8 -t 365d", 1, "ask for 14d or less");
    bo.refuses("alloc --gpus 8 -t 8d", 1, RESERVED);
    bo.refuses("when --alloc --gpus 8 -t 8d", 1, RESERVED);
    let first = bo.id("alloc --gpus 8 -t 4d");
    bo.id("alloc --gpus 8 -t 2d --at now+10d");
    fail_over(&mut cluster);
    bo.refuses("alloc -N2 --mem 0 -t 2d --at now+20d", 1, RESERVED);
    bo.refuses(&format!("extend {first} +2d"), 1, RESERVED);
    cluster.cli.ok(&format!("extend {first} +2d"));
    cluster.cli.ok("alloc --gpus 8 -t 14d --at now+100d");

    let window = |at| cy.run(&format!("alloc -N2 -t 1s --at now+{}m", 30 * 1440 + 170 * at));
    let refused = (0..240).map(window).position(|output| output.stderr.contains(RESERVED));
    assert_eq!(refused, Some(60), "59 gaps of 170 minutes are just under a week");

    apply(&cluster, "max_limit_s = 2592000\nbounds.reserved_per_user_s = 5184000");
    bo.ok("alloc --gpus 8 -t 30d --at now+200d");
}

#[test]
fn a_user_capped_at_no_gpus_blocks_none_with_memory_or_cores() {
    let cluster = Cluster::start(1, &(fleet(2, 2) + "[policy.user_caps]\ngpus = 0\n"));
    let user = user(&cluster);
    cluster.write(
        "cores.yaml",
        "version: 1\nresources: [{type: slot, count: 1, label: task, with: [{type: core, count: 8}]}]\n\
         tasks: [{command: ['true'], slot: task, count: {per_slot: 1}}]\nattributes: {system: {duration: 60}}\n",
    );
    for line in ["alloc -N2 --mem 0", "submit -c8 --wrap true", "submit cores.yaml"] {
        user.refuses(line, 1, "GPUs from others");
    }
    user.ok("run -t1 true");
}

#[test]
fn release_refuses_a_reservation_that_has_not_started() {
    let cluster = Cluster::start(1, &fleet(1, 1));
    let reservation = cluster.cli.id("alloc -g1 -t 1h --at now+1d");
    let inside = cluster.submit(&format!("--in {reservation}"), "true");
    cluster.cli.refuses(&format!("release {reservation}"), 1, &format!("berth cancel {reservation}"));
    assert_eq!([reservation, inside].map(|id| cluster.cli.show(id)["state"].clone()), ["booked"; 2]);
}

#[test]
fn a_requeue_is_admitted_anew_and_a_closed_partition_holds_waiting_jobs() {
    let mut cluster = Cluster::start(3, &fleet(1, 1));
    let (user, open) = (user(&cluster), "[partitions.p]\nnodes = 'n1'\n");
    apply(&cluster, open);
    let ended = user.id("submit -g1 -t 2h --wrap true");
    user.await_state(ended, "completed");
    apply(&cluster, &format!("max_limit_s = 3600\n{open}"));
    user.refuses(&format!("requeue {ended}"), 1, "ask for 1h or less");

    let first = cluster.start_job("-g1 -t 30", "first", 0);
    let waiting = user.id("submit -g1 -t 5 --wrap 'touch ran'");
    apply(&cluster, &format!("{open}users = ['cy']\n"));
    user.await_state(waiting, "queued");
    fail_over(&mut cluster);
    cluster.write("first.go", "");
    user.await_state(first, "completed");
    cluster.cli_as("user", "cy").ok("alloc -g1 -t 1s --at now+1d");
    let shown = user.show(waiting);
    assert_eq!((&shown["wait_reason"], &shown["wait_facts"]["partitions"]), (&json!("access"), &json!(["p"])));
    assert!(!cluster.path("ran").exists());
    apply(&cluster, open);
    user.await_state(waiting, "completed");
    cluster.cli.ok("audit");
}

#[test]
fn requeue_of_an_array_runs_its_failed_tasks_under_its_throttle_and_completes_it() {
    let mut cluster = Cluster::start(3, &fleet(1, 4));
    let user = user(&cluster);
    // The indices are in three ranges, and `mkdir` fails if two tasks run at once.
    let script = "echo run >>runs.$SLURM_ARRAY_TASK_ID; mkdir alone || touch together; sleep 0.2; rmdir alone; \
                  [ -e mended -o $SLURM_ARRAY_TASK_ID = 1 ]";
    let array = user.id(&format!("submit -g1 --array 0-2,700,90000%1 --wrap '{script}'"));
    user.await_state(array, "failed");
    cluster.cli_as("user", "eve").refuses(&format!("requeue {array}"), 1, "belongs to");
    cluster.write("mended", "");
    user.ok(&format!("requeue {array} --hold --key again"));
    fail_over(&mut cluster);
    user.ok(&format!("release {array}"));
    assert_eq!(user.await_state(array, "completed")["array"]["succeeded"], "0-2,700,90000");
    user.ok(&format!("requeue {array} --hold --key again"));
    user.refuses(&format!("requeue {array}"), 1, "none of its tasks has failed");
    let runs = [0, 1, 2, 700, 90_000].map(|index| cluster.read(&format!("runs.{index}")).lines().count());
    assert_eq!((runs, cluster.path("together").exists()), ([2, 1, 2, 2, 2], false));
    assert_eq!(user.json(&format!("show {array}_700"))["attempt"], 2);

    user.ok(&format!("requeue {array}_1 --hold"));
    user.ok(&format!("cancel {array}"));
    assert_eq!(user.json(&format!("show {array}_1"))["state"], "cancelled");
    cluster.cli.ok("audit");
}

#[test]
fn an_array_waits_out_its_delay_and_a_job_has_the_rest_of_its_reservation() {
    let cluster = Cluster::start(1, &fleet(1, 4));
    let first = cluster.start_job("-g1", "first", 0);
    let array = cluster.submit(&format!("-g1 --array 0-1 -d after:{first}+10"), "touch early");
    cluster.write("first.go", "");
    cluster.cli.await_state(first, "completed");
    let reservation = cluster.cli.id("alloc --gpus 2 -t 8h");
    let inside = cluster.start_job(&format!("--in {reservation} -g1"), "inside", 0);
    let end = |id| cluster.cli.show(id)["end"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap().as_second();
    assert_eq!(end(reservation) - end(inside), 30, "all but the reservation's margin");
    let task = cluster.cli.json(&format!("show {array}_1"));
    assert_eq!((&task["state"], &task["wait_reason"]), (&json!("booked"), &json!("dependency")));
    assert!(!cluster.path("early").exists());

    let sweep = cluster.submit("-t2 --array 0-1%1 --begin now+2", "[ $SLURM_ARRAY_TASK_ID = 0 ] || sleep 600");
    let task = wait_for("a task ends", || {
        Some(cluster.cli.json(&format!("show {sweep}_0"))).filter(|it| it["state"] == "completed")
    });
    let follower = cluster.cli.show(cluster.submit(&format!("-t2 -d after:{sweep}_0+1"), "true"));
    let start =
        |it: &serde_json::Value| it["start"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap().as_millisecond();
    assert_eq!(start(&follower) - start(&task), 60_000);
}

#[test]
fn one_users_stored_scripts_are_bounded_while_they_wait_and_after_they_end() {
    let mut cluster = Cluster::start(3, &(fleet(1, 1) + "[policy.bounds]\nscript_mib_per_user = 2\n"));
    let (bo, cy) = (cluster.cli_as("user", "bo"), cluster.cli_as("user", "cy"));
    cluster.write("large.sh", &format!("#!/bin/sh\n#{}\n", "x".repeat(900_000)));
    let submit = |cli: &Cli| cli.id("submit --hold large.sh");
    let (others, mut ids) = (submit(&cy), vec![submit(&bo), submit(&bo)]);
    bo.refuses("submit --hold large.sh", 1, "may take 2 MiB (bounds.script_mib_per_user)");
    cy.ok(&format!("cancel {others}"));
    ids.iter().for_each(|id| _ = bo.ok(&format!("cancel {id}")));
    cluster.controllers.iter_mut().for_each(|controller| controller.kill());
    cluster.controllers.iter_mut().for_each(|controller| controller.start());
    cluster.leader();
    for _ in 0..8 {
        bo.ok(&format!("cancel {}", ids.push_mut(submit(&bo))));
    }
    bo.refuses(&format!("requeue --hold {}", ids[7]), 1, "its command is no longer kept");
    assert_eq!(bo.show(ids[0])["state"], "cancelled");
    cluster.cli.ok("cluster backup all.berth");
    let stored = std::fs::metadata(cluster.path("all.berth")).unwrap().len();
    assert!(stored < 3 << 20, "two of bo's scripts and one of cy's, and not {stored} bytes");
    bo.ok(&format!("requeue --hold {}", ids[8]));
    cy.ok(&format!("requeue --hold {others}"));
}

#[test]
fn the_commands_of_steps_count_while_they_run_and_are_not_kept() {
    let cluster = Cluster::start(1, &(fleet(1, 1) + "[policy.bounds]\nscript_mib_per_user = 1\n"));
    let reservation = cluster.cli.id("alloc -t 1h");
    let large = vec!["x".repeat(100_000); 6].join(" ");
    let step = |script: &str| format!("exec {reservation} sh -c '{script}' {large}");
    let mut first = cluster.cli.spawn("first", &step("touch began; until [ -e go ]; do sleep 0.1; done"));
    eventually("the first step runs", || cluster.path("began").exists());
    cluster.cli.refuses(&step("true"), 125, "bounds.script_mib_per_user");
    cluster.write("go", "");
    assert!(first.await_exit().success());
    for _ in 0..4 {
        wait_for("the last step has ended", || cluster.cli.run(&step("true")).status.filter(|&status| status == 0));
    }
    cluster.cli.ok(&format!("release {reservation}"));
    cluster.cli.ok("cluster backup all.berth");
    assert!(std::fs::metadata(cluster.path("all.berth")).unwrap().len() < 500_000);
}
