//! The rules of `apply`, tested with placements made by hand, wrong ones too.

mod audit;
mod calendar;
mod claims;
mod completeness;
mod derived;
mod exclusivity;
mod layout;
mod preemption;
mod promises;
mod recovery;
mod requests;
mod sets;
mod transitions;

use std::sync::Arc;

use crate::*;

/// Minutes since the ledger began.
fn at(minute: i64) -> Time {
    Time::from_millis(minute * 60_000)
}

fn minutes(count: i64) -> Span {
    at(count).since(at(0))
}

fn uuid(node: &str, index: u32) -> GpuUuid {
    format!("GPU-{node}-{index}").parse().unwrap()
}

/// 8 cores, 8,000 MiB and two GPUs.
fn node(name: &str) -> Node {
    let gpu = |index| Gpu {
        index,
        uuid: uuid(name, index),
        kind: "h100".parse().unwrap(),
        parent: None,
        minor: None,
        memory_mib: None,
        near_cores: BitSet::default(),
    };
    let spec = NodeSpec {
        name: name.parse().unwrap(),
        topology: Arc::new(Topology::uniform(1, 2, 4, 1)),
        reserved_cores: BitSet::default(),
        memory_mib: 8000,
        gpus: vec![gpu(0), gpu(1)],
        links: Default::default(),
        partitions: Default::default(),
        features: Default::default(),
        rack: None,
        simulated: true,
    };
    Node { spec, condition: NodeCondition::default() }
}

/// One task on one core, with 1,000 MiB.
fn share(node: &str, core: u32, gpus: &[u32]) -> Share {
    let held = |&index: &u32| HeldGpu { uuid: uuid(node, index), kind: "h100".parse().unwrap(), index };
    let (cores, gpus) = ([core].into_iter().collect(), gpus.iter().map(held).collect());
    Share {
        node: node.parse().unwrap(),
        tasks: 1,
        cpus: 1,
        cores,
        memory_mib: 1000,
        gpus,
        task_groups: Vec::new(),
        binding: Default::default(),
    }
}

/// A placement that starts at this minute and lasts an hour.
fn placement(start: i64, shares: impl Into<Vec<Share>>) -> Placement {
    Placement {
        window: Window::starting(at(start), minutes(60)),
        margin: Span::ZERO,
        shares: shares.into().into(),
        claims: Claims::default(),
        idled_gpus: GpuAmount::ZERO,
    }
}

fn gpus(total: u32) -> Resources {
    Resources { gpus: (total > 0).then(|| Gpus { total: Some(total), ..Gpus::default() }), ..Resources::default() }
}

fn submission(kind: Kind, resources: Resources) -> Arc<Submission> {
    let request = Request {
        resources: resources.into(),
        limit: minutes(60),
        start: Start::Earliest,
        options: JobOptions::default(),
    };
    let (user, name, key) = ("ana".parse().unwrap(), "test".parse().unwrap(), "key".parse().unwrap());
    Arc::new(Submission { kind, user, name, key, request: Arc::new(request), by_operator: false, work_bytes: 0 })
}

fn done() -> Action {
    Action::Stop(Outcome::new(EndState::Completed, ""))
}

fn release(node: &str) -> Action {
    Action::Release {
        node: node.parse().unwrap(),
        ran: true,
        exit: Some(Exit::Code(0)),
        usage: Usage::default(),
        held_until: None,
    }
}

fn book(placement: Placement) -> Action {
    Action::Book(Arc::new(placement))
}

/// A ledger with the nodes `a` and `b`, and a clock that the test sets.
struct TestLedger {
    ledger: Ledger,
    now: Time,
}

impl TestLedger {
    fn new() -> Self {
        let mut test = Self { ledger: Ledger::default(), now: at(0) };
        test.apply(["a", "b"].map(|name| Change::PutNode(Arc::new(node(name))))).unwrap();
        test
    }

    /// Also checks that a refused entry leaves no trace, and that an accepted one passes the audit.
    fn apply(&mut self, changes: impl Into<Vec<Change>>) -> Result<Applied, ApplyError> {
        let before = self.contents();
        let result = self.ledger.apply(&Entry { time: self.now, changes: changes.into() });
        if result.is_err() {
            assert_eq!(self.contents(), before);
        }
        let live = self.ledger.allocations_from(AllocationId(0)).map(|allocation| &***allocation);
        assert_eq!(crate::audit::audit(self.ledger.fleet(), live).violations, []);
        result
    }

    fn contents(&self) -> String {
        let ledger = &self.ledger;
        let holds = |node: &Arc<Node>| ledger.calendar().timeline(&node.spec.name).unwrap().holds();
        let nodes = Vec::from_iter(ledger.fleet().nodes().map(|node| (node, holds(node))));
        let allocations = Vec::from_iter(ledger.allocations_from(AllocationId(0)));
        let indexes = (ledger.booked_by_start(), ledger.started_by_end());
        format!("{:?}", (ledger.header(), nodes, allocations, indexes, &ledger.idempotency_records))
    }

    fn submit(&mut self, kind: Kind, resources: Resources) -> AllocationId {
        let id = self.ledger.header().next_id;
        self.apply([Change::Submit { id, submission: submission(kind, resources), placement: None }]).unwrap();
        id
    }

    /// Applies the actions in one entry.
    fn update(&mut self, id: AllocationId, actions: impl IntoIterator<Item = Action>) -> Result<Applied, ApplyError> {
        let versions = self.ledger.live(id)?.version..;
        self.apply(Vec::from_iter(versions.zip(actions).map(|(version, action)| Change::Update {
            id,
            version,
            action,
        })))
    }

    /// Submits a job that asks for as many GPUs as the share has, and test it.
    fn book(&mut self, start: i64, share: Share) -> Result<AllocationId, ApplyError> {
        let id = self.submit(Kind::StreamedJob, gpus(share.gpus.len() as u32));
        self.update(id, [book(placement(start, [share]))]).map(|_| id)
    }

    fn run(&mut self, share: Share) -> AllocationId {
        let id = self.book(self.now.millis() / 60_000, share).unwrap();
        self.update(id, [Action::Start]).unwrap();
        id
    }

    fn put(&mut self, name: &str, edit: impl FnOnce(&mut Node)) -> Result<Applied, ApplyError> {
        let mut node = node(name);
        edit(&mut node);
        self.apply([Change::PutNode(Arc::new(node))])
    }
}

macro_rules! assert_refused {
    ($result:expr, $refusal:pat $(if $guard:expr)?) => {
        match $result {
            Err($refusal) $(if $guard)? => {}
            other => panic!("expected {}, got {other:?}", stringify!($refusal)),
        }
    };
}
use assert_refused;
