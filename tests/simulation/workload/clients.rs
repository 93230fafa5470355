//! Users and operators. They ask for random things, and repeat a request under its key until it is answered.

use std::sync::Arc;

use berth_ledger::{
    Allocation, AllocationId, EndState, Gpus, Kind, LogPaths, Memory, Node, NodeName, NodeRange, Phase, RequestSpec,
    Resources, Span, Start, TimeLimit, WarningSignal,
};
use berth_planner::{NodeOperation, SchedulerError, StepGpus, StepLayout, StepNeeds, WriteContext, WriteResult};

use crate::call::{Call, Op, USERS, create};
use crate::faults::Fault;
use crate::node::Program;
use crate::world::{Event, Stage, World, trace};

impl World {
    pub fn call(&mut self, op: Op) -> usize {
        let number = self.calls.len();
        trace!(self, "call {number}: {}", crate::describe::op(&op));
        let by_anyone = matches!((&op, self.stage), (Op::Create(..), Stage::Faulting { .. }));
        let user = USERS[if by_anyone { self.rng.usize(..USERS.len()) } else { 0 }];
        let by_owner = match op {
            // Only its owner may run a command in an allocation.
            Op::Exec(id, ..) => Some(id),
            Op::Extend(id, _) | Op::NewLimit(id, _) => Some(id).filter(|_| self.rng.bool()),
            _ => None,
        };
        let target = by_owner.and_then(|id| self.checker.ledger().allocation(id));
        let user = target.map_or(user, |target| target.submission.user.as_str());
        let (is_operator, user, key) = (user == USERS[0], user.parse().unwrap(), number.to_string().parse().unwrap());
        self.calls.push(Call {
            write: WriteContext { user, is_operator, key, digest: number as u64 },
            op,
            answer: None,
        });
        self.after(0..=10, Event::SendCall(number));
        number
    }

    pub fn send_call(&mut self, call: usize) {
        if self.calls[call].answer.is_some() {
            return;
        }
        self.after(500..=3000, Event::SendCall(call));
        let Some(leader) = self.rng.choice(self.group.live_leaders()) else { return };
        if self.maybe_inject(Fault::RequestRepeated, 5) {
            self.after(0..=30_000, Event::CallArrives { call, leader });
        }
        if !self.maybe_inject(Fault::RequestLost, 8) {
            let delay = if self.maybe_inject(Fault::RequestDelayed, 6) { 100..=8000 } else { 1..=10 };
            self.after(delay, Event::CallArrives { call, leader });
        }
    }

    /// A controller that no longer leads passes it on.
    pub fn call_arrives(&mut self, call: usize, leader: usize) {
        let leader = Some(leader).filter(|&leader| self.group.leaders[leader].is_some()).or(self.group.leading);
        let is_wanted = matches!(self.stage, Stage::Faulting { .. }) || self.calls[call].answer.is_none();
        if let Some(leader) = leader.filter(|_| is_wanted) {
            self.start_call(leader, call);
        }
    }

    pub fn answer_call(&mut self, call: usize, answer: Result<WriteResult, SchedulerError>) {
        trace!(self, "call {call} is answered: {answer:?}");
        self.checker.answered(call, &self.calls[call], &answer);
        if !self.maybe_inject(Fault::ReplyLost, 5) {
            self.calls[call].answer.get_or_insert(answer);
        }
    }

    pub fn new_call(&mut self) {
        let Stage::Faulting { until } = self.stage else { return };
        // A long run has most of its work at the start, so that long faults can strand it.
        self.after(0..=if self.now < 75_000 { 4000 } else { until / 10 }, Event::NewCall);
        let op = match self.rng.u8(..140) {
            _ if self.calls.is_empty() => Some(Op::SetPolicy(self.random_policy())),
            _ if self.calls.len() == 1 => Some(Op::AddPools),
            0..50 => Some(self.random_creation()),
            50..64 => self.random_exec(),
            64..74 => self.some_live(|_| true).map(|id| Op::Cancel(id, 0)),
            74..77 => self.some_live(|phase| matches!(phase, Phase::Running(_))).map(|id| Op::Cancel(id, 1)),
            77..81 => self.some_live(|_| true).map(Op::Release),
            81..85 => self.some_live(|phase| !matches!(phase, Phase::Queued | Phase::Booked(_))).map(Op::Requeue),
            85..88 => Some(Op::Requeue(AllocationId(self.rng.u64(1..=self.checker.ledger().header().next_id.0)))),
            88..98 => self.random_amendment(),
            98..110 => self.random_preemption_op(),
            110..120 => Some(self.random_array_op()),
            120..124 => self.tighter_policy().map(Op::SetPolicy),
            _ if self.enabled.is_empty() => None,
            _ => Some(self.random_maintenance()),
        };
        op.into_iter().for_each(|op| _ = self.call(op));
    }

    /// A user who sees a node fail a job may cancel it, racing the scheduler's second try.
    pub fn watch_for_failures(&mut self) {
        let is_failing =
            |phase: &Phase| matches!(phase, Phase::Releasing(_, end) if end.end_state == EndState::NodeFail);
        if let Some(id) =
            self.some_live(is_failing).filter(|_| matches!(self.stage, Stage::Faulting { .. }) && self.one_in(4))
        {
            self.call(Op::Cancel(id, 0));
        }
    }

    /// Picks a live allocation. One that is ending is the likeliest to meet a race, so it is preferred.
    pub fn some_live(&mut self, wanted: impl Fn(&Phase) -> bool) -> Option<AllocationId> {
        let live = self.checker.ledger().allocations_from(AllocationId(0)).filter(|live| wanted(&live.phase));
        let weight = |phase: &Phase| if matches!(phase, Phase::Releasing(..)) { 4 } else { 1 };
        self.rng.choice(Vec::from_iter(live.flat_map(|live| std::iter::repeat_n(live.id, weight(&live.phase)))))
    }

    fn random_program(&mut self, limit: u64) -> Program {
        let code = [0, 0, 1, 3][self.rng.usize(..4)];
        match self.rng.u8(..20) {
            0 => Program::Missing,
            1..4 => Program::Exits { after: limit * 10, code },
            _ => Program::Exits { after: self.rng.u64(..limit.min(20_000)), code },
        }
    }

    fn random_creation(&mut self) -> Op {
        let count = if self.one_in(4) { self.rng.u32(2..=self.nodes.len() as u32) } else { 1 };
        let mut resources = Resources { nodes: Some(NodeRange { min: count, max: count }), ..Resources::default() };
        resources.gpus = match self.rng.u8(..8) {
            0 => None,
            1 | 2 => Some(Gpus { total: Some(count + self.rng.u32(0..=2)), ..Gpus::default() }),
            3 => Some(Gpus { per_node: Some(1), kind: "a100".parse().ok(), ..Gpus::default() }),
            _ => Some(Gpus { per_node: Some(1), ..Gpus::default() }),
        };
        match self.rng.u8(..12) {
            0 => resources.exclusive = true,
            1 | 2 => resources.memory = Some(Memory::PerNode(self.rng.u64(1000..8000))),
            3 => resources.cpus_per_task = Some(2),
            4 => resources.named_nodes.extend([self.random_node()]),
            5 if resources.gpus.as_ref().is_some_and(|gpus| gpus.total.is_some()) => resources.nodes = None,
            6 | 7 => resources = super::pools::request(&mut self.rng, count),
            _ => {}
        }
        let logs = || LogPaths { directory: "/".into(), stdout: "out".into(), stderr: None, append: false };
        let kind = match self.rng.u8(..5) {
            0 => Kind::Reservation,
            1 => Kind::BatchJob(logs().into()),
            _ => Kind::StreamedJob,
        };
        let limit = if self.one_in(8) { self.rng.u64(30_000..90_000) } else { self.rng.u64(2000..30_000) };
        let later = self.checker.ledger_time() + Span::from_millis(self.rng.u64(..45_000));
        let start = match self.rng.u8(..6) {
            0 => Start::At(later),
            1 => Start::NotBefore(later),
            _ => Start::Earliest,
        };
        let (program, limit) = (self.random_program(limit), Span::from_millis(limit));
        let options = self.random_terms(&kind, limit);
        if options.within.is_some() && !self.one_in(4) {
            resources = Resources { gpus: Some(Gpus { total: Some(1), ..Gpus::default() }), ..Resources::default() };
        }
        let limit =
            if options.within.is_some() && self.one_in(4) { TimeLimit::Default } else { TimeLimit::Exactly(limit) };
        create(kind, RequestSpec { resources, limit, start, options }, program)
    }

    /// It lasts long enough for one of its nodes to be lost.
    pub fn ask_for_a_wide_job(&mut self) {
        let resources = Resources { nodes: Some(NodeRange { min: 2, max: 2 }), ..Resources::default() };
        let mut spec =
            RequestSpec { resources, limit: TimeLimit::Exactly(Span::from_secs(60)), ..RequestSpec::default() };
        spec.options.requeue = self.rng.bool();
        self.call(create(Kind::StreamedJob, spec, Program::Exits { after: 40_000, code: 0 }));
    }

    /// Starts a long preemptible job, books its node over it, or cancels the booking that it is to give way to.
    fn random_preemption_op(&mut self) -> Option<Op> {
        let live = || self.checker.ledger().allocations_from(AllocationId(0));
        let fillers =
            live().filter(|live| live.request().options.preemptible && matches!(live.phase, Phase::Running(_)));
        let mut spec = RequestSpec { limit: TimeLimit::Exactly(Span::from_secs(90)), ..RequestSpec::default() };
        spec.resources.gpus = Some(Gpus { total: Some(1), ..Gpus::default() });
        let Some(filler) = self.rng.choice(Vec::from_iter(fillers)) else {
            let warning = WarningSignal { signal: 10, lead: Span::from_secs(self.rng.u64(..4)), script_only: false };
            (spec.options.preemptible, spec.options.warning) = (true, Some(warning));
            return Some(create(Kind::StreamedJob, spec, Program::Exits { after: self.rng.u64(..60_000), code: 0 }));
        };
        let placement = filler.placement()?;
        let follows_it = |other: &&Arc<Allocation>| {
            other.placement().is_some_and(|other| other.window.start == placement.window.end)
        };
        if let Some(next) = live().find(follows_it) {
            return Some(if self.rng.u8(..4) == 0 { Op::Hold(next.id) } else { Op::Cancel(next.id, 0) });
        }
        let start = self.checker.ledger_time() + placement.margin + Span::from_secs(self.rng.u64(5..30));
        spec.resources.named_nodes.extend([placement.shares[0].node.clone()]);
        (spec.resources.exclusive, spec.limit) = (true, TimeLimit::Exactly(Span::from_secs(10)));
        spec.start = if self.rng.bool() { Start::At(start) } else { Start::NotBefore(start) };
        let kind = if self.rng.bool() { Kind::Reservation } else { Kind::StreamedJob };
        Some(create(kind, spec, Program::Exits { after: 1000, code: 0 }))
    }

    fn random_exec(&mut self) -> Option<Op> {
        let any = self.some_live(|phase| matches!(phase, Phase::Running(_)))?;
        let id = self.some_reservation().filter(|_| self.rng.bool()).unwrap_or(any);
        let nodes = self.checker.ledger().allocation(id)?.placement()?.shares.len() as u32;
        let needs =
            StepNeeds { gpus: if self.one_in(3) { StepGpus::PerNode(1) } else { StepGpus::All }, ..Default::default() };
        let layout = StepLayout { nodes: Some(self.rng.u32(1..=nodes)), needs, ..StepLayout::default() };
        Some(Op::Exec(id, layout, self.random_program(8000).work()))
    }

    pub fn random_node(&mut self) -> NodeName {
        self.nodes[self.rng.usize(..self.nodes.len())].spec.name.clone()
    }

    fn random_maintenance(&mut self) -> Op {
        self.checker.is_undisturbed = false;
        let unreachable = self.nodes.iter().filter(|node| node.session().is_none()).map(|node| node.spec.name.clone());
        if let Some(node) = self.rng.choice(Vec::from_iter(unreachable)).filter(|_| self.rng.u8(..4) > 0) {
            return Op::Maintain(node, if self.one_in(3) { NodeOperation::Remove } else { NodeOperation::DeclareDead });
        }
        let has_drained_gpu = |node: &&Arc<Node>| !node.condition.gpu_drains.is_empty();
        // A health script drains and resumes a node, and knows nothing of its GPUs.
        if let Some(node) = self.checker.ledger().fleet().nodes().find(has_drained_gpu).filter(|_| self.rng.u8(..4) > 0)
        {
            let drain = NodeOperation::Drain { gpu: None, reason: "patching".to_owned() };
            let order = if node.condition.drain.is_some() { NodeOperation::Resume { gpu: None } } else { drain };
            return Op::Maintain(node.spec.name.clone(), order);
        }
        let node = self.random_node();
        let gpu = self.one_in(2).then(|| format!("GPU-{}-0", self.checker.node_number(&node)));
        let order = match self.rng.u8(..11) {
            8.. => {
                let start = self.checker.ledger_time() + Span::from_secs(self.rng.u64(..60));
                let until = start + Span::from_secs(self.rng.u64(1..20));
                NodeOperation::DrainFor { gpu, reason: "service".to_owned(), start: Some(start), until }
            }
            0 => NodeOperation::DeclareDead,
            1..4 => NodeOperation::Drain { gpu, reason: format!("fault {}", self.calls.len()) },
            _ => NodeOperation::Resume { gpu },
        };
        Op::Maintain(node, order)
    }
}
