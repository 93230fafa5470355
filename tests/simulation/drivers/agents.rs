//! Runs the product's reconciler and its end of the session, as an agent does.

use std::time::Duration;

use berth_agent::reconciler::{NodeStatus, OrdersVersion, Reconciler};
use berth_agent::session::{Action, KnownCluster, NodeSnapshot, Session};
use berth_proto::v1;

use super::network::{MAX_SILENCE, To};
use crate::checks::Violation;
use crate::faults::{Fault, Repair};
use crate::node::{Agent, GpuTrouble, NodeEvent};
use crate::stats::Seen;
use crate::time::Millis;
use crate::world::{Event, World, trace};

/// The reconciler asks to poll more often than this. Waking it late is fair, and saves steps.
const MIN_SLEEP: Millis = 250;
const DIAL_INTERVAL: Millis = 1000;

impl World {
    pub fn start_agent(&mut self, number: usize) {
        let node = &mut self.nodes[number];
        if node.agent.is_some() {
            return;
        }
        node.incarnation += 1;
        node.host.run_until(self.now);
        let (version, records) = node.host.stored();
        node.agent = Some(Agent {
            reconciler: Reconciler::restore(version, records, node.host.since_boot(self.now), &mut node.host),
            status: NodeStatus::default(),
            cluster: KnownCluster::new(version.epoch, Vec::new()),
            session: None,
            next_dial: self.now,
            next_controller: None,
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
        if let Some((session, _)) = agent.session.take() {
            agent.next_dial = self.now + self.rng.u64(20..200);
            self.close_at_agent(session);
        }
    }

    pub fn reply_arrives(&mut self, session_number: usize, reply: v1::Reply) {
        let number = self.sessions[session_number].node;
        let node = &mut self.nodes[number];
        if self.sessions[session_number].broken || node.session() != Some(session_number) {
            return;
        }
        let Some(Agent { session: Some((_, session)), cluster, .. }) = &mut node.agent else { return };
        let has_orders = reply.orders.is_some();
        let actions =
            session.on_reply(node.host.since_boot(self.now), cluster, reply).expect("the controller answers in turn");
        for action in actions {
            match action {
                Action::RecordClock(count) => self.nodes[number].boot_record.tell(Some(count), self.now),
                Action::ApplyOrders { orders, asked } => {
                    if (OrdersVersion { epoch: orders.epoch, index: orders.index }) < self.nodes[number].newest_orders {
                        self.checker.violation(Violation::StaleOrders, format!("n{number}, at index {}", orders.index));
                    }
                    self.apply_orders(number, orders, asked);
                }
                // The rest concern what is not simulated: output, the members' addresses, the log and GPU health
                // checks.
                _ => {}
            }
        }
        // The worst moment to dial again is between new orders and a deposed leader's older ones.
        let has_rival = self.group.live_leaders().len() > 1 && !self.is_with_deposed_leader(session_number);
        if has_orders && has_rival && self.is_enabled(Fault::LeaderDeposedUnawares) {
            self.fired(Fault::SessionBroken);
            self.break_session(number);
            self.leave_session(number);
            self.wake(number);
        }
    }

    /// `asked` is when the heartbeat that they answer was sent, by the node's boot clock.
    pub fn apply_orders(&mut self, number: usize, orders: v1::Orders, asked: Duration) {
        let node = &mut self.nodes[number];
        let agent = node.agent.as_mut().expect("it has a session");
        trace!(self, "n{number} is ordered: {}", crate::describe::orders(&orders));
        let version = OrdersVersion { epoch: orders.epoch, index: orders.index };
        if version >= node.newest_orders {
            self.checker.check_ends_are_kept(&orders, &agent.status.report);
            node.newest_orders = version;
        }
        agent.reconciler.apply_orders(orders, asked, &mut node.host);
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
            agent
                .reconciler
                .end_on_lost_gpus(|gpu| lost.filter(|(uuid, _)| uuid == gpu).map(|_| "it is off the bus".into()));
            let sleep = agent.reconciler.reconcile(now, &mut node.host).saturating_sub(now);
            next_wake = self.now + (sleep.as_millis() as Millis).max(MIN_SLEEP);
        }
        let has_launched = node.host.events.iter().any(|event| matches!(event, NodeEvent::Launched { .. }));
        for node_event in std::mem::take(&mut node.host.events) {
            trace!(self, "n{number}: {}", crate::describe::node_event(&node_event));
            match node_event {
                NodeEvent::Hazard(fault) => self.fired(fault),
                node_event => self.checker.on_node_event(number, node_event),
            }
        }
        let died = self.nodes[number].host.agent_died;
        if died {
            self.fired(Fault::AgentKilledMidWrite);
        }
        // A restart just after a launch is the hardest test of what was stored.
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

    /// Dials, and sends a heartbeat when one is due or there is news. Returns when it next has to run.
    fn keep_in_touch(&mut self, number: usize) -> Millis {
        let node = &mut self.nodes[number];
        let now = node.host.since_boot(self.now);
        let Some(agent) = &mut node.agent else { return Millis::MAX };
        let status = agent.reconciler.status();
        self.stats.see_if(status.quarantined.len() > agent.status.quarantined.len(), Seen::GpusQuarantined);
        let has_news = status != agent.status;
        agent.status = status;

        match agent.session.as_mut().map(|(session_number, session)| (*session_number, session.poll(now))) {
            Some((session, Ok(is_due))) => {
                if self.is_with_deposed_leader(session) && self.one_in(3) {
                    self.leave_session(number);
                } else if is_due || has_news {
                    self.send_heartbeat(number);
                }
            }
            Some((_, Err(_))) => self.leave_session(number),
            None if agent.next_dial <= self.now => self.try_to_dial(number),
            None => {}
        }
        let agent = self.nodes[number].agent.as_ref().expect("it is alive");
        match &agent.session {
            Some((_, session)) => self.now + session.next_wakeup().saturating_sub(now).as_millis() as Millis,
            None => agent.next_dial,
        }
    }

    fn try_to_dial(&mut self, number: usize) {
        let first = self.nodes[number].agent.as_mut().and_then(|agent| agent.next_controller.take());
        let opened = if self.nodes[number].partitioned_until <= self.now { self.dial(number, first) } else { None };
        let node = &mut self.nodes[number];
        let agent = node.agent.as_mut().expect("it is alive");
        agent.next_dial = self.now + DIAL_INTERVAL;
        agent.session = opened.map(|session| (session, Session::new(node.host.since_boot(self.now))));
        self.send_heartbeat(number);
    }

    fn send_heartbeat(&mut self, number: usize) {
        let node = &mut self.nodes[number];
        let inventory = node.inventory();
        let Some(Agent { session: Some((session_number, session)), cluster, status, .. }) = &mut node.agent else {
            return;
        };
        let clock_count = node.boot_record.count(self.now);
        let snapshot = NodeSnapshot { inventory, status: status.clone(), clock_count, ..Default::default() };
        let heartbeat = session.heartbeat(node.host.since_boot(self.now), cluster, snapshot);
        let (was_answered, session) = (session.was_answered(), *session_number);
        if !was_answered && self.is_with_troubled_follower(session) {
            self.checker.cut_off(number, self.now + MAX_SILENCE);
        }
        if self.is_with_deposed_leader(session) {
            self.checker.cut_off(number, self.now);
        }
        if let Some(report) = &heartbeat.report {
            trace!(self, "n{number} reports in session {session}: {}", crate::describe::report(report));
        }
        self.carry(session, To::Controller, Event::HeartbeatArrives(session, Box::new(heartbeat)));
    }
}
