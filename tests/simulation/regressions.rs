//! Bugs that the simulator has found, each as a script that brings about its race.
//!
//! A script waits for the states that it needs, and fails if one does not come. Its seeds vary only the hardware, the
//! size of the group and the delays, so a change to the scheduler cannot make it test something else.

use berth_ledger::{
    Allocation, AllocationId, ClockState, Dependency, DependencyTarget, EndState, Gpus, Kind, NodeRange, Phase,
    RequestSpec, Resources, Span, TimeLimit,
};
use berth_planner::{NodeOperation, StepLayout};
use berth_proto::v1;

use crate::call::{Op, create};
use crate::checks::Violation;
use crate::node::Program;
use crate::stats::Seen;
use crate::time::{BootRecord, Millis};
use crate::world::{Setup, Stage, World};

const SEEDS: u64 = 8;
const TIMEOUT: Millis = 60_000;

/// Runs the script on a cluster that has no other work or fault, then heals it and demands progress.
fn scenario(script: impl Fn(&mut World)) {
    for seed in 0..SEEDS {
        assert_eq!(play(seed, Setup::default(), &script), [], "seed {seed}");
    }
}

fn play(seed: u64, setup: Setup, script: impl Fn(&mut World)) -> Vec<(Violation, String)> {
    let mut world = World::new(seed, setup);
    (world.stage, world.checker.is_undisturbed) = (Stage::Scripted, false);
    world.begin();
    world.wait_until("every node is up", |world| world.checker.ledger().fleet().nodes().count() == world.nodes.len());
    script(&mut world);
    world.stage = Stage::Faulting { until: world.now };
    world.enabled.clear();
    world.play_to_end();
    world.checker.violations
}

impl World {
    #[track_caller]
    fn wait_until(&mut self, what: &str, is_so: impl Fn(&Self) -> bool) {
        let deadline = self.now + TIMEOUT;
        while !is_so(self) {
            assert!(self.now < deadline, "gave up waiting until {what}; {:?}", self.checker.violations);
            self.next_event();
        }
    }

    fn wait(&mut self, length: Millis) {
        let end = self.now + length;
        self.wait_until("the time has passed", |world| world.now >= end);
    }

    /// Returns at the commit, before any node has heard of it.
    fn ask(&mut self, op: Op) -> Option<AllocationId> {
        let call = self.call(op);
        self.wait_until("the call is answered", |world| world.calls[call].answer.is_some());
        self.calls[call].answer.clone().unwrap().unwrap().allocation
    }

    /// It has a GPU on each of the first `nodes` nodes.
    fn start(&mut self, kind: Kind, nodes: usize, limit: Millis, runs_for: Millis) -> AllocationId {
        let resources = Resources {
            nodes: Some(NodeRange { min: nodes as u32, max: nodes as u32 }),
            named_nodes: self.nodes[..nodes].iter().map(|node| node.spec.name.clone()).collect(),
            gpus: Some(Gpus { per_node: Some(1), ..Gpus::default() }),
            ..Resources::default()
        };
        let spec =
            RequestSpec { resources, limit: TimeLimit::Exactly(Span::from_millis(limit)), ..RequestSpec::default() };
        let id = self.ask(create(kind, spec, Program::Exits { after: runs_for, code: 0 })).unwrap();
        assert!(matches!(self.live(id).phase, Phase::Running(_)));
        id
    }

    fn exec(&mut self, id: AllocationId, runs_for: Millis) {
        self.ask(Op::Exec(id, StepLayout::default(), Program::Exits { after: runs_for, code: 0 }.work()));
    }

    fn live(&self, id: AllocationId) -> &Allocation {
        self.checker.ledger().allocation(id).expect("it has not ended")
    }

    #[track_caller]
    fn wait_for_end(&mut self, id: AllocationId) {
        self.wait_until("it has ended", |world| world.checker.ledger().allocation(id).is_none());
    }

    fn seen(&self, what: Seen) -> u64 {
        self.stats.seen(what) + self.checker.stats.seen(what)
    }

    fn restart_agent(&mut self, node: usize) {
        self.kill_agent(node, self.now + 10);
        self.wait_until("the agent is back", |world| world.nodes[node].agent.is_some());
    }
}

#[test]
fn a_restarted_agent_ignores_a_deposed_leaders_orders_from_before_its_job() {
    scenario(|world| {
        let index = world.group.replicas.iter().map(|replica| replica.applied as u64).max().unwrap();
        let earlier = v1::Orders { epoch: world.checker.ledger().header().epoch.0, index, ..Default::default() };
        let job = world.start(Kind::StreamedJob, 1, 30_000, 5000);
        world.wait_until("it is launched", |world| world.seen(Seen::JobTasksLaunched) == 1);
        world.restart_agent(0);
        assert!(earlier.index < world.nodes[0].newest_orders.index);
        world.apply_orders(0, earlier, world.nodes[0].host.since_boot(world.now));
        world.wait_for_end(job);
        assert_eq!(world.checker.gpus_used_to_completion(job), Some(1));
    });
}

#[test]
fn a_job_whose_orders_came_too_late_is_booked_again_and_not_timed_out() {
    scenario(|world| {
        let job = world.start(Kind::StreamedJob, 1, 2000, 100);
        world.partition(0, world.now + 4000);
        world.wait_for_end(job);
        let seen = [Seen::LaterAttempts, Seen::JobTasksLaunched, Seen::ExitsChecked].map(|what| world.seen(what));
        assert_eq!(seen, [1, 1, 1]);
    });
}

#[test]
fn a_reservation_that_its_node_has_lost_runs_commands_there_again() {
    scenario(|world| {
        let reservation = world.start(Kind::Reservation, 1, 600_000, 0);
        world.exec(reservation, 100);
        world.wait_until("its command is over", |world| world.live(reservation).run().unwrap().steps.is_empty());
        assert_eq!(world.seen(Seen::ExecTasksLaunched), 1);
        world.wait(2000);
        world.reboot_node(0, world.now + 1000);
        world.wait_until("it is renewed", |world| world.seen(Seen::ReservationsRenewed) == 1);
        world.exec(reservation, 100);
        world.wait_until("the command is launched", |world| world.seen(Seen::ExecTasksLaunched) == 2);
        world.ask(Op::Release(reservation));
    });
}

#[test]
fn a_restore_stops_no_command_of_a_reservation_that_was_renewed_since_the_backup() {
    scenario(|world| {
        world.ask(Op::AddPools);
        let reservation = world.start(Kind::Reservation, 2, 600_000, 0);
        world.exec(reservation, 100);
        world.wait(2000);
        assert!(world.back_up(world.group.leading.unwrap(), 600_000));
        world.reboot_node(0, world.now + 1000);
        world.wait_until("it is renewed", |world| world.seen(Seen::ReservationsRenewed) == 1);
        world.exec(reservation, 50_000);
        world.wait_until("the command is launched", |world| world.seen(Seen::ExecTasksLaunched) == 2);
        world.restore();
        world.wait_until("the nodes have reported everything", |world| !world.checker.is_recovering());
        world.wait(5000);
        let attempts = &world.nodes[0].agent.as_ref().unwrap().status.report.attempts;
        assert_eq!(
            Vec::from_iter(attempts.iter().map(|attempt| (attempt.id.unwrap().number, attempt.released))),
            [(2, false)]
        );
        assert!(attempts[0].steps.iter().any(|step| step.ending.is_none()));
        world.exec(reservation, 100);
        world.wait_until("the next is launched", |world| world.seen(Seen::ExecTasksLaunched) == 3);
        world.ask(Op::Release(reservation));
    });
}

#[test]
fn a_restore_stops_no_job_on_a_node_that_was_dead_in_the_backup_and_has_returned() {
    scenario(|world| {
        let name = world.nodes[0].spec.name.clone();
        let is_silent = |world: &World| world.checker.ledger().fleet().node(name.as_str()).unwrap().condition.silent;
        world.ask(Op::AddPools);
        world.partition(0, world.now + 30_000);
        world.wait_until("the node is silent", is_silent);
        world.ask(Op::Maintain(name.clone(), NodeOperation::DeclareDead));
        assert!(world.back_up(world.group.leading.unwrap(), 600_000));
        world.wait_until("it has returned", |world| !is_silent(world));
        let job = world.start(Kind::StreamedJob, 2, 600_000, 200_000);
        world.wait_until("it is launched", |world| world.seen(Seen::JobTasksLaunched) == 2);
        world.restore();
        world.nodes[0].partitioned_until = u64::MAX;
        world.wait_until("the other node is heard", |world| {
            let other = world.checker.ledger().fleet().node("n1").unwrap();
            !world.checker.ledger().header().restored && !other.condition.silent
        });
        world.wait(2000);
        world.nodes[0].partitioned_until = 0;
        world.wait_until("the nodes have reported everything", |world| !world.checker.is_recovering());
        assert_eq!(world.live(job).outcome(), None);
    });
}

#[test]
fn a_reservation_that_ran_out_in_an_outage_that_nothing_vouches_for_is_not_taken_for_lost() {
    scenario(|world| {
        let reservation = world.start(Kind::Reservation, 1, 25_000, 0);
        world.wait(1000);
        for replica in 0..world.group.replicas.len() {
            world.crash_controller(replica, world.now + 40_000);
            let replica = &mut world.group.replicas[replica];
            (replica.boot_record, replica.has_time_service) = (BootRecord::default(), false);
        }
        world.wait(30_000);
        world.nodes.iter_mut().for_each(|node| node.boot_record = BootRecord::default());
        world.wait_for_end(reservation);
        assert_eq!(world.checker.ledger().header().clock, ClockState::Disputed);
    });
}

#[test]
fn a_job_cancelled_while_its_launch_fails_is_not_tried_again() {
    scenario(|world| {
        let job = world.start(Kind::StreamedJob, 2, 2000, 100);
        world.partition(0, world.now + 3000);
        world.partition(1, world.now + 12_000);
        world.wait_until("one node has failed it, and the other has not let go", |world| {
            matches!(&world.live(job).phase, Phase::Releasing(_, outcome) if outcome.end_state == EndState::NodeFail)
        });
        world.ask(Op::Cancel(job, 0));
        world.wait_for_end(job);
        assert_eq!([Seen::LaterAttempts, Seen::JobTasksLaunched].map(|what| world.seen(what)), [0, 0]);
    });
}

#[test]
fn an_agent_that_forgot_its_report_gets_no_orders_from_before_the_decision_on_it() {
    scenario(|world| {
        // The node can store neither the launch nor its failure.
        world.nodes[0].host.disk_full = true;
        world.checker.damage(0, world.now + 5000);
        let (job, leader) = (world.start(Kind::StreamedJob, 1, 30_000, 100), world.group.leading.unwrap());
        world.group.leader(leader).last_commit = world.now + 2500;
        world.wait_until("the leader has decided to try it again", |world| {
            let decided = world.group.leaders[leader].as_ref().unwrap().core.view().allocation(job).unwrap();
            decided.attempt > 1 || decided.run().is_none()
        });
        assert!(world.live(job).attempt == 1 && world.live(job).outcome().is_none());
        world.nodes[0].host.disk_full = false;
        world.restart_agent(0);
        world.wait_for_end(job);
        assert_eq!([Seen::LaterAttempts, Seen::JobTasksLaunched].map(|what| world.seen(what)), [1, 1]);
    });
}

#[test]
fn a_cancel_with_many_dependents_takes_many_turns_and_one_long_turn_is_caught() {
    let script = |world: &mut World| {
        let first = world.start(Kind::StreamedJob, 1, 50_000, 40_000);
        let mut spec = RequestSpec { limit: TimeLimit::Exactly(Span::from_secs(1)), ..RequestSpec::default() };
        spec.options.dependencies.items.push(Dependency::AfterOk(DependencyTarget { id: first, index: None }));
        let program = Program::Exits { after: 1, code: 0 };
        let last = (0..300).filter_map(|_| world.ask(create(Kind::StreamedJob, spec.clone(), program))).last();
        world.ask(Op::Cancel(first, 0));
        world.wait_for_end(last.unwrap());
    };
    // An odd seed has a small budget.
    assert_eq!(play(1, Setup::default(), script), []);
    let violations = play(1, Setup { budget_ignored: true, ..Setup::default() }, script);
    assert!(matches!(violations[..], [(Violation::LongTurn, _)]), "{violations:?}");
}

/// Runs the script once the first node's agent is on a follower, which it is given. A group of one has none.
fn with_agent_on_follower(script: impl Fn(&mut World, usize)) {
    scenario(|world| {
        let holder = |world: &World| {
            let (number, session) = world.nodes[0].agent.as_ref()?.session.as_ref()?;
            let replica = world.sessions[*number].replica;
            (session.was_answered() && world.group.is_follower(replica)).then_some(replica)
        };
        if world.group.replicas.len() > 1 {
            world.wait_until("the agent is on a follower", |world| holder(world).is_some());
            script(world, holder(world).unwrap());
        }
    });
}

#[test]
fn a_session_on_a_follower_outlasts_the_leader_and_starts_a_job_under_the_next() {
    with_agent_on_follower(|world, _| {
        let (session, leader) = (world.nodes[0].session(), world.group.leading.unwrap());
        let replica = world.group.leader(leader).replica;
        world.crash_controller(replica, world.now + 30_000);
        world.wait_until("another leads", |world| world.group.leading.is_some());
        world.wait(100);
        let job = world.start(Kind::StreamedJob, 1, 30_000, 100);
        world.wait_until("it is launched", |world| world.seen(Seen::JobTasksLaunched) == 1);
        assert_eq!(world.nodes[0].session(), session);
        world.wait_for_end(job);
    });
}

#[test]
fn the_last_agent_to_dial_again_after_its_follower_is_cut_off_is_not_called_silent() {
    with_agent_on_follower(|world, follower| {
        world.cut_off_follower(follower, world.now + 40_000);
        world.wait_until("it is let go", |world| world.nodes[0].session().is_none());
        let longest_spread = world.group.timeouts.reconnect_spread(100_000).millis();
        world.nodes[0].agent.as_mut().unwrap().next_dial = world.now + longest_spread;
        world.wait(30_000);
        assert_eq!(world.seen(Seen::NodesSilent), 0);
    });
}

#[test]
fn a_follower_that_missed_an_agents_restart_cannot_bring_the_old_session_to_the_next_leader() {
    with_agent_on_follower(|world, follower| {
        let session_in_ledger = |world: &World| world.checker.ledger().fleet().node("n0").unwrap().condition.session;
        let (old, leader) = (world.nodes[0].session().unwrap(), world.group.leading.unwrap());
        let first = session_in_ledger(world);
        world.cut_off_follower(follower, world.now + 30_000);
        // The follower never hears that this session's agent has gone.
        world.nodes[0].agent.as_mut().unwrap().session = None;
        world.restart_agent(0);
        world.leave_session(0);
        world.nodes[0].agent.as_mut().unwrap().next_controller = Some(world.group.leader(leader).replica);
        world.wake(0);
        world.wait_until("the new session is admitted", |world| session_in_ledger(world) != first);
        let second = session_in_ledger(world);
        world.break_session(0);
        world.nodes[0].partitioned_until = world.now + 2500;
        world.restart_leadership(leader);
        (world.group.holders[follower].cut_off_until, world.group.holders[follower].lags_until) = (0, world.now + 2000);
        world.relink(follower);
        world.wait(500);
        assert!(world.sessions[old].controller_end.is_closed);
        assert_eq!(session_in_ledger(world), second);
    });
}
