//! Strikes faults at a running cluster, one at a time, and counts those that took hold.

mod operators;

use std::collections::BTreeMap;
use std::fmt;
use std::net::Ipv4Addr;
use std::time::Duration;

use berth_proto::v1;
use fastrand::Rng;
use nix::sys::signal::Signal;

use super::testbed::Rig;
use super::workload::{Report, Workload};
use crate::harness::{eventually, wait_for};
use crate::support::host_faults::Tail;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    Kill,
    Freeze,
    TwoWayPartition,
    /// One way: nothing that it sends arrives.
    CannotSend,
    /// One way: nothing reaches it.
    CannotHear,
    SlowDisk,
    FullDisk,
    SnapshotTransfer,
    MembershipChange,
    AgentKill,
    AgentPartition,
    KillAll,
    PowerLoss(Tail),
    /// The leader dies while every disk is slow.
    SlowElection,
    Moved,
    RolledBack,
    ClonedAgent,
    WrongClocksAtBoot,
    Restore,
}

impl Fault {
    #[rustfmt::skip]
    pub const ALL: [Self; 20] = [
        Self::Kill, Self::Freeze, Self::TwoWayPartition, Self::CannotSend, Self::CannotHear, Self::SlowDisk,
        Self::FullDisk, Self::SnapshotTransfer, Self::MembershipChange, Self::AgentKill, Self::AgentPartition,
        Self::KillAll, Self::PowerLoss(Tail::Cut), Self::PowerLoss(Tail::Zeroed), Self::SlowElection, Self::Moved,
        Self::RolledBack, Self::ClonedAgent, Self::WrongClocksAtBoot, Self::Restore,
    ];
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    Leader,
    Follower,
}

#[derive(Default)]
pub struct Counts {
    pub fired: BTreeMap<Fault, u32>,
    /// Faults that were struck at the leader, and ended its term.
    pub leader_faults: u32,
    /// What the judge of histories looked at, in all of the cluster's lives.
    pub checked: BTreeMap<&'static str, usize>,
}

impl Counts {
    fn add_life(&mut self, report: &Report) {
        report.verdict.checked.iter().for_each(|(what, count)| *self.checked.entry(what).or_default() += count);
    }
}

impl fmt::Display for Counts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "Faults, {} of which ended a leader's term:", self.leader_faults)?;
        Fault::ALL.iter().try_for_each(|fault| writeln!(f, "{:>9} {fault:?}", self.fired.get(fault).unwrap_or(&0)))
    }
}

pub struct Nemesis {
    workload: Workload,
    rig: Rig,
    pub rng: Rng,
    pub counts: Counts,
}

impl Nemesis {
    /// The seed fixes the faults and the clients' dice, though not how the processes interleave.
    pub fn new(rig: Rig, usual_seed: u64) -> Self {
        let seed = super::number_from("BERTH_FAULT_SEED", usual_seed);
        println!("BERTH_FAULT_SEED={seed}");
        let mut rng = Rng::with_seed(seed);
        Self { workload: Workload::busy(&rig, rng.u64(..)), rig, rng, counts: Counts::default() }
    }

    /// Returns when the fault is healed, the group is whole and the clients are getting on again.
    pub fn strike(&mut self, fault: Fault, target: Target) {
        let before = self.rig.settle();
        let follower = self.rng.choice(self.rig.others(before.leader)).unwrap();
        let victim = if target == Target::Leader { before.leader } else { follower };
        println!("{:>8.2?} {fault:?}, {target:?} ctl{}, term {}", self.workload.now(), victim + 1, before.term);
        let fired = self.inflict(fault, victim, target);
        let after = self.rig.settle();
        self.workload.await_writes(3);
        *self.counts.fired.entry(fault).or_default() += u32::from(fired);
        let at_the_leader =
            target == Target::Leader && !matches!(fault, Fault::AgentKill | Fault::AgentPartition | Fault::ClonedAgent);
        self.counts.leader_faults += u32::from(at_the_leader && (after.term > before.term || fault == Fault::Restore));
    }

    pub fn finish(mut self) -> Counts {
        let report = self.workload.finish(&self.rig);
        self.counts.add_life(&report);
        println!("{}In all lives: {:?}\nIn the last:\n{report}", self.counts, self.counts.checked);
        self.counts
    }

    /// True if the fault was seen to take hold.
    fn inflict(&mut self, fault: Fault, victim: usize, target: Target) -> bool {
        let agent = self.rng.usize(..self.rig.cluster.agents.len());
        match fault {
            Fault::Kill => {
                self.rig.controller(victim).kill();
                self.go_on_without(victim, target);
                self.rig.controller(victim).start();
            }
            Fault::Freeze => {
                self.rig.controller(victim).signal(Signal::SIGSTOP);
                self.go_on_without(victim, target);
                self.rig.controller(victim).signal(Signal::SIGCONT);
            }
            Fault::TwoWayPartition | Fault::CannotSend | Fault::CannotHear => {
                let mut others = self.hosts(&self.rig.others(victim));
                // Half of the time the agents can still reach a leader that has been deposed.
                if self.rng.bool() {
                    others.extend((0..self.rig.cluster.agents.len()).map(|agent| self.rig.agent_host(agent)));
                }
                self.partition(fault, *self.rig.address(victim).ip(), &others);
                self.go_on_without(victim, target);
                self.rig.network.heal();
            }
            Fault::SlowDisk => self.slow_disk(victim),
            Fault::FullDisk => self.full_disk(victim, target),
            Fault::SnapshotTransfer => return self.rig.leave_behind(victim, || ()),
            Fault::MembershipChange => return self.change_member(victim),
            Fault::AgentKill => {
                let daemon = &mut self.rig.cluster.agents[agent];
                daemon.kill();
                let logged = daemon.log().len();
                self.workload.await_writes(self.rng.u64(1..20));
                daemon.start();
                eventually("the agent is back", || daemon.log()[logged..].contains("following the leader"));
            }
            Fault::AgentPartition => {
                let follows = |rig: &Rig| {
                    let log = rig.cluster.agents[agent].log();
                    log.rfind("following the leader") > log.rfind("left the controller")
                };
                eventually("the agent has a leader", || follows(&self.rig));
                self.partition(Fault::TwoWayPartition, self.rig.agent_host(agent), &self.hosts(&self.rig.group));
                eventually("the agent has no leader", || !follows(&self.rig));
                self.rig.network.heal();
            }
            Fault::SlowElection => self.slow_election(victim, target),
            Fault::Moved => self.move_member(victim),
            Fault::RolledBack => self.roll_back(victim),
            Fault::ClonedAgent => self.clone_agent(agent),
            Fault::WrongClocksAtBoot => self.boot_with_wrong_clocks(),
            Fault::Restore => self.restore(),
            Fault::KillAll => {
                self.rig.kill_all();
                self.rig.start_all();
            }
            Fault::PowerLoss(tail) => {
                eventually("a power cut has dropped unsynced bytes", || {
                    self.workload.await_writes(1);
                    self.rig.cut_power(tail) > 0
                });
            }
        }
        true
    }

    fn hosts(&self, controllers: &[usize]) -> Vec<Ipv4Addr> {
        controllers.iter().map(|&controller| *self.rig.address(controller).ip()).collect()
    }

    fn partition(&mut self, kind: Fault, host: Ipv4Addr, others: &[Ipv4Addr]) {
        let outward = others.iter().map(|&other| (host, other)).filter(|_| kind != Fault::CannotHear);
        let inward = others.iter().map(|&other| (other, host)).filter(|_| kind != Fault::CannotSend);
        self.rig.network.cut(&Vec::from_iter(outward.chain(inward)));
    }

    /// Waits until the others have lost the victim and have a quorum of their own, and then a little longer.
    fn go_on_without(&mut self, victim: usize, target: Target) {
        let other = self.rig.others(victim)[0];
        if target == Target::Follower {
            eventually("the victim is out of reach", || self.rig.member(victim, other).is_some_and(|it| !it.reachable));
        }
        eventually("the others have a quorum", || self.rig.has_quorum(other));
        self.workload.await_writes(1);
        std::thread::sleep(Duration::from_millis(self.rng.u64(..100)));
    }

    /// From slower than a heartbeat to slower than an election.
    fn slow_disk(&mut self, victim: usize) {
        let machine = &self.rig.machines[victim];
        let before = machine.delayed_syncs();
        machine.delay_syncs(self.rng.i64(80..700));
        eventually("syncs have been delayed", || machine.delayed_syncs() >= before + 3);
        self.workload.await_writes(1);
        machine.delay_syncs(0);
    }

    fn slow_election(&mut self, victim: usize, target: Target) {
        self.rig.machines.iter().for_each(|machine| machine.delay_syncs(self.rng.i64(100..700)));
        self.rig.controller(victim).kill();
        self.go_on_without(victim, target);
        self.rig.machines.iter().for_each(|machine| machine.delay_syncs(0));
        self.rig.controller(victim).start();
    }

    /// It must stop with the cause, refuse to start with the cause, and be whole once there is room.
    fn full_disk(&mut self, victim: usize, target: Target) {
        self.rig.machines[victim].fill_disk(true);
        let daemon = self.rig.controller(victim);
        for starting in [false, true] {
            let logged = if starting { daemon.log().len() } else { 0 };
            if starting {
                daemon.start();
            }
            let (status, log) = (daemon.await_exit(), daemon.log());
            let last_words = log[logged..].lines().last().unwrap_or_default();
            let names_the_cause = last_words.contains("No space left on device") && !last_words.contains("damaged");
            assert!(status.code() == Some(1) && names_the_cause, "{status}: {last_words}");
        }
        self.go_on_without(victim, target);
        self.rig.machines[victim].fill_disk(false);
        self.rig.controller(victim).start();
    }

    /// The victim comes back empty, under a new id: by `remove` and `add`, or by `replace` after losing its disk.
    fn change_member(&mut self, victim: usize) -> bool {
        let id = |rig: &Rig| wait_for("the member answers", || rig.member(victim, victim)).id;
        let (old, planned) = (id(&self.rig), self.rng.bool());
        let (member, address) = (&old.to_string(), &self.rig.cluster.address(victim));
        if planned {
            let request = &v1::RemoveMemberRequest { member: member.clone() };
            eventually("the member is removed", || {
                let remove =
                    async |mut stub: v1::cluster_client::ClusterClient<_>| stub.remove_member(request.clone()).await;
                self.rig.ask(self.rig.others(victim)[0], remove).is_some()
            });
            self.rig.cluster.reissue("controller", &self.rig.cluster.controllers[victim].name);
        }
        let daemon = self.rig.controller(victim);
        daemon.kill();
        std::fs::remove_dir_all(&daemon.data).unwrap();
        daemon.start();
        if planned {
            self.rig.operate(|mut stub| async move {
                stub.add_member(v1::AddMemberRequest { address: address.clone() }).await
            });
        } else {
            let request = &v1::ReplaceMemberRequest { member: member.clone(), address: address.clone() };
            self.rig.operate(|mut stub| async move { stub.replace_member(request.clone()).await });
        }
        self.rig.settle();
        id(&self.rig) != old
    }
}
