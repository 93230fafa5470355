//! One run: a queue of events in simulated time, and the seeded generator that decides all that is not the product's
//! choice.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::panic::{AssertUnwindSafe, catch_unwind};

use berth_controller::state::MemoryTables;
use berth_proto::v1;
use fastrand::Rng;

use crate::call::Call;
use crate::checks::{AtBackup, Checker, Violation};
use crate::faults::{Fault, Repair};
use crate::group::Group;
use crate::node::Node;
use crate::session::Session;
use crate::stats::Stats;
use crate::time::Millis;

pub const MIN_STEPS: u64 = 1000;
/// A run this long is going round in circles.
const MAX_STEPS: u64 = 300_000;

/// Adds a line to the trace, at no cost when there is none.
macro_rules! trace {
    ($world:expr, $($text:tt)*) => {
        if let Some(lines) = &mut $world.trace {
            lines.push(format!("{:>9.3} {}", $world.now as f64 / 1000.0, format_args!($($text)*)));
        }
    };
}
pub(crate) use trace;

#[derive(Clone, Copy, Default)]
pub struct Setup {
    #[cfg(feature = "planted-faults")]
    pub planted: &'static [berth_ledger::planted::Fault],
    /// Nodes get orders from the leader's view, before they are committed.
    pub start_before_commit: bool,
    /// Nodes lose the results that they have kept.
    pub results_lost_at_restore: bool,
    /// The leader is given no bound on its turns.
    pub budget_ignored: bool,
    pub traced: bool,
}

pub struct Run {
    /// The first of each kind, in the order found.
    pub violations: Vec<(Violation, String)>,
    pub steps: u64,
    pub stats: Stats,
    pub trace: Vec<String>,
}

impl Run {
    pub fn has(&self, kind: Violation) -> bool {
        self.violations.iter().any(|(found, _)| *found == kind)
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Stage {
    /// A test makes every call and fault.
    Scripted,
    Faulting {
        until: Millis,
    },
    Draining {
        since: Millis,
    },
    /// The calls from `first_call` on ask for every GPU.
    Proving {
        since: Millis,
        first_call: usize,
    },
    Over,
}

pub struct Backup {
    pub tables: MemoryTables,
    pub checker: AtBackup,
}

pub enum Event {
    NewCall,
    SendCall(usize),
    CallArrives {
        call: usize,
        leader: usize,
    },
    Elect,
    Turn(usize),
    Commit(usize),
    Retire(usize),
    Follow(usize),
    Wake(usize),
    HeartbeatArrives(usize, Box<v1::Heartbeat>),
    ReplyArrives(usize, Box<v1::Reply>),
    /// A session that waited for its frozen controller goes on.
    ReadSession(usize),
    ControllerSeesClose(usize),
    AgentSeesClose(usize),
    /// These four name a controller.
    Tick(usize),
    Relink(usize),
    KeepUp(usize),
    ServeRelay(usize),
    /// These two name a link.
    BatchArrives(usize),
    LinkReplyArrives(usize),
    InjectFault,
    Repair(Repair),
    CheckProgress,
}

pub struct World {
    pub setup: Setup,
    pub rng: Rng,
    pub now: Millis,
    pub steps: u64,
    pub stage: Stage,
    /// Each run has its own few kinds, since some bugs show only when other faults stay away.
    pub enabled: Vec<Fault>,
    /// In half of the runs it is so small that all work which can resume has to.
    pub turn_budget: u64,
    pub group: Group,
    pub nodes: Vec<Node>,
    pub sessions: Vec<Session>,
    pub calls: Vec<Call>,
    /// A backup that has been taken and not yet restored.
    pub backup: Option<Backup>,
    pub checker: Checker,
    pub stats: Stats,
    pub trace: Option<Vec<String>>,
    events: BTreeMap<(Millis, u64), Event>,
    scheduled: u64,
}

pub fn run(seed: u64, setup: Setup) -> Run {
    #[cfg(feature = "planted-faults")]
    berth_ledger::planted::plant(setup.planted);
    let mut world = World::new(seed, setup);
    if let Err(panic) = catch_unwind(AssertUnwindSafe(|| world.play())) {
        let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        world.checker.violation(Violation::Panic, text.unwrap_or_default().to_owned());
    }
    #[cfg(feature = "planted-faults")]
    berth_ledger::planted::plant(&[]);
    world.stats.add(&world.checker.stats);
    Run {
        violations: world.checker.violations,
        steps: world.steps,
        stats: world.stats,
        trace: world.trace.unwrap_or_default(),
    }
}

impl World {
    pub fn new(seed: u64, setup: Setup) -> Self {
        let mut rng = Rng::with_seed(seed);
        let nodes: Vec<_> = (0..rng.usize(2..=4)).map(|number| Node::new(number, &mut rng)).collect();
        let share = [0, 25, 25, 40, 50, 50, 75, 100][rng.usize(..8)];
        let group = Group::new(&mut rng);
        let checker = Checker::new(nodes.iter().map(|node| node.spec.clone()).collect(), group.timeouts);
        Self {
            setup,
            now: 0,
            steps: 0,
            stage: Stage::Faulting { until: if rng.u8(..128) == 0 { 750_000 } else { rng.u64(30_000..75_000) } },
            enabled: match rng.u8(..20) {
                // These two show little unless all else is calm, and with no other fault the checker excuses nothing.
                0 => vec![Fault::NodeLostUnderWork],
                1 => vec![Fault::Restored],
                _ => Fault::ALL.iter().copied().filter(|_| rng.u8(..100) < share).collect(),
            },
            turn_budget: if seed.is_multiple_of(2) { berth_planner::TURN_BUDGET } else { 500 },
            group,
            checker,
            nodes,
            sessions: Vec::new(),
            calls: Vec::new(),
            backup: None,
            stats: Stats::default(),
            trace: setup.traced.then(Vec::new),
            events: BTreeMap::new(),
            scheduled: 0,
            rng,
        }
    }

    fn play(&mut self) {
        self.begin();
        self.play_to_end();
    }

    pub fn begin(&mut self) {
        self.at(0, Event::Elect);
        (0..self.nodes.len()).for_each(|node| self.start_agent(node));
        (0..self.group.replicas.len()).for_each(|replica| self.at(0, Event::Follow(replica)));
        (0..self.group.replicas.len()).for_each(|replica| self.at(0, Event::Tick(replica)));
        self.at(1500, Event::NewCall);
        self.at(4000, Event::InjectFault);
        self.at(0, Event::CheckProgress);
    }

    pub fn play_to_end(&mut self) {
        while self.stage != Stage::Over && !self.checker.cannot_go_on() {
            self.next_event();
        }
    }

    pub fn next_event(&mut self) {
        let ((time, _), event) = self.events.pop_first().expect("tending never stops");
        (self.now, self.checker.now) = (time, time);
        self.steps += 1;
        let known = self.checker.violations.len();
        self.step(event);
        if self.steps == MAX_STEPS {
            self.give_up();
        }
        for at in known..self.checker.violations.len() {
            trace!(self, "BREACH {:?}", self.checker.violations[at]);
        }
    }

    /// The checker is shown each change as it is made, so its checks run in every step that could alter their verdict.
    fn step(&mut self, event: Event) {
        match event {
            Event::NewCall => self.new_call(),
            Event::SendCall(call) => self.send_call(call),
            Event::CallArrives { call, leader } => self.call_arrives(call, leader),
            Event::Elect => self.elect(),
            Event::Turn(leader) => self.turn_if_due(leader),
            Event::Commit(leader) => self.commit(leader),
            Event::Retire(leader) => self.retire(leader),
            Event::Follow(replica) => self.follow(replica),
            Event::Wake(node) => self.wake_if_due(node),
            Event::HeartbeatArrives(session, heartbeat) => self.heartbeat_arrives(session, *heartbeat),
            Event::ReplyArrives(session, reply) => self.reply_arrives(session, *reply),
            Event::ReadSession(session) => self.read_session(session),
            Event::ControllerSeesClose(session) => self.controller_sees_close(session),
            Event::AgentSeesClose(session) => self.agent_sees_close(session),
            Event::Tick(replica) => self.tick(replica),
            Event::Relink(replica) => self.relink(replica),
            Event::KeepUp(replica) => self.keep_up(replica),
            Event::ServeRelay(replica) => self.serve_relay(replica),
            Event::BatchArrives(link) => self.batch_arrives(link),
            Event::LinkReplyArrives(link) => self.link_reply_arrives(link),
            Event::InjectFault => self.inject_random_fault(),
            Event::Repair(repair) => self.repair(repair),
            Event::CheckProgress => self.check_progress(),
        }
    }

    /// Events of one instant happen in the order in which they were scheduled.
    pub fn at(&mut self, time: Millis, event: Event) {
        self.scheduled += 1;
        self.events.insert((time.max(self.now), self.scheduled), event);
    }

    pub fn after(&mut self, delay: RangeInclusive<Millis>, event: Event) {
        let time = self.now + self.rng.u64(delay);
        self.at(time, event);
    }

    pub fn one_in(&mut self, count: u32) -> bool {
        self.rng.u32(..count) == 0
    }
}
