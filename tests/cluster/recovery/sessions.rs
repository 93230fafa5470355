//! Any controller holds agents' sessions, and the leader keeps none if it can help it.

use nix::sys::signal::Signal;

use crate::harness::{Cluster, Daemon, eventually, fleet, http};
use crate::support::sessions::{await_agents_on_followers, holder, sessions_opened};

fn assert_none_was_silent(cluster: &Cluster) {
    assert!(!cluster.controllers.iter().any(|controller| controller.log().contains("is silent")));
}

/// Its agents begin on the leader, since they know no other controller at first.
fn start_with_agents_on_the_leader(nodes: u32, tuning: &str) -> Cluster {
    let mut cluster = Cluster::start_tuned(3, "", tuning);
    cluster.add_fleet(&fleet(nodes, 1));
    let (all, leader) = (format!("{:?}", cluster.addresses()), format!("{:?}", [cluster.address(cluster.leader())]));
    for file in cluster.agents.iter().map(|agent| format!("{}.toml", agent.name)) {
        cluster.write(&file, &cluster.read(&file).replace(&all, &leader));
    }
    cluster.agents.iter_mut().for_each(Daemon::start);
    cluster.await_agents();
    cluster
}

#[test]
fn agents_leave_the_leader_and_keep_their_connections_when_it_is_killed() {
    let mut cluster = start_with_agents_on_the_leader(2, "");
    let (leader, holders) = await_agents_on_followers(&cluster);
    // Whichever follower wins, it holds a session.
    assert_ne!(holders[0], holders[1]);
    let (running, opened) = (cluster.start_job("-w n1 -c1", "job", 3), sessions_opened(&cluster));
    cluster.controllers[leader].kill();

    assert_eq!(cluster.cli.ok("run --timeout 60 -N2 echo ran"), "ran\nran\n");
    cluster.write("job.go", "");
    assert_eq!(cluster.cli.await_state(running, "failed")["exit_code"], 3);
    assert_eq!(sessions_opened(&cluster), opened);

    cluster.controllers[leader].start();
    await_agents_on_followers(&cluster);
    assert_eq!(cluster.cli.ok("run --timeout 60 -N2 echo ran"), "ran\nran\n");
    assert_none_was_silent(&cluster);
}

#[test]
fn the_agents_of_a_killed_follower_move_on_with_their_jobs() {
    let mut cluster = Cluster::start_tuned(3, &fleet(1, 2), "silent_after_s = 3");
    let (_, holders) = await_agents_on_followers(&cluster);
    let running = cluster.start_job("-g1", "job", 3);
    cluster.controllers[holders[0]].kill();
    cluster.write("job.go", "");
    assert_eq!(cluster.cli.await_state(running, "failed")["exit_code"], 3);
    assert_eq!(cluster.cli.ok("run --timeout 60 echo ran"), "ran\n");
    assert_none_was_silent(&cluster);
}

#[test]
fn the_agents_of_a_frozen_follower_get_longer_than_a_silent_node_would() {
    // An agent waits three seconds for a frozen controller.
    let cluster = Cluster::start_tuned(3, &fleet(1, 1), "silent_after_s = 3");
    let (_, holders) = await_agents_on_followers(&cluster);
    let frozen = &cluster.controllers[holders[0]];
    frozen.signal(Signal::SIGSTOP);
    eventually("the agent has moved on", || holder(&cluster, 0).is_some_and(|held| held != holders[0]));
    frozen.signal(Signal::SIGCONT);
    assert_eq!(cluster.cli.ok("run --timeout 60 echo ran"), "ran\n");
    assert_none_was_silent(&cluster);
}

#[test]
fn a_follower_with_no_leader_lets_its_agents_go_and_a_removed_one_too() {
    let mut cluster = Cluster::start(3, &fleet(1, 1));
    let (_, holders) = await_agents_on_followers(&cluster);
    let others = [1, 2].map(|step| (holders[0] + step) % 3);
    others.iter().for_each(|&other| cluster.controllers[other].kill());
    eventually("it lets the agent go", || cluster.agents[0].log().contains("this controller has no leader"));
    others.iter().for_each(|&other| cluster.controllers[other].start());

    let (_, holders) = await_agents_on_followers(&cluster);
    cluster.cli.ok(&format!("cluster remove {} --timeout 60", cluster.address(holders[0])));
    eventually("the agent has moved on", || holder(&cluster, 0).is_some_and(|held| held != holders[0]));
    assert_eq!(cluster.cli.ok("run --timeout 60 echo ran"), "ran\n");
    assert_none_was_silent(&cluster);
}

#[test]
fn output_input_load_and_counts_come_from_an_agent_on_a_follower_through_any_controller() {
    let mut cluster = Cluster::empty();
    let targets = Vec::from_iter((1..=3).map(|host| format!("{}.{host}:7401", cluster.network)));
    for target in &targets {
        let controller = cluster.add_controller();
        controller.command.args(["--metrics-listen", target]);
        controller.start();
    }
    cluster.init_with_fleet(&fleet(1, 1));
    let (leader, holders) = await_agents_on_followers(&cluster);
    let job = cluster.submit("", "echo written");
    cluster.cli.await_state(job, "completed");
    cluster.write("input", "typed\n");
    for (controller, target) in targets.iter().enumerate() {
        let cli = cluster.cli_through(controller);
        assert_eq!(cli.ok(&format!("logs {job}")), "written\n");
        let input = std::fs::File::open(cluster.path("input")).unwrap();
        assert_eq!(cli.command("run cat").stdin(input).output().unwrap().stdout, b"typed\n");
        assert!(cli.rows("nodes")[0]["load"].is_object());
        let metrics = http::send(target, "GET /metrics", &[], "").unwrap().text();
        assert!(
            metrics.contains(&format!("berth_agent_sessions {}\n", u8::from(controller == holders[0]))),
            "{metrics}"
        );
        assert_eq!(metrics.contains("berth_agents_connected 1\n"), controller == leader);
    }
}
