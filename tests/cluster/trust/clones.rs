//! Two agents from one data folder.

use std::process::Command;

use nix::sys::signal::Signal;
use serde_json::Value;

use crate::harness::{Cluster, Daemon, eventually, fleet, is_alive};

/// Copies the data folder of `n1`, and adds an agent that is ready to start on the copy. Returns its index.
fn clone_n1(cluster: &mut Cluster, name: &str) -> usize {
    // The status of `cp` is ignored, because the running agent makes and deletes files during the copy.
    Command::new("cp").arg("-a").args([cluster.path("n1"), cluster.path(name)]).output().unwrap();
    assert!(cluster.path(name).join("state.json").exists());
    let command = cluster.cli.command(&format!("agent --config n1.toml --data {name}"));
    cluster.agents.push(Daemon::new(name, cluster.path(name), command));
    cluster.agents.len() - 1
}

/// Makes it look as if the folder had last been used in another boot.
fn reboot(cluster: &Cluster, folder: &str) {
    let mut state: Value = serde_json::from_str(&cluster.read(&format!("{folder}/state.json"))).unwrap();
    state["instance"]["boot"] = "another".into();
    cluster.write(&format!("{folder}/state.json"), &state.to_string());
}

#[track_caller]
fn assert_refused(agent: &mut Daemon, cause: &str) {
    assert_eq!(agent.await_exit().code(), Some(1));
    assert!(agent.log().contains(cause), "{}", agent.log());
}

#[track_caller]
fn assert_finishes_once(cluster: &Cluster, job: u64, name: &str) {
    cluster.write(&format!("{name}.go"), "");
    assert_eq!(cluster.cli.await_state(job, "completed")["attempt"], 1);
    assert_eq!(cluster.read(&format!("{name}.runs")).lines().count(), 1);
}

fn session_count(agent: &Daemon) -> usize {
    agent.log().matches("following the controller").count()
}

const CLONED: &str = "two agents claim node n1 with clones of one data folder";

#[test]
fn a_clone_of_a_running_agent_is_refused_and_named_and_harms_no_job() {
    let mut cluster = Cluster::start(1, &fleet(1, 2));
    let before = cluster.start_job("-g1", "before", 0);
    let clone = clone_n1(&mut cluster, "clone");
    let (after, held) = (cluster.start_job("-g1", "after", 0), session_count(&cluster.agents[0]));
    cluster.agents[clone].start();
    assert_refused(&mut cluster.agents[clone], CLONED);
    assert_eq!([0, clone].map(|agent| session_count(&cluster.agents[agent])), [held, 0]);
    eventually("the original says so", || cluster.agents[0].log().contains("cloned data folder"));
    assert!(cluster.controllers[0].log().contains("two agents claim node n1"));
    for command in ["nodes", "doctor --config client.toml"] {
        assert!(cluster.cli.ok(command).contains("a second agent with a cloned data folder, at 127."), "{command}");
    }

    // systemd would restart the clone again and again, also while the original restarts.
    cluster.agents[0].terminate();
    cluster.agents[clone].start();
    assert_refused(&mut cluster.agents[clone], "another machine is node n1");
    cluster.agents[0].start();
    assert_finishes_once(&cluster, before, "before");
    assert_finishes_once(&cluster, after, "after");
    cluster.cli.ok("resume n1");
    assert!(cluster.cli.rows("nodes")[0]["clash"].is_null());
}

#[test]
fn of_two_clones_that_start_together_one_gets_the_node_and_the_next_leader_agrees() {
    let mut cluster = Cluster::start(3, &fleet(1, 1));
    cluster.agents[0].terminate();
    let [one, other, late] = ["one", "other", "late"].map(|name| clone_n1(&mut cluster, name));
    ["one", "other"].into_iter().for_each(|folder| reboot(&cluster, folder));
    [one, other].into_iter().for_each(|agent| cluster.agents[agent].start());
    let job = cluster.start_job("-g1", "job", 0);
    let loser = crate::harness::wait_for("one is refused", || {
        [one, other].into_iter().find(|&agent| cluster.agents[agent].log().contains(CLONED))
    });
    assert_eq!(session_count(&cluster.agents[loser]), 0);

    // The next leader hears from the others first.
    let (winner, leader) = (one + other - loser, cluster.leader());
    cluster.agents[winner].signal(Signal::SIGSTOP);
    cluster.controllers[leader].kill();
    for agent in [0, late] {
        cluster.agents[agent].start();
        assert_refused(&mut cluster.agents[agent], CLONED);
    }
    cluster.agents[winner].signal(Signal::SIGCONT);
    assert_finishes_once(&cluster, job, "job");
    assert!(cluster.cli.rows("nodes")[0]["clash"].is_string());
}

#[test]
fn a_clone_that_waits_for_an_election_does_not_get_the_node() {
    let mut cluster = Cluster::start(1, &fleet(1, 1));
    let clone = clone_n1(&mut cluster, "clone");
    let job = cluster.start_job("-g1", "job", 0);
    cluster.agents[0].signal(Signal::SIGSTOP);
    cluster.controllers[0].kill();
    cluster.agents[clone].start();
    cluster.controllers[0].start();
    cluster.leader();
    cluster.agents[0].signal(Signal::SIGCONT);
    assert_refused(&mut cluster.agents[clone], CLONED);
    assert_finishes_once(&cluster, job, "job");
}

#[test]
fn an_old_copy_that_takes_a_dead_agents_place_starts_nothing_a_second_time() {
    let mut cluster = Cluster::start(1, &fleet(1, 3));
    let clone = clone_n1(&mut cluster, "clone");
    let (job, again) = (cluster.start_job("-g1", "job", 0), cluster.start_job("-g1 --requeue", "again", 0));
    let reservation = cluster.cli.id("alloc -g1");
    let _step = cluster.cli.spawn("step", &format!("exec {reservation} sh -c 'echo $$ >>step.runs; exec sleep 300'"));
    eventually("the step runs", || !cluster.read("step.runs").is_empty());
    cluster.agents[0].kill();
    cluster.agents[clone].start();

    let ended = cluster.cli.await_state(job, "node_fail");
    assert!(ended["attempt"] == 1 && ended["reason"].as_str().unwrap().contains("cloned"), "{ended}");
    eventually("the job that asked for it runs again", || cluster.read("again.runs").lines().count() == 2);
    assert_eq!(cluster.cli.show(again)["attempt"], 2);
    assert_eq!(cluster.cli.ok(&format!("exec {reservation} echo next")), "next\n");
    assert_eq!(["job.runs", "step.runs"].map(|runs| cluster.read(runs).lines().count()), [1, 1]);
    assert!(is_alive(&cluster.read("job.runs")));
    cluster.agents[0].start();
    assert_refused(&mut cluster.agents[0], CLONED);
}

#[test]
fn restarts_and_reboots_are_no_clash() {
    let mut cluster = Cluster::start(1, &fleet(1, 2));
    let reservation = cluster.cli.id("alloc -g1");
    for reboots in [0, 1, 2] {
        cluster.agents[0].kill();
        for _ in 0..reboots {
            reboot(&cluster, "n1");
            // In this boot, the agent exits before it reaches a controller.
            cluster.cli.refuses(
                &format!("agent --config n1.toml --metrics-listen {}", cluster.address(0)),
                1,
                "in use",
            );
        }
        cluster.agents[0].start();
        eventually("it has a session", || session_count(&cluster.agents[0]) > reboots + 1);
        assert_eq!(cluster.cli.ok("run -g1 echo ran"), "ran\n");
    }
    assert!(cluster.cli.rows("nodes")[0]["clash"].is_null());
    assert_eq!(cluster.cli.show(reservation)["state"], "running");
}
