//! A compute node: the product's keeper on simulated metal, and the agent's loop around it.

mod host;
mod supervisor;

use std::sync::Arc;

use berth_agent::reconciler::{GpuFaults, OrdersVersion, Reconciler};
use berth_ledger::{Gpu, NodeSpec, Topology};
use berth_proto::v1;
use fastrand::Rng;
pub use host::GpuTrouble;
use host::SimulatedHost;
pub use supervisor::{NodeEvent, Program};

use crate::faults::{Fault, Repair};
use crate::stats::Seen;
use crate::world::{Event, Millis, World, trace};

const HEARTBEAT_INTERVAL: Millis = 1000;
pub const MAX_SILENCE: Millis = 3000;
/// The keeper asks to poll more often than this. Waking it late is fair, and saves steps.
const MIN_SLEEP: Millis = 250;

pub struct Node {
    pub spec: NodeSpec,
    pub host: SimulatedHost,
    pub agent: Option<Agent>,
    pub partitioned_until: Millis,
    pub boot_record: crate::clocks::BootRecord,
    incarnation: u64,
    /// The newest orders that any of its agents has seen.
    newest: OrdersVersion,
    next_wake: Millis,
}

pub struct Agent {
    keeper: Reconciler,
    pub report: v1::Report,
    pub inventory: v1::Inventory,
    /// What the inventory was made from.
    troubles: (Option<(String, GpuTrouble)>, GpuFaults),
    session: Option<usize>,
    heard: Millis,
    /// The next heartbeat, or without a session the next try for one.
    next_send: Millis,
}

impl Node {
    pub fn new(number: usize, dice: &mut Rng) -> Self {
        let kind = ["a100", "h100"][usize::from(dice.u8(..4) == 0)];
        let gpu = |index| Gpu {
            index,
            uuid: format!("GPU-{number}-{index}").parse().unwrap(),
            kind: kind.parse().unwrap(),
            parent: None,
            minor: None,
            memory_mib: None,
            near_cores: Default::default(),
        };
        let spec = NodeSpec {
            name: format!("n{number}").parse().unwrap(),
            topology: Arc::new(Topology::uniform(1, 2, dice.u32(2..=3), dice.u32(1..=2))),
            reserved_cores: Default::default(),
            memory_mib: 1024 * dice.u64(8..=16),
            gpus: (0..dice.u32(1..=4)).map(gpu).collect(),
            links: Default::default(),
            partitions: Default::default(),
            features: Default::default(),
            rack: None,
            simulated: true,
        };
        let (metal, newest) = (SimulatedHost::new(dice.fork()), OrdersVersion::default());
        Self {
            spec,
            host: metal,
            agent: None,
            partitioned_until: 0,
            boot_record: Default::default(),
            incarnation: 0,
            newest,
            next_wake: Millis::MAX,
        }
    }

    pub fn session(&self) -> Option<usize> {
        self.agent.as_ref()?.session
    }

    pub fn is_clear(&self) -> bool {
        self.host.is_clear() && self.agent.as_ref().is_some_and(|agent| agent.report.attempts.is_empty())
    }

    fn inventory(&self, quarantined: &GpuFaults) -> v1::Inventory {
        let mut hardware = v1::Hardware::from(&self.spec);
        let (mut gpu_faults, mut driver_fault) = (quarantined.clone(), String::new());
        match &self.host.gpu_trouble {
            Some((gpu, GpuTrouble::Failed | GpuTrouble::Lost)) => {
                drop(gpu_faults.insert(gpu.clone(), "it has failed".to_owned()))
            }
            Some((gpu, GpuTrouble::Vanished)) => hardware.gpus.retain(|listed| listed.uuid != *gpu),
            Some((_, GpuTrouble::NoDriver)) => (hardware.gpus, driver_fault) = (Vec::new(), "no driver".to_owned()),
            Some((_, GpuTrouble::Squatted)) | None => {}
        }
        gpu_faults.retain(|gpu, _| hardware.gpus.iter().any(|listed| listed.uuid == *gpu));
        v1::Inventory {
            machine: format!("machine of {}", self.spec.name),
            incarnation: self.incarnation,
            hardware: Some(hardware),
            driver_fault,
            gpu_faults: gpu_faults.into_iter().collect(),
            ..Default::default()
        }
    }
}

impl World {
    pub fn start_agent(&mut self, number: usize) {
        let node = &mut self.nodes[number];
        if node.agent.is_some() {
            return;
        }
        node.incarnation += 1;
        node.host.run_until(self.now);
        let (stamp, records) = node.host.stored();
        node.agent = Some(Agent {
            keeper: Reconciler::restore(stamp, records, node.host.since_boot(self.now), &mut node.host),
            report: v1::Report::default(),
            inventory: node.inventory(&GpuFaults::new()),
            troubles: (node.host.gpu_trouble.clone(), GpuFaults::new()),
            session: None,
            heard: self.now,
            next_send: self.now,
        });
        self.wake(number);
    }

    pub fn kill_agent(&mut self, number: usize, until: Millis) {
        self.leave_session(number);
        self.nodes[number].host.lose_agent();
        if self.nodes[number].agent.take().is_some() {
            self.checker.cut_off(number, until);
            self.at(until, Event::Repair(Repair::Agent(number)));
        }
    }

    pub fn leave_session(&mut self, number: usize) {
        let Some(agent) = &mut self.nodes[number].agent else { return };
        if let Some(session) = agent.session.take() {
            agent.next_send = self.now + self.rng.u64(20..200);
            self.close_at_agent(session);
        }
    }

    pub fn take_reply(&mut self, number: usize, orders: Option<v1::Orders>, asked: Millis) {
        let node = &mut self.nodes[number];
        let agent = node.agent.as_mut().expect("it has a session");
        agent.heard = self.now;
        let Some(orders) = orders else { return };
        trace!(self, "n{number} is ordered: {}", crate::describe::orders(&orders));
        let stamp = OrdersVersion { epoch: orders.epoch, index: orders.index };
        self.stats.see_if(stamp < node.newest, Seen::OrdersOlderThanFollowed);
        if stamp >= node.newest {
            self.checker.check_ends_are_kept(&orders, &agent.report);
        }
        node.newest = node.newest.max(stamp);
        agent.keeper.apply_orders(orders, node.host.since_boot(asked), &mut node.host);
        self.wake(number);
    }

    pub fn wake_if_due(&mut self, number: usize) {
        if self.nodes[number].next_wake == self.now {
            self.nodes[number].next_wake = Millis::MAX;
            self.wake(number);
        }
    }

    pub fn wake(&mut self, number: usize) {
        let hazards = [Fault::TaskIgnoredSigterm, Fault::TaskEndedSlowly].map(|fault| self.is_enabled(fault));
        let node = &mut self.nodes[number];
        node.host.hazards = hazards;
        node.host.run_until(self.now);
        let mut next_wake = Millis::MAX;
        if let Some(agent) = &mut node.agent {
            let now = node.host.since_boot(self.now);
            let lost = node.host.gpu_trouble.as_ref().filter(|(_, trouble)| *trouble == GpuTrouble::Lost);
            agent.keeper.end_on_lost_gpus(|gpu| lost.filter(|(it, _)| it == gpu).map(|_| "it is off the bus".into()));
            let rest = agent.keeper.reconcile(now, &mut node.host).saturating_sub(now);
            next_wake = self.now + (rest.as_millis() as Millis).max(MIN_SLEEP);
        }
        let has_launched = node.host.events.iter().any(|it| matches!(it, NodeEvent::Launched { .. }));
        for happening in std::mem::take(&mut node.host.events) {
            trace!(self, "n{number}: {}", crate::describe::happening(&happening));
            match happening {
                NodeEvent::Hazard(fault) => self.fired(fault),
                happening => self.checker.happened(number, happening),
            }
        }
        let died = self.nodes[number].host.agent_died;
        if died {
            self.fired(Fault::AgentKilledMidWrite);
        }
        // A restart just after a launch asks the most of what was stored.
        if died || has_launched && self.maybe_inject(Fault::AgentRestarted, 6) {
            let until = self.now + self.rng.u64(10..1500);
            self.kill_agent(number, until);
        }
        let next_send = self.keep_in_touch(number);
        let node = &mut self.nodes[number];
        next_wake = next_wake.min(next_send).min(node.host.due());
        if next_wake < node.next_wake {
            node.next_wake = next_wake;
            self.at(next_wake, Event::Wake(number));
        }
    }

    /// Dials and heartbeats as the agent does. Returns when it next has to.
    fn keep_in_touch(&mut self, number: usize) -> Millis {
        let Some(agent) = &self.nodes[number].agent else { return Millis::MAX };
        let is_misled = agent.session.is_some_and(|session| self.is_with_deposed_leader(session));
        if agent.heard + MAX_SILENCE <= self.now || is_misled && self.one_in(3) {
            self.leave_session(number);
        }
        let node = &mut self.nodes[number];
        let mut agent = node.agent.take().expect("it is alive");
        let (report, quarantined) = (agent.keeper.report(), agent.keeper.quarantined());
        let has_news = report != agent.report || quarantined != agent.troubles.1;
        if (&node.host.gpu_trouble, &quarantined) != (&agent.troubles.0, &agent.troubles.1) {
            self.stats.see_if(quarantined.len() > agent.troubles.1.len(), Seen::GpusQuarantined);
            agent.inventory = node.inventory(&quarantined);
            agent.troubles = (node.host.gpu_trouble.clone(), quarantined);
        }
        agent.report = report;
        let is_due = agent.next_send <= self.now;
        if is_due {
            agent.next_send = self.now + HEARTBEAT_INTERVAL;
            if agent.session.is_none() && node.partitioned_until <= self.now {
                (agent.session, agent.heard) = (self.dial(number), self.now);
            }
        }
        let (session, next_send) = (agent.session.filter(|_| is_due || has_news), agent.next_send);
        self.nodes[number].agent = Some(agent);
        session.into_iter().for_each(|session| self.send_heartbeat(session));
        next_send
    }
}
