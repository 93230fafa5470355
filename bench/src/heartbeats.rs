//! What a large fleet's agents cost the controllers, and how they fare when one of those is killed.

use std::thread::sleep;
use std::time::{Duration, Instant};

use berth_harness::{Cluster, Daemon};

use crate::figures::{Samples, Target, report, report_against};
use crate::fleet::Census;
use crate::fleet_processes::FleetProcesses;
use crate::load::timed;
use crate::process;

/// What a leader logs once it can start jobs on every node that it inherited.
const ALL_HEARD: &str = "every node that was up has a session again";
const PATIENCE: Duration = Duration::from_secs(300);

struct Site {
    fleet: FleetProcesses,
    cluster: Cluster,
    agents: usize,
}

fn poll_until(what: &str, every: Duration, mut holds: impl FnMut() -> bool) {
    let began = Instant::now();
    while !holds() {
        assert!(began.elapsed() < PATIENCE, "gave up waiting until {what}");
        sleep(every);
    }
}

impl Site {
    fn start(agents: usize) -> Self {
        let cluster = Cluster::start(3, "");
        let mut site = Self { fleet: FleetProcesses::start(&cluster, agents), cluster, agents };
        site.await_census("the agents have settled", is_settled);
        site
    }

    /// `holds` is also given the leader. It is asked only while every agent has a session.
    fn await_census(&mut self, what: &str, holds: impl Fn(&Census, usize) -> bool) {
        poll_until(what, Duration::from_millis(200), || {
            let census = self.fleet.census();
            census.connected() == self.agents && holds(&census, self.cluster.leader())
        });
    }

    fn times_logged(&self, text: &str) -> usize {
        self.cluster.controllers.iter().map(|controller| controller.log().matches(text).count()).sum()
    }

    fn report_silent_nodes(&self, what: &str) {
        report_against(what, self.times_logged(" is silent") as f64, "", Target::AtMost(0.0));
    }
}

/// No agent is about to be moved.
fn is_settled(census: &Census, leader: usize) -> bool {
    census.held[leader] == 0 && census.held.iter().all(|&held| held <= census.connected() * 11 / 20 + 16)
}

fn cores(controller: &Daemon, during: impl FnOnce()) -> f64 {
    let (before, began) = (controller.cpu_time(), Instant::now());
    during();
    (controller.cpu_time() - before).div_duration_f64(began.elapsed())
}

/// 10,000 agents, and a leader that is killed three times.
pub fn measure() {
    let mut site = Site::start(10_000);
    let (term, leader) = (site.cluster.term(), site.cluster.leader());
    let [leader, follower] = [leader, (leader + 1) % 3].map(|controller| &site.cluster.controllers[controller]);
    sleep(Duration::from_secs(5));
    let mut of_follower = Vec::new();
    let sample = |_| cores(leader, || of_follower.push(cores(follower, || sleep(Duration::from_secs(10)))));
    let of_leader = Samples::from_iter((0..3).map(sample)).report("The leader of 10,000 agents", "of a core");
    report_against("  median", of_leader, "of a core", Target::AtMost(0.5));
    report("  resident", process::resident_mib(leader), "MiB");
    Samples::from_iter(of_follower).report("A follower that holds half of them", "of a core");
    report("  resident", process::resident_mib(follower), "MiB");

    let mut handshakes = 0;
    let failover = |_| {
        let (leader, heard, sessions) =
            (site.cluster.leader(), site.times_logged(ALL_HEARD), site.fleet.census().sessions);
        let time = timed(|| {
            site.cluster.controllers[leader].kill();
            poll_until("every node is heard", Duration::from_millis(50), || site.times_logged(ALL_HEARD) > heard);
            let job =
                site.cluster.cli.json(&format!("submit -g1 -w n{:05} --job-name succeeds --wrap true", site.agents));
            assert_eq!(job["state"], "running");
        });
        handshakes += site.fleet.census().sessions - sessions;
        site.cluster.controllers[leader].start();
        site.await_census("the agents have settled", is_settled);
        time.as_secs_f64()
    };
    let times = Samples::from_iter((0..3).map(failover));
    times.report("From a killed leader until all of them can start jobs", "s");
    report_against("  the slowest", times.percentile(100), "s", Target::AtMost(2.0));
    report("  new sessions meanwhile", handshakes as f64, "");
    report("  elections", (site.cluster.term() - term) as f64, "");
    site.report_silent_nodes("  nodes called silent");
}

/// 30,000 agents. Each controller is killed as soon as the last one is back, before any agent has moved to that.
pub fn large_fleet() {
    let mut site = Site::start(30_000);
    // The busiest follower, then the leader, and then the busiest of all.
    for (may_follow, may_lead) in [(true, false), (false, true), (true, true)] {
        let (leader, held) = (site.cluster.leader(), site.fleet.census().held);
        let candidates = (0..3).filter(|&controller| if controller == leader { may_lead } else { may_follow });
        let victim = candidates.max_by_key(|&controller| held[controller]).unwrap();
        let role = if victim == leader { "leader" } else { "follower" };
        let heard = site.times_logged(ALL_HEARD);
        let time = timed(|| {
            site.cluster.controllers[victim].kill();
            site.await_census("its agents have dialled again", |census, _| census.held[victim] == 0);
            let is_heard =
                || victim != leader || site.times_logged(ALL_HEARD) > heard || site.times_logged(" is silent") > 0;
            poll_until("every node is heard", Duration::from_millis(500), is_heard);
        });
        report(
            &format!("From a killed {role} with {} agents until all are back", held[victim]),
            time.as_secs_f64(),
            "s",
        );
        site.cluster.controllers[victim].start();
        let has_caught_up = || site.cluster.cli_through(victim).run("list").status == Some(0);
        poll_until("it has caught up", Duration::from_millis(200), has_caught_up);
    }
    // Wait long enough for the leader to mark a node silent, if it has missed one.
    sleep(Duration::from_secs(20));
    site.report_silent_nodes("Of 30,000 nodes, those called silent");
}
