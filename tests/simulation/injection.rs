//! Makes faults happen, and repairs them.

use berth_ledger::{AllocationId, Kind};

use crate::call::Op;
use crate::faults::{Fault, Repair};
use crate::node::GpuTrouble;
use crate::time::{BootRecord, Millis};
use crate::world::{Event, Stage, World, trace};

impl World {
    pub fn is_enabled(&self, fault: Fault) -> bool {
        matches!(self.stage, Stage::Faulting { .. }) && self.enabled.contains(&fault)
    }

    /// For faults that strike a single message or entry. Returns whether this one is struck.
    pub fn maybe_inject(&mut self, fault: Fault, one_in: u32) -> bool {
        let fires = self.one_in(one_in) && self.is_enabled(fault);
        if fires {
            self.fired(fault);
        }
        fires
    }

    pub fn fired(&mut self, fault: Fault) {
        trace!(self, "fault {fault:?}");
        self.stats.fire(fault);
        self.checker.is_undisturbed = false;
    }

    /// Most faults are brief. Some outlast the timeouts for silence and launches, and in a long run the longest grace
    /// too.
    fn random_duration(&mut self) -> Millis {
        match self.rng.u8(..10) {
            0..5 => self.rng.u64(50..3000),
            5..8 => self.rng.u64(3000..25_000),
            8 if matches!(self.stage, Stage::Faulting { until } if until > self.now + 620_000) => 620_000,
            _ => self.rng.u64(25_000..80_000),
        }
    }

    pub fn inject_random_fault(&mut self) {
        let Stage::Faulting { until } = self.stage else { return };
        self.after(0..=until / 30, Event::InjectFault);
        let Some(&fault) = self.rng.choice(&self.enabled) else { return };
        let (node, duration) = (self.rng.usize(..self.nodes.len()), self.random_duration());
        if self.inject_into_group(fault, duration) || self.inject_into_node(fault, node, duration) {
            trace!(self, "for {duration} ms, and if on a node then on n{node}:");
            self.fired(fault);
        }
    }

    /// Leaders also fall at the worst moment, which is just after a decision.
    pub fn inject_with_entries_in_flight(&mut self) {
        let faults = [Fault::LeaderChanged, Fault::LeaderDeposedUnawares, Fault::LeadershipRestarted];
        let fault = faults[self.rng.usize(..faults.len())];
        if self.maybe_inject(fault, 25) {
            let duration = self.random_duration();
            self.inject_into_group(fault, duration);
        }
    }

    fn inject_into_group(&mut self, fault: Fault, duration: Millis) -> bool {
        let (size, end) = (self.group.replicas.len(), self.now + duration);
        let replica = self.rng.usize(..size);
        match (fault, self.group.leading) {
            (Fault::LeaderChanged, Some(_)) => self.depose(0),
            (Fault::LeaderDeposedUnawares, Some(_)) if size > 1 => self.depose(duration.min(20_000)),
            (Fault::LeadershipRestarted, Some(leader)) => self.restart_leadership(leader),
            (Fault::LeaderFrozen, Some(leader)) => {
                self.freeze(leader, end);
                if size > 1 && duration > 500 {
                    self.depose(duration + 200);
                }
            }
            (Fault::Outage, _) => (0..size).for_each(|replica| self.crash_controller(replica, end)),
            (Fault::ClocksWrongAtBoot, _) => self.crash_all_hosts(end),
            (Fault::SitePowerCut, _) if self.one_in(4) => {
                self.crash_all_hosts(end);
                (0..self.nodes.len()).for_each(|node| self.reboot_node(node, end));
            }
            (Fault::ControllerRestarted, _) => self.crash_controller(replica, self.now + duration / 4),
            (Fault::FollowerPartitioned, Some(_)) => return self.cut_off_follower(replica, end),
            (Fault::FollowerLagged, _) if self.group.is_follower(replica) => {
                self.group.holders[replica].lags_until = end;
                self.delay_agents_of(replica, end);
            }
            (Fault::SnapshotInstalled, Some(leader)) => return self.install_snapshot(leader, replica),
            (Fault::Restored, Some(leader)) => return self.back_up(leader, duration),
            (Fault::ClockSkewed, _) => self.group.replicas[replica].skew = self.rng.i64(-1500..=1500),
            (Fault::MinorityClockStepped, _) if replica < size / 2 => {
                self.group.replicas[replica].step = self.clock_step() * [1, 1, 3000][self.rng.usize(..3)];
                self.at(end, Event::Repair(Repair::MinorityClock(replica)));
            }
            (Fault::AllClocksStepped, _) => {
                self.group.common_step = self.clock_step();
                self.checker.clocks_were_stepped = true;
                if self.rng.bool() {
                    self.at(end, Event::Repair(Repair::AllClocks));
                }
                if self.rng.bool() {
                    self.call(Op::AcceptTime);
                }
            }
            _ => return false,
        }
        true
    }

    /// Up to three hours, which is more than `max_outage` and less than a key's lifetime.
    fn clock_step(&mut self) -> i64 {
        let most = [20_000, 200_000, 10_800_000][self.rng.usize(..3)];
        self.rng.i64(-most..=most)
    }

    fn inject_into_node(&mut self, fault: Fault, node: usize, duration: Millis) -> bool {
        let end = self.now + duration;
        let (node, gpu) = match self.reserved_gpu() {
            Some(reserved) if fault == Fault::ReservedGpuFellOffBus => reserved,
            None if fault == Fault::ReservedGpuFellOffBus => return false,
            _ => (node, self.rng.usize(..self.nodes[node].spec.gpus.len())),
        };
        let mut trouble = |trouble| {
            self.nodes[node].host.gpu_trouble = Some((self.nodes[node].spec.gpus[gpu].uuid.to_string(), trouble));
            self.checker.damage(node, end);
            self.at(end, Event::Repair(Repair::Gpu(node)));
        };
        match fault {
            Fault::GpuFailed => trouble(GpuTrouble::Failed),
            Fault::GpuFellOffBus | Fault::ReservedGpuFellOffBus => trouble(GpuTrouble::Lost),
            Fault::GpuVanished => trouble(GpuTrouble::Vanished),
            Fault::DriverFailed => trouble(GpuTrouble::NoDriver),
            Fault::GpuUsedByStranger => trouble(GpuTrouble::UsedByStranger),
            Fault::NodePartitioned => self.partition(node, end),
            // With a second node cut off, it would be a mass silence.
            Fault::NodeLostUnderWork if self.nodes.iter().all(|node| node.partitioned_until <= self.now) => {
                let jobs = self
                    .checker
                    .ledger()
                    .allocations_from(AllocationId(0))
                    .filter(|live| live.submission.kind.is_job());
                let wide = jobs.filter_map(|job| job.run()?.placement.shares.get(1)).last();
                let Some(node) = wide.map(|share| self.checker.node_number(&share.node)) else {
                    self.ask_for_a_wide_job();
                    return false;
                };
                self.partition(node, end + 30_000);
            }
            Fault::FleetPartitioned => {
                (usize::from(self.rng.bool())..self.nodes.len()).for_each(|node| self.partition(node, end));
            }
            Fault::SessionBroken => return self.break_session(node),
            Fault::AgentRestarted => self.kill_agent(node, self.now + duration / 2),
            Fault::AgentKilledMidWrite => {
                self.nodes[node].host.effects_until_death = Some(self.rng.u32(..6));
                return false;
            }
            Fault::NodeRebooted => self.reboot_node(node, end),
            Fault::SupervisorKilled => {
                if !self.nodes[node].host.kill_a_supervisor() {
                    return false;
                }
                self.checker.damage(node, self.now);
                self.wake(node);
            }
            Fault::NodeDiskFull => {
                (self.nodes[node].host.disk_full, self.checker.disk_was_full) = (true, true);
                self.checker.damage(node, end);
                self.at(end, Event::Repair(Repair::Disk(node)));
            }
            _ => return false,
        }
        true
    }

    /// A random GPU of a running reservation, as its node and its index.
    fn reserved_gpu(&mut self) -> Option<(usize, usize)> {
        let live = self.checker.ledger().allocations_from(AllocationId(0));
        let running = live.filter(|live| live.submission.kind == Kind::Reservation && live.run().is_some());
        let shares = running.flat_map(|reservation| reservation.held_shares());
        let gpus = shares
            .flat_map(|share| share.gpus.iter().map(|gpu| (self.checker.node_number(&share.node), gpu.index as usize)));
        self.rng.choice(Vec::from_iter(gpus))
    }

    pub fn reboot_node(&mut self, node: usize, until: Millis) {
        self.kill_agent(node, until);
        self.nodes[node].host.reboot(self.now);
        self.nodes[node].boot_record = Default::default();
        self.checker.damage(node, until);
        self.wake(node);
    }

    /// All controllers are down until `end`. Some or all of their hosts reboot, and the clocks may come back wrong.
    pub fn crash_all_hosts(&mut self, end: Millis) {
        let all = self.rng.bool();
        for replica in 0..self.group.replicas.len() {
            self.crash_controller(replica, end);
            if all || self.rng.bool() {
                self.group.replicas[replica].boot_record = BootRecord::default();
                self.group.replicas[replica].has_time_service = self.rng.bool();
            }
        }
        // Quarters of an hour, as from a hardware clock in local time.
        self.group.common_step = if self.one_in(3) { 0 } else { self.rng.i64(-12..=12) * 900_000 };
        if !self.one_in(4) {
            let repaired = end + self.rng.u64(..20_000);
            self.at(repaired, Event::Repair(Repair::AllClocks));
        }
    }

    pub fn repair(&mut self, repair: Repair) {
        trace!(self, "repair {repair:?}");
        match repair {
            Repair::Controller(replica) => self.restart_controller(replica),
            Repair::Agent(node) => self.start_agent(node),
            Repair::Disk(node) => self.nodes[node].host.disk_full = false,
            Repair::Gpu(node) => self.nodes[node].host.gpu_trouble = None,
            Repair::MinorityClock(replica) => self.group.replicas[replica].step = 0,
            // Setting them back is a step too, and none may come once the faults are over.
            Repair::AllClocks if matches!(self.stage, Stage::Faulting { .. }) => self.group.common_step = 0,
            Repair::Restore if self.is_enabled(Fault::Restored) => self.restore(),
            Repair::AllClocks | Repair::Restore => {}
        }
    }
}
