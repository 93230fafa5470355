//! After a restore, what a node knows wins over the backup.

use serde_json::Value;

use crate::harness::{Cluster, CommandOutput, eventually, fleet, is_alive};

/// Loses the only controller, and restores the file `backup` onto another. No agent knows of that one yet.
fn restore(cluster: &mut Cluster) {
    cluster.controllers[0].kill();
    cluster.add_controller().start();
    cluster.cli.ok(&format!("cluster restore backup {} --timeout 60", cluster.address(1)));
}

fn point_agent_at_new_controller(cluster: &mut Cluster, agent: usize) {
    let address = cluster.address(1);
    let agent = &mut cluster.agents[agent];
    agent.kill();
    agent.command.args(["--controllers", &address]);
    agent.start();
}

fn runs(cluster: &Cluster, name: &str) -> usize {
    cluster.read(&format!("{name}.runs")).lines().count()
}

fn finish(cluster: &Cluster, id: u64, name: &str, state: &str) -> Value {
    cluster.write(&format!("{name}.go"), "");
    cluster.cli.await_state(id, state)
}

/// Runs a job on every node. By then each has heard that the ledger has its earlier results, and has forgotten those
/// attempts.
fn let_nodes_forget(cluster: &Cluster) {
    cluster.cli.ok(&format!("run --nodes {} -c1 -t1 true", cluster.agents.len()));
}

#[test]
fn a_job_that_has_ended_since_the_backup_gets_its_true_result_and_does_not_run_again() {
    let mut cluster = Cluster::start(1, &fleet(1, 4));
    let completed = cluster.start_job("-g1 --requeue", "completed", 0);
    let failed = cluster.start_job("-g1 --requeue", "failed", 7);
    let cancelled = cluster.start_job("-g1 --requeue", "cancelled", 0);
    let reservation = cluster.cli.id("alloc -g1 -c2 -t30");
    let inside = cluster.start_job(&format!("--reservation {reservation} -g1 -t5 --requeue"), "inside", 3);
    let waited = cluster.submit(&format!("--dependency afterok:{completed} -g1"), "echo >>waited.runs; exit 4");
    let array = cluster.submit(&format!("--dependency afterok:{completed} --array 1-3"), "echo >>array.runs");
    let never_ran = cluster.submit("--begin now+9h", "true");
    cluster.cli.ok("cluster backup backup");
    finish(&cluster, completed, "completed", "completed");
    finish(&cluster, failed, "failed", "failed");
    finish(&cluster, inside, "inside", "failed");
    cluster.cli.ok(&format!("cancel {cancelled}"));
    cluster.cli.ok(&format!("release {reservation}"));
    let ends = [(cancelled, "cancelled"), (reservation, "completed"), (waited, "failed"), (array, "completed")];
    ends.iter().for_each(|&(id, state)| _ = cluster.cli.await_state(id, state));
    let_nodes_forget(&cluster);

    restore(&mut cluster);
    let shown = cluster.cli.show(completed);
    assert!(shown["reason"].as_str().unwrap().contains("waits for its node n1"), "{shown}");
    point_agent_at_new_controller(&mut cluster, 0);
    for (id, state, status) in
        [(completed, "completed", 0), (failed, "failed", 7), (inside, "failed", 3), (waited, "failed", 4)]
    {
        let shown = cluster.cli.await_state(id, state);
        assert_eq!((&shown["exit_code"], &shown["attempt"]), (&status.into(), &1.into()), "{shown}");
    }
    ends.iter().for_each(|&(id, state)| _ = cluster.cli.await_state(id, state));
    assert_eq!(cluster.cli.json(&format!("show {array}_2"))["state"], "completed");
    assert_eq!(cluster.cli.show(never_ran)["held"], true);
    cluster.cli.ok("run -g4 -t1 true");
    let names = ["completed", "failed", "cancelled", "inside", "waited", "array"];
    assert_eq!(names.map(|name| runs(&cluster, name)), [1, 1, 1, 1, 1, 3]);
    cluster.cli.ok("audit");
}

#[test]
fn a_later_attempt_on_another_node_wins_even_if_that_node_is_the_last_to_return() {
    let mut cluster = Cluster::start(1, &fleet(2, 2));
    cluster.cli.ok("drain n2 --reason later");
    let moved = cluster.start_job("-g1 --requeue", "moved", 6);
    let revived = cluster.start_job("-g1", "revived", 0);
    finish(&cluster, revived, "revived", "completed");
    std::fs::remove_file(cluster.path("revived.go")).unwrap();
    cluster.cli.ok("cluster backup backup");
    ["resume n2", "drain n1 --reason away", &format!("requeue {moved}"), &format!("requeue {revived}")]
        .iter()
        .for_each(|line| _ = cluster.cli.ok(line));
    eventually("both run again", || runs(&cluster, "moved") + runs(&cluster, "revived") == 4);

    restore(&mut cluster);
    point_agent_at_new_controller(&mut cluster, 0);
    assert_eq!(cluster.cli.await_state(moved, "queued")["held"], true);
    point_agent_at_new_controller(&mut cluster, 1);
    for (id, name, state) in [(moved, "moved", "failed"), (revived, "revived", "completed")] {
        let shown = cluster.cli.await_state(id, "running");
        assert_eq!((&shown["attempt"], &shown["nodes"][0]["name"]), (&2.into(), &"n2".into()));
        assert_eq!(finish(&cluster, id, name, state)["attempt"], 2);
        assert_eq!(runs(&cluster, name), 2);
    }
    assert_eq!(cluster.cli.rows("list --all").len(), 2);
    cluster.cli.ok("audit");
}

#[test]
fn the_failure_of_an_attempt_that_was_given_up_neither_ends_its_job_nor_cancels_what_depends_on_it() {
    let mut cluster = Cluster::start_tuned(1, &fleet(2, 2), "silent_after_s = 3");
    cluster.cli.ok("drain n2 --reason later");
    let script = "echo >>$BERTH_JOB_ID.runs; [ $BERTH_ATTEMPT = 2 ] && exec sleep 600; \
                  until [ -e fail ]; do sleep 0.05; done; touch $BERTH_JOB_ID.failed; exit 5";
    let jobs = ["-g1 --requeue", "-g1"].map(|flags| cluster.submit(flags, script));
    let dependents = jobs.map(|id| cluster.submit(&format!("--dependency afterok:{id}"), "true"));
    let await_runs = |cluster: &Cluster, count| {
        eventually("both run", || jobs.iter().all(|id| runs(cluster, &id.to_string()) == count))
    };
    await_runs(&cluster, 1);
    cluster.cli.ok("cluster backup backup");
    cluster.cli.ok("resume n2");
    cluster.agents[0].kill();
    cluster.await_node("n1", "silent");
    jobs.iter().for_each(|id| _ = cluster.cli.ok(&format!("requeue {id}")));
    await_runs(&cluster, 2);
    cluster.write("fail", "");
    eventually("both first attempts fail", || jobs.iter().all(|id| cluster.path(format!("{id}.failed")).exists()));

    restore(&mut cluster);
    point_agent_at_new_controller(&mut cluster, 0);
    // This job did not ask to be requeued, so the ledger has no reason to expect a second attempt.
    cluster.cli.await_state(jobs[1], "failed");
    assert_eq!(cluster.cli.show(jobs[0])["state"], "running");
    point_agent_at_new_controller(&mut cluster, 1);
    for (job, dependent) in jobs.into_iter().zip(dependents) {
        eventually("the second attempt is known", || cluster.cli.show(job)["attempt"] == 2);
        assert_eq!(cluster.cli.show(job)["state"], "running");
        assert_eq!(cluster.cli.show(dependent)["state"], "queued");
        cluster.cli.ok(&format!("cancel {job}"));
        cluster.cli.await_state(dependent, "cancelled");
    }
    cluster.cli.ok("audit");
}

#[test]
fn an_array_whose_dependency_failed_while_a_node_was_awaited_is_cancelled_when_it_is_released() {
    let mut cluster = Cluster::start(1, &fleet(2, 1));
    let first = cluster.start_job("-g1 -w n1", "first", 3);
    let array = cluster.submit(&format!("--dependency afterok:{first} --array 1-3"), "true");
    cluster.cli.ok("cluster backup backup");
    finish(&cluster, first, "first", "failed");

    restore(&mut cluster);
    point_agent_at_new_controller(&mut cluster, 0);
    cluster.cli.await_state(first, "failed");
    point_agent_at_new_controller(&mut cluster, 1);
    cluster.await_agents();
    cluster.cli.ok(&format!("release {array}"));
    cluster.cli.await_state(array, "cancelled");
}

#[test]
fn a_held_job_is_not_released_while_a_node_that_may_have_run_it_has_yet_to_report() {
    let mut cluster = Cluster::start(1, &fleet(3, 2));
    let script = |name: &str| format!("echo >>{name}.runs; until [ -e {name}.go ]; do sleep 0.05; done");
    let job = cluster.submit("--hold -g1 -x n3", &script("job"));
    let array = cluster.submit("--hold -g1 -x n3 --array 1-1", &script("task"));
    let never_ran = cluster.submit("--hold -x n3", "true");
    cluster.cli.ok("cluster backup backup");
    cluster.cli.ok("drain n1 --reason later");
    [job, array].iter().for_each(|id| _ = cluster.cli.ok(&format!("release {id}")));
    eventually("both run on n2", || runs(&cluster, "job") + runs(&cluster, "task") == 2);

    restore(&mut cluster);
    point_agent_at_new_controller(&mut cluster, 0);
    cluster.await_node("n1", "up");
    for id in [job, array, never_ran] {
        cluster.cli.refuses(&format!("release {id} --key k{id} --timeout 1"), 3, "node n2 has yet to say");
    }
    let new = cluster.submit("--hold", "true");
    cluster.cli.ok(&format!("release {new}"));
    cluster.cli.await_state(new, "completed");

    point_agent_at_new_controller(&mut cluster, 1);
    finish(&cluster, job, "job", "completed");
    finish(&cluster, array, "task", "completed");
    cluster.cli.refuses(&format!("release {never_ran} --timeout 1"), 3, "berth node dead n3");
    cluster.cli.ok("node dead n3");
    cluster.cli.ok(&format!("release {never_ran} --key k{never_ran}"));
    cluster.cli.await_state(never_ran, "completed");
    assert_eq!(["job", "task"].map(|name| runs(&cluster, name)), [1, 1]);
    cluster.cli.ok("audit");
}

#[test]
fn a_requeue_waits_for_the_nodes_that_may_know_of_a_later_run() {
    let mut cluster = Cluster::start(1, &fleet(1, 1));
    let job = cluster.start_job("-g1", "job", 0);
    cluster.cli.ok("cluster backup backup");
    cluster.cli.ok(&format!("requeue {job}"));
    eventually("it runs again", || runs(&cluster, "job") == 2);

    restore(&mut cluster);
    cluster.cli.refuses(&format!("requeue {job} --timeout 1"), 3, "node n1 has yet to say");
    point_agent_at_new_controller(&mut cluster, 0);
    cluster.cli.ok(&format!("requeue {job} --timeout 60"));
    assert_eq!(finish(&cluster, job, "job", "completed")["attempt"], 3);
}

#[test]
fn a_release_waits_for_the_nodes_in_a_reservation_after_a_requeue_for_a_user_and_under_a_new_leader() {
    let mut cluster = Cluster::start(1, &fleet(1, 2));
    let reservation = cluster.cli.id("alloc -g1 -c1 -t30");
    let flags = format!("--hold --reservation {reservation} -g1 -t5");
    let inside = cluster.submit(&flags, "echo >>inside.runs; until [ -e inside.go ]; do sleep 0.05; done");
    let requeued = cluster.start_job("-g1 --requeue", "requeued", 0);
    cluster.cli.ok("drain n1 --reason later");
    cluster.cli.ok(&format!("requeue {requeued}"));
    cluster.cli.await_state(requeued, "queued");
    let user = cluster.cli_as("user", "nobody");
    let users_job = user.id("submit --hold --wrap true");
    cluster.cli.ok("cluster backup backup");
    cluster.cli.ok("resume n1");
    cluster.cli.ok(&format!("release {inside}"));
    eventually("both run", || [runs(&cluster, "inside"), runs(&cluster, "requeued")] == [1, 2]);

    restore(&mut cluster);
    cluster.controllers[1].restart();
    let file = user.config.as_ref().unwrap();
    let settings = std::fs::read_to_string(file).unwrap().replace(&cluster.address(0), &cluster.address(1));
    std::fs::write(file, settings).unwrap();
    user.ok("list --timeout 60");
    for (cli, id) in [(&cluster.cli, inside), (&cluster.cli, requeued), (&user, users_job)] {
        cli.refuses(&format!("release {id} --timeout 1"), 3, "node n1 has yet to say");
    }
    point_agent_at_new_controller(&mut cluster, 0);
    finish(&cluster, inside, "inside", "completed");
    assert_eq!(finish(&cluster, requeued, "requeued", "completed")["attempt"], 2);
    assert_eq!([runs(&cluster, "inside"), runs(&cluster, "requeued")], [1, 2]);
    cluster.cli.ok("audit");
}

#[test]
fn an_idle_agent_that_has_followed_a_restored_group_stays_away_from_the_old_one_after_a_restart() {
    let mut cluster = Cluster::start(1, &fleet(1, 1));
    cluster.cli.ok("cluster backup backup");
    restore(&mut cluster);
    point_agent_at_new_controller(&mut cluster, 0);
    let epoch = cluster.cli_through(1).json("cluster status")["epoch"].to_string().replace('"', "");
    eventually("the agent has stored the epoch", || cluster.read("n1/state.json").contains(&epoch));
    cluster.controllers[1].kill();
    cluster.controllers[0].start();
    cluster.agents[0].kill();
    let old = cluster.address(0);
    cluster.agents[0].command.args(["--controllers", &old]);
    cluster.agents[0].start();
    eventually("the old group says so", || cluster.agents[0].log().contains("formed or restored after this one"));
}

#[test]
fn an_end_that_was_extended_since_the_backup_stands_and_takes_the_place_of_a_booking_that_had_gone() {
    let mut cluster = Cluster::start(1, &fleet(1, 2));
    let job = cluster.start_job("-g1 -t10", "job", 0);
    let reservation = cluster.cli.id("alloc -g1 -t10");
    let in_the_way = cluster.cli.id("alloc -g2 -t10 --at now+30m");
    cluster.cli.ok("cluster backup backup");
    cluster.cli.ok(&format!("cancel {in_the_way}"));
    let extended = [job, reservation].map(|id| cluster.cli.json(&format!("extend {id} --until now+2h")));

    restore(&mut cluster);
    point_agent_at_new_controller(&mut cluster, 0);
    for (id, extended) in [job, reservation].into_iter().zip(extended) {
        eventually("its later end is back", || cluster.cli.show(id)["end"] == extended["end"]);
        assert_eq!(cluster.cli.show(id)["state"], "running");
    }
    assert_eq!(cluster.cli.show(in_the_way)["state"], "cancelled");
    finish(&cluster, job, "job", "completed");
    cluster.cli.ok("audit");
}

#[test]
fn work_that_the_backup_lacks_is_listed_and_can_be_cancelled() {
    let mut cluster = Cluster::start(1, &fleet(2, 3));
    cluster.cli.ok("cluster backup backup");
    let wide = cluster.start_job("--nodes 2 --gpus-per-node 1 --requeue", "wide", 0);
    let reservation = cluster.cli.id("alloc -g1 -c2 -t30");
    let inside = cluster.start_job(&format!("--reservation {reservation} -g1 -t5"), "inside", 9);
    let array = cluster.start_job("--array 1-1 -g1", "task", 0);
    let before = [wide, reservation, inside].map(|id| cluster.cli.show(id));

    restore(&mut cluster);
    (0..2).for_each(|agent| point_agent_at_new_controller(&mut cluster, agent));
    eventually("all of it is listed", || cluster.cli.rows("list --state running").len() == 4);
    for before in before {
        let after = cluster.cli.show(before["id"].as_u64().unwrap());
        ["user", "name", "nodes", "start", "end"].iter().for_each(|field| assert_eq!(after[field], before[field]));
    }
    cluster.cli_as("user", "mallory").refuses(&format!("cancel {wide}"), 1, "belongs to");
    cluster.cli.refuses(&format!("requeue {wide}"), 1, "lacks its command");
    cluster.cli.ok(&format!("cancel {wide}"));
    cluster.cli.await_state(wide, "cancelled");
    cluster.cli.ok("shims bin");
    let mut scancel = std::process::Command::new(cluster.path("bin/scancel"));
    let output = CommandOutput::new(
        scancel.arg(array.to_string()).env("BERTH_CONFIG", cluster.path("client.toml")).output().unwrap(),
    );
    assert_eq!(output.status, Some(0), "{output:?}");
    cluster.cli.await_state(array, "cancelled");
    assert!(!is_alive(&cluster.read("wide.runs")) && !is_alive(&cluster.read("task.runs")));
    assert_eq!(finish(&cluster, inside, "inside", "failed")["exit_code"], 9);
    cluster.cli.ok(&format!("release {reservation}"));
    cluster.cli.ok("run --nodes 2 --gpus-per-node 3 -t1 true");
    cluster.cli.ok("audit");
}

#[test]
fn a_client_of_work_that_the_backup_lacks_waits_for_the_nodes_and_loses_nothing() {
    let mut cluster = Cluster::start(1, &fleet(1, 1));
    cluster.cli.ok("cluster backup backup");
    cluster.add_controller().start();
    cluster.write("job", "echo before; until [ -e go ]; do sleep 0.1; done; echo after; exit 7");
    let mut run = cluster.cli.spawn("run", "run -g1 -t10 sh job");
    eventually("it runs", || run.log().contains("before"));

    cluster.controllers[0].kill();
    cluster.cli.ok(&format!("cluster restore backup {} --timeout 60", cluster.address(1)));
    let (hold, follow) = ("hold 1 --key once", "submit --dependency afterok:1 --key next --wrap true");
    for line in ["show 1", "cancel 1", "submit --reservation 1 --wrap true", hold, follow] {
        cluster.cli.refuses(&format!("{line} --timeout 1"), 3, "n1 has yet to say");
    }
    point_agent_at_new_controller(&mut cluster, 0);
    cluster.cli.await_state(1, "running");
    cluster.cli.refuses(hold, 1, "it has started");
    cluster.cli.ok(follow);
    cluster.write("go", "");
    assert_eq!(run.await_exit().code(), Some(7), "{}", run.log());
    assert_eq!(["before\n", "after\n"].map(|line| run.log().matches(line).count()), [1, 1], "{}", run.log());
    cluster.cli.refuses("show 2 --timeout 60", 1, "there is no allocation 2");
}

#[test]
fn a_job_that_is_cancelled_before_its_node_returns_is_stopped_there() {
    let mut cluster = Cluster::start(1, &fleet(1, 1));
    let job = cluster.submit("--hold -g1", "echo $$ >job.runs; exec sleep 600");
    cluster.cli.ok("cluster backup backup");
    cluster.cli.ok(&format!("release {job}"));
    eventually("it runs", || runs(&cluster, "job") == 1);

    restore(&mut cluster);
    cluster.cli.ok(&format!("cancel {job}"));
    point_agent_at_new_controller(&mut cluster, 0);
    eventually("it is stopped", || !is_alive(&cluster.read("job.runs")));
    cluster.cli.ok("run -g1 -t1 true");
    assert_eq!(cluster.cli.show(job)["state"], "cancelled");
}
