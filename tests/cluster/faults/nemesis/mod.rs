//! Injects faults into a running cluster, one at a time, and counts those that took effect.

mod operators;

use std::collections::BTreeMap;
use std::fmt;
use std::net::Ipv4Addr;
use std::time::Duration;

use berth_proto::v1;
use fastrand::Rng;
use nix::sys::signal::Signal;

use super::testbed::Testbed;
use super::workload::{Report, Workload};
use crate::harness::{eventually, wait_for};
use crate::support::host_faults::UnsyncedTail;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    Kill,
    Freeze,
    TwoWayPartition,
    /// A one-way partition: nothing that the victim sends arrives.
    CannotSend,
    /// A one-way partition: nothing reaches the victim.
    CannotHear,
    SlowDisk,
    FullDisk,
    SnapshotTransfer,
    MembershipChange,
    AgentKill,
    AgentPartition,
    KillAll,
    PowerLoss(UnsyncedTail),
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
        Self::KillAll, Self::PowerLoss(UnsyncedTail::Cut), Self::PowerLoss(UnsyncedTail::Zeroed), Self::SlowElection, Self::Moved,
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
    /// How many faults were injected at the leader and ended its term.
    pub leader_faults: u32,
    /// What the history checker looked at, added up across restores.
    pub checked: BTreeMap<&'static str, usize>,
}

impl Counts {
    fn add_report(&mut self, report: &Report) {
        report.history_check.checked.iter().for_each(|(what, count)| *self.checked.entry(what).or_default() += count);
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
    testbed: Testbed,
    pub rng: Rng,
    pub counts: Counts,
}

impl Nemesis {
    /// The seed fixes the faults and the clients' choices, but not how the processes interleave.
    pub fn new(testbed: Testbed, default_seed: u64) -> Self {
        let seed = super::number_from_env("BERTH_FAULT_SEED", default_seed);
        println!("BERTH_FAULT_SEED={seed}");
        let mut rng = Rng::with_seed(seed);
        Self { workload: Workload::with_clients(&testbed, rng.u64(..)), testbed, rng, counts: Counts::default() }
    }

    /// Returns when the fault is healed, every member is back, and the clients' writes succeed again.
    pub fn inject(&mut self, fault: Fault, target: Target) {
        let before = self.testbed.await_settled();
        let follower = self.rng.choice(self.testbed.others(before.leader)).unwrap();
        let victim = if target == Target::Leader { before.leader } else { follower };
        println!("{:>8.2?} {fault:?}, {target:?} ctl{}, term {}", self.workload.now(), victim + 1, before.term);
        let fired = self.inject_and_heal(fault, victim, target);
        let after = self.testbed.await_settled();
        self.workload.await_writes(3);
        *self.counts.fired.entry(fault).or_default() += u32::from(fired);
        let hit_an_agent = matches!(fault, Fault::AgentKill | Fault::AgentPartition | Fault::ClonedAgent);
        // A restored group counts its terms from the beginning.
        let ended_the_term = after.term > before.term || fault == Fault::Restore;
        if target == Target::Leader && !hit_an_agent && ended_the_term {
            self.counts.leader_faults += 1;
        }
    }

    pub fn finish(mut self) -> Counts {
        let report = self.workload.finish(&self.testbed);
        self.counts.add_report(&report);
        println!("{}Checked in all: {:?}\nSince the last restore:\n{report}", self.counts, self.counts.checked);
        self.counts
    }

    /// Returns true if the fault was seen to take effect.
    fn inject_and_heal(&mut self, fault: Fault, victim: usize, target: Target) -> bool {
        let agent = self.rng.usize(..self.testbed.cluster.agents.len());
        match fault {
            Fault::Kill => {
                self.testbed.controller(victim).kill();
                self.await_progress_without(victim, target);
                self.testbed.controller(victim).start();
            }
            Fault::Freeze => {
                self.testbed.controller(victim).signal(Signal::SIGSTOP);
                self.await_progress_without(victim, target);
                self.testbed.controller(victim).signal(Signal::SIGCONT);
            }
            Fault::TwoWayPartition | Fault::CannotSend | Fault::CannotHear => {
                let mut others = self.ip_addresses(&self.testbed.others(victim));
                // Half of the time the agents can still reach a leader that has been deposed.
                if self.rng.bool() {
                    others.extend((0..self.testbed.cluster.agents.len()).map(|agent| self.testbed.agent_host(agent)));
                }
                self.partition(fault, *self.testbed.address(victim).ip(), &others);
                self.await_progress_without(victim, target);
                self.testbed.network.heal();
            }
            Fault::SlowDisk => self.slow_disk(victim),
            Fault::FullDisk => self.full_disk(victim, target),
            Fault::SnapshotTransfer => return self.testbed.force_snapshot_transfer(victim, || ()),
            Fault::MembershipChange => return self.change_member(victim),
            Fault::AgentKill => {
                let daemon = &mut self.testbed.cluster.agents[agent];
                daemon.kill();
                let logged = daemon.log().len();
                self.workload.await_writes(self.rng.u64(1..20));
                daemon.start();
                eventually("the agent is back", || daemon.log()[logged..].contains("following the controller"));
            }
            Fault::AgentPartition => {
                let follows = |testbed: &Testbed| {
                    let log = testbed.cluster.agents[agent].log();
                    log.rfind("following the controller") > log.rfind("left the controller")
                };
                eventually("the agent has a leader", || follows(&self.testbed));
                self.partition(
                    Fault::TwoWayPartition,
                    self.testbed.agent_host(agent),
                    &self.ip_addresses(&self.testbed.group),
                );
                eventually("the agent has no leader", || !follows(&self.testbed));
                self.testbed.network.heal();
            }
            Fault::SlowElection => self.slow_election(victim, target),
            Fault::Moved => self.move_member(victim),
            Fault::RolledBack => self.roll_back(victim),
            Fault::ClonedAgent => self.clone_agent(agent),
            Fault::WrongClocksAtBoot => self.boot_with_wrong_clocks(),
            Fault::Restore => self.restore(),
            Fault::KillAll => {
                self.testbed.kill_all();
                self.testbed.start_all();
            }
            Fault::PowerLoss(tail) => {
                eventually("a power cut has dropped unsynced bytes", || {
                    self.workload.await_writes(1);
                    self.testbed.cut_power(tail) > 0
                });
            }
        }
        true
    }

    fn ip_addresses(&self, controllers: &[usize]) -> Vec<Ipv4Addr> {
        controllers.iter().map(|&controller| *self.testbed.address(controller).ip()).collect()
    }

    fn partition(&mut self, kind: Fault, host: Ipv4Addr, others: &[Ipv4Addr]) {
        let outward = others.iter().map(|&other| (host, other)).filter(|_| kind != Fault::CannotHear);
        let inward = others.iter().map(|&other| (other, host)).filter(|_| kind != Fault::CannotSend);
        self.testbed.network.cut(&Vec::from_iter(outward.chain(inward)));
    }

    /// Waits until the others have lost the victim and have a quorum of their own, and then a little longer.
    fn await_progress_without(&mut self, victim: usize, target: Target) {
        let other = self.testbed.others(victim)[0];
        if target == Target::Follower {
            eventually("the victim is out of reach", || {
                self.testbed.member(victim, other).is_some_and(|it| !it.reachable)
            });
        }
        eventually("the others have a quorum", || self.testbed.has_quorum(other));
        self.workload.await_writes(1);
        std::thread::sleep(Duration::from_millis(self.rng.u64(..100)));
    }

    /// The delay ranges from longer than a heartbeat to longer than an election.
    fn slow_disk(&mut self, victim: usize) {
        let host = &self.testbed.hosts[victim];
        let before = host.delayed_syncs();
        host.delay_syncs(self.rng.i64(80..700));
        eventually("syncs have been delayed", || host.delayed_syncs() >= before + 3);
        self.workload.await_writes(1);
        host.delay_syncs(0);
    }

    fn slow_election(&mut self, victim: usize, target: Target) {
        self.testbed.hosts.iter().for_each(|host| host.delay_syncs(self.rng.i64(100..700)));
        self.testbed.controller(victim).kill();
        self.await_progress_without(victim, target);
        self.testbed.hosts.iter().for_each(|host| host.delay_syncs(0));
        self.testbed.controller(victim).start();
    }

    /// The victim must exit and then refuse to start, each time naming the cause, and must recover once there is room.
    fn full_disk(&mut self, victim: usize, target: Target) {
        self.testbed.hosts[victim].fill_disk(true);
        let daemon = self.testbed.controller(victim);
        for starting in [false, true] {
            let logged = if starting { daemon.log().len() } else { 0 };
            if starting {
                daemon.start();
            }
            let (status, log) = (daemon.await_exit(), daemon.log());
            let last_line = log[logged..].lines().last().unwrap_or_default();
            let names_the_cause = last_line.contains("No space left on device") && !last_line.contains("damaged");
            assert!(status.code() == Some(1) && names_the_cause, "{status}: {last_line}");
        }
        self.await_progress_without(victim, target);
        self.testbed.hosts[victim].fill_disk(false);
        self.testbed.controller(victim).start();
    }

    /// The victim comes back empty, under a new id: by `remove` and `add`, or by `replace` after losing its disk.
    fn change_member(&mut self, victim: usize) -> bool {
        let id = |testbed: &Testbed| wait_for("the member answers", || testbed.member(victim, victim)).id;
        let (old, planned) = (id(&self.testbed), self.rng.bool());
        let (member, address) = (&old.to_string(), &self.testbed.cluster.address(victim));
        if planned {
            let request = &v1::RemoveMemberRequest { member: member.clone() };
            eventually("the member is removed", || {
                let remove =
                    async |mut stub: v1::cluster_client::ClusterClient<_>| stub.remove_member(request.clone()).await;
                self.testbed.call_once(self.testbed.others(victim)[0], remove).is_some()
            });
            self.testbed.cluster.reissue("controller", &self.testbed.cluster.controllers[victim].name);
        }
        let daemon = self.testbed.controller(victim);
        daemon.kill();
        std::fs::remove_dir_all(&daemon.data).unwrap();
        daemon.start();
        if planned {
            self.testbed.call_leader(|mut stub| async move {
                stub.add_member(v1::AddMemberRequest { address: address.clone() }).await
            });
        } else {
            let request = &v1::ReplaceMemberRequest { member: member.clone(), address: address.clone() };
            self.testbed.call_leader(|mut stub| async move { stub.replace_member(request.clone()).await });
        }
        self.testbed.await_settled();
        id(&self.testbed) != old
    }
}
