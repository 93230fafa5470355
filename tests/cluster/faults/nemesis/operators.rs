//! The faults that operators bring about: machines that are moved, rolled back, cloned or restored.

use std::process::Command;

use berth_proto::v1;

use super::Nemesis;
use crate::faults::clocks::{HostHistory, correct_clocks, restart_with_clocks_off_by};
use crate::faults::workload::Workload;
use crate::harness::{Daemon, eventually, wait_for};
use crate::support::files::copy_folder;

impl Nemesis {
    /// Moves a member to another port, and back.
    pub(super) fn move_member(&mut self, victim: usize) {
        let (home, away) = (self.testbed.address(victim).to_string(), self.testbed.other_address(victim).to_string());
        for (from, to) in [(&home, &away), (&away, &home)] {
            self.testbed.controller(victim).kill();
            self.testbed.cluster.edit(&format!("ctl{}.toml", victim + 1), from, to);
            self.testbed.controller(victim).start();
            self.workload.await_writes(3);
            let request = &v1::MoveMemberRequest { member: from.clone(), address: to.clone() };
            self.testbed.call_leader(|mut stub| async move { stub.move_member(request.clone()).await });
            self.workload.await_writes(3);
        }
    }

    pub(super) fn roll_back(&mut self, victim: usize) {
        let id = wait_for("the member answers", || self.testbed.member(victim, victim)).id;
        let daemon = self.testbed.controller(victim);
        let (data, copy) = (daemon.data.clone(), daemon.data.with_extension("copy"));
        daemon.kill();
        copy_folder(&data, &copy);
        daemon.start();
        let needs_operator = std::fs::read_to_string(copy.join("identity")).unwrap().contains("automatic");
        self.testbed.await_settled();
        self.workload.await_writes(3);
        // Each of the others now learns that the victim has synced more than the copy holds.
        self.testbed.await_settled();
        self.testbed.others(victim).into_iter().for_each(|other| {
            eventually("a peer hears it", || self.testbed.member(victim, other).is_some_and(|it| it.reachable));
        });

        self.testbed.controller(victim).kill();
        copy_folder(&copy, &data);
        self.testbed.controller(victim).start();
        if needs_operator {
            let is_named = |it: v1::Member| it.trouble() == v1::member::Trouble::RolledBack;
            eventually("it is named", || self.testbed.member(victim, victim).is_some_and(is_named));
            let request =
                &v1::ReplaceMemberRequest { member: id.to_string(), address: self.testbed.cluster.address(victim) };
            self.testbed.call_leader(|mut stub| async move { stub.replace_member(request.clone()).await });
        }
        eventually("it has another id", || self.testbed.member(victim, victim).is_some_and(|it| it.id != id));
    }

    /// Starts a second agent from a copy of a running agent's folder. Like the clients, it is never partitioned.
    pub(super) fn clone_agent(&mut self, agent: usize) {
        let (cluster, copy) = (&self.testbed.cluster, self.testbed.cluster.path("clone"));
        // The status of `cp` is ignored, because the running agent makes and deletes files during the copy.
        Command::new("cp").arg("-a").args([&cluster.agents[agent].data, &copy]).output().unwrap();
        let line = format!("agent --config {}.toml --data clone", cluster.agents[agent].name);
        let mut clone = Daemon::new("clone", copy.clone(), cluster.cli.command(&line));
        clone.start();
        assert_eq!(clone.await_exit().code(), Some(1));
        assert!(clone.log().lines().last().unwrap().contains("with clones of one data folder"));
        std::fs::remove_dir_all(copy).unwrap();
    }

    pub(super) fn boot_with_wrong_clocks(&mut self) {
        let seconds = self.rng.choice([8 * 3600, 30 * 3600, -120]).unwrap();
        let hosts = self.rng.choice([HostHistory::StayedUp, HostHistory::Rebooted]).unwrap();
        restart_with_clocks_off_by(&mut self.testbed, seconds, hosts);
        self.workload.await_writes(10);
        correct_clocks(&self.testbed);
    }

    /// Checks the history so far, and then restores the cluster from a backup that lacks the latest work.
    pub(super) fn restore(&mut self) {
        let cli = self.testbed.cluster.cli.clone();
        cli.ok("cluster backup ledger.berth --timeout 60");
        self.workload.await_writes(self.rng.u64(1..30));
        self.workload.stop_clients();
        let report =
            std::mem::replace(&mut self.workload, Workload::watchers_only(&self.testbed)).report(&self.testbed);
        report.assert_no_violations();
        self.counts.add_report(&report);

        self.testbed.kill_all();
        self.testbed.cluster.controllers.iter().for_each(|daemon| std::fs::remove_dir_all(&daemon.data).unwrap());
        self.testbed.start_all();
        cli.ok("cluster restore ledger.berth --timeout 60");
        std::fs::remove_file(self.testbed.cluster.path("ledger.berth")).unwrap();
        self.testbed.await_recovery();

        self.workload = Workload::watchers_only(&self.testbed);
        self.workload.cancel_all_but_long_jobs();
        self.workload.start_clients(self.rng.u64(..));
        let launches = self.testbed.jobs.launches().len();
        eventually("more jobs have run", || self.testbed.jobs.launches().len() >= launches + 5);
    }
}
