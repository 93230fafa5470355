//! A leader with obedient agents. After every step its entries are applied to a second ledger, and audited.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use berth_ledger::*;

use crate::replay::REPLAY_START;
use crate::*;

pub fn second(count: u64) -> Time {
    REPLAY_START + Span::from_secs(count)
}

pub fn minute(count: u64) -> Time {
    second(count * 60)
}

/// A fleet file whose nodes have 8 cores and 8,000 MiB each.
pub fn fleet(names: &str, gpus: u32) -> String {
    let gpus = if gpus == 0 { String::new() } else { format!("gpus = [{{ type = 'h100', count = {gpus} }}]\n") };
    format!("[[nodes]]\nnames = '{names}'\nsockets = 2\ncores_per_socket = 4\nmemory_mib = 8000\n{gpus}")
}

/// Times in `flags` are times of the first day. `None` if the flags contradict each other.
pub fn try_spec(flags: &str) -> Option<RequestSpec> {
    let script = berth_formats::script::parse(format!("#!/bin/sh\n#SBATCH {flags}\n").as_bytes()).unwrap();
    let first_day =
        jiff::Timestamp::from_millisecond(REPLAY_START.millis()).unwrap().to_zoned_datetime(jiff::tz::TimeZone::UTC);
    script.flags.resolve(&first_day).ok().map(|job| job.spec)
}

pub fn draft(kind: Kind, flags: &str) -> SubmissionDraft {
    SubmissionDraft::new(kind, "test".parse().unwrap(), try_spec(flags).expect("the flags go together"))
}

/// Such as `a:2t:0,1,4:g0 b:1t:0`: each node's tasks, cores and GPU indices.
pub fn layout(allocation: &Allocation) -> String {
    let list = |items: Vec<u32>| berth_formats::idset::format(items);
    let share = |share: &Share| {
        let gpus = list(share.gpus.iter().map(|gpu| gpu.index).collect());
        let gpus = if gpus.is_empty() { gpus } else { format!(":g{gpus}") };
        format!("{}:{}t:{}{gpus}", share.node, share.tasks, list(share.cores.iter().collect()))
    };
    Vec::from_iter(allocation.placement().into_iter().flat_map(|placement| &placement.shares).map(share)).join(" ")
}

pub struct Scenario {
    pub scheduler: Scheduler,
    pub now: Time,
    committed: Ledger,
    history: BTreeMap<AllocationId, Arc<Allocation>>,
    pub inventories: BTreeMap<NodeName, Inventory>,
    /// The nodes whose agents say nothing.
    cut_off_nodes: BTreeSet<NodeName>,
    /// How attempts have ended on their nodes.
    endings: BTreeMap<(AllocationId, u32), Ending>,
    /// The allocations whose processes do not die.
    pub stubborn: BTreeSet<AllocationId>,
    /// Changes what a node says of an attempt.
    pub edit_report: fn(&str, &mut AttemptReport),
    /// Who makes the next writes. Only ana is an operator.
    pub user: &'static str,
    /// Whether all of the history is audited after each entry.
    pub audits: bool,
    keys: u32,
}

impl Scenario {
    pub fn new(fleet: &str) -> Self {
        let file = berth_formats::fleet::parse(fleet).unwrap();
        let inventory = |spec: NodeSpec| (spec.name.clone(), Inventory::of(spec));
        let (committed, history, cut_off_nodes, endings, stubborn) = Default::default();
        let scheduler =
            Scheduler::take_over(Ledger::default(), ClockSample::exact(REPLAY_START), LivenessTimeouts::default(), 0);
        let inventories = file.nodes().map(inventory).collect();
        let mut scenario = Self {
            scheduler,
            now: REPLAY_START,
            committed,
            history,
            inventories,
            cut_off_nodes,
            endings,
            stubborn,
            edit_report: |_, _| (),
            user: "ana",
            audits: true,
            keys: 0,
        };
        let write = scenario.write();
        scenario.scheduler.set_policy(&write, file.policy.unwrap_or_default()).unwrap();
        if !file.graph.vertices().is_empty() {
            let write = scenario.write();
            scenario.scheduler.set_graph(&write, Graph::clone(&file.graph)).unwrap();
        }
        scenario.connect_all();
        scenario
    }

    fn connect_all(&mut self) {
        for (name, inventory) in self.inventories.iter().filter(|(name, _)| !self.cut_off_nodes.contains(*name)) {
            self.scheduler.connect(inventory.clone(), self.report(name)).unwrap();
        }
        self.settle();
    }

    /// A write by the present user, under a new key.
    pub fn write(&mut self) -> WriteContext {
        self.keys += 1;
        WriteContext {
            user: self.user.parse().unwrap(),
            is_operator: self.user == "ana",
            key: self.keys.to_string().parse().unwrap(),
            digest: 0,
        }
    }

    /// Makes one write, and lets all that follows from it happen.
    pub fn write_and_settle<T>(&mut self, make: impl FnOnce(&mut Scheduler, &WriteContext) -> T) -> T {
        let write = self.write();
        let answer = make(&mut self.scheduler, &write);
        self.settle();
        answer
    }

    /// Makes a write again for as long as it has more tasks to change, as the leader does. Returns how often.
    pub fn write_to_end(
        &mut self,
        make: impl Fn(&mut Scheduler, &WriteContext) -> Result<WriteResult, SchedulerError>,
    ) -> u32 {
        let (write, mut slices) = (self.write(), 0);
        loop {
            let answer = make(&mut self.scheduler, &write);
            self.settle();
            slices += 1;
            if !matches!(answer, Err(SchedulerError::Unfinished(UnfinishedError::MoreTasks(_)))) {
                return answer.map(|_| slices).unwrap();
            }
        }
    }

    pub fn by(&mut self, user: &'static str) -> &mut Self {
        self.user = user;
        self
    }

    pub fn edit_policy(&mut self, edit: impl FnOnce(&mut Policy)) {
        let mut policy = self.committed.policy().clone();
        edit(&mut policy);
        self.write_and_settle(|scheduler, write| {
            let begun = scheduler.set_policy(write, policy);
            finish(scheduler, begun).unwrap();
        });
    }

    pub fn set_policy(&mut self, file: &str) {
        self.edit_policy(|policy| *policy = berth_formats::fleet::parse_policy(file).unwrap());
    }

    pub fn try_submit(&mut self, kind: Kind, flags: &str) -> Result<AllocationId, SchedulerError> {
        let draft = draft(kind, flags);
        let ended =
            if draft.spec.options.dependencies.items.is_empty() { Vec::new() } else { self.dependency_results() };
        Ok(self
            .write_and_settle(|scheduler, write| scheduler.submit_with_dependencies(write, draft, ended))?
            .allocation
            .unwrap())
    }

    pub fn dependency_results(&self) -> Vec<(AllocationId, DependencyResult)> {
        self.history.iter().filter_map(|(&id, it)| Some((id, DependencyResult::of(it)?))).collect()
    }

    pub fn requeue(&mut self, id: AllocationId) {
        self.try_requeue(id).unwrap();
    }

    pub fn try_requeue(&mut self, id: AllocationId) -> Result<(), SchedulerError> {
        let job = self.history[&id].clone();
        let array = job.request().options.task.map(|task| self.history[&task.array].clone());
        let asked = RequeueInput {
            jobs: vec![job],
            array,
            dependency_results: self.dependency_results(),
            has_work: true,
            hold: false,
        };
        self.write_and_settle(|scheduler, write| scheduler.requeue(write, id, asked)).map(drop)
    }

    /// `flags` are the whole new request.
    pub fn update(&mut self, id: AllocationId, flags: &str) -> Result<(), SchedulerError> {
        let change = |old: &Submission| Ok(draft(old.kind.clone(), flags));
        let updated = self.write_and_settle(|scheduler, write| scheduler.update(write, id, change, Vec::new()));
        updated.map(drop)
    }

    pub fn extend(&mut self, id: AllocationId, until: Time) -> Result<(), SchedulerError> {
        let extended = self.write_and_settle(|scheduler, write| scheduler.extend(write, id, crate::NewEnd::At(until)));
        extended.map(drop)
    }

    pub fn release(&mut self, id: AllocationId) -> Result<(), SchedulerError> {
        self.write_and_settle(|scheduler, write| scheduler.release(write, id)).map(drop)
    }

    pub fn job(&mut self, flags: &str) -> AllocationId {
        self.try_submit(Kind::StreamedJob, flags).unwrap()
    }

    pub fn reserve(&mut self, flags: &str) -> AllocationId {
        self.try_submit(Kind::Reservation, flags).unwrap()
    }

    pub fn refusal(&mut self, flags: &str) -> String {
        self.try_submit(Kind::StreamedJob, flags).unwrap_err().to_string()
    }

    pub fn reservation_refusal(&mut self, flags: &str) -> String {
        self.try_submit(Kind::Reservation, flags).unwrap_err().to_string()
    }

    pub fn cancel(&mut self, id: AllocationId) {
        self.write_and_settle(|scheduler, write| scheduler.cancel(write, id, 0)).unwrap();
    }

    pub fn operate_on_node(
        &mut self,
        node: &str,
        operation: NodeOperation,
    ) -> Result<Vec<AllocationId>, SchedulerError> {
        self.write_and_settle(|scheduler, write| {
            let begun = scheduler.operate_on_node(write, &node.parse().unwrap(), operation);
            finish(scheduler, begun)
        })
    }

    pub fn end(&mut self, id: AllocationId, cause: EndingCause, code: Option<u8>) {
        let ending =
            Ending { cause, exit: code.map(Exit::Code), detail: String::new(), ran: code.is_some(), stops_step: false };
        self.endings.insert((id, self.get(id).attempt), ending);
        self.settle();
    }

    pub fn exit(&mut self, id: AllocationId, code: u8) {
        self.end(id, EndingCause::Exited, Some(code));
    }

    pub fn get(&self, id: AllocationId) -> &Allocation {
        &self.history[&id]
    }

    pub fn state(&self, id: AllocationId) -> String {
        self.get(id).state().to_string()
    }

    pub fn states<const N: usize>(&self, ids: [AllocationId; N]) -> [String; N] {
        ids.map(|id| self.state(id))
    }

    /// The job that a task became when it left its array.
    pub fn task(&self, array: AllocationId, index: u32) -> Option<AllocationId> {
        let is_it = |task: ArrayTask| (task.array, task.index) == (array, index);
        self.history.values().find(|it| it.request().options.task.is_some_and(is_it)).map(|task| task.id)
    }

    pub fn running(&self) -> Vec<AllocationId> {
        self.history.values().filter(|it| matches!(it.phase, Phase::Running(_))).map(|it| it.id).collect()
    }

    pub fn moves(&self, id: AllocationId) -> Vec<MoveCause> {
        self.get(id).moves.iter().map(|moved| moved.cause).collect()
    }

    pub fn reason(&self, id: AllocationId) -> String {
        self.explain(id).reason
    }

    /// Jumps to `time`. Nothing may be due before then.
    pub fn skip_to(&mut self, time: Time) {
        self.now = time;
        self.scheduler.skip_to(ClockSample::exact(time));
        self.settle();
    }

    pub fn start(&self, id: AllocationId) -> Time {
        self.get(id).visible_window().unwrap().start
    }

    pub fn layout(&self, id: AllocationId) -> String {
        layout(self.get(id))
    }

    pub fn causes(&self, id: AllocationId) -> Vec<ExceptionCause> {
        self.get(id).exceptions.iter().map(|exception| exception.cause).collect()
    }

    pub fn explain(&self, id: AllocationId) -> Explanation {
        explain(PlanContext::of(&self.committed, self.now), self.get(id))
    }

    pub fn node(&self, name: &str) -> &Node {
        self.committed.fleet().node(name).unwrap()
    }

    pub fn cut_off(&mut self, node: &str) {
        self.cut_off_nodes.insert(node.parse().unwrap());
    }

    pub fn reconnect(&mut self, node: &str) {
        self.cut_off_nodes.remove(node);
        self.connect_all();
    }

    /// There is no leader until `end`, when a new one takes over.
    pub fn outage_until(&mut self, end: Time) {
        self.now = end;
        self.scheduler =
            Scheduler::take_over(self.committed.clone(), ClockSample::exact(end), LivenessTimeouts::default(), 0);
        self.settle_once();
        self.connect_all();
    }

    pub fn run_until(&mut self, end: Time) {
        while self.now < end {
            self.now = end.min(self.now + Span::from_secs(1));
            self.scheduler.advance(ClockSample::exact(self.now));
            self.settle();
        }
    }

    fn report(&self, node: &NodeName) -> Vec<AttemptReport> {
        let report = |allocation: &Arc<Allocation>| {
            let (id, run) = (allocation.id, allocation.run()?);
            let killed = |cause| Ending {
                cause,
                exit: Some(Exit::Signal(15)),
                detail: String::new(),
                ran: true,
                stops_step: false,
            };
            let stopped = allocation.outcome().map(|_| killed(EndingCause::Stopped));
            let timed_out = (allocation.deadline()? <= self.now).then(|| killed(EndingCause::Deadline));
            let own = self.endings.get(&(id, allocation.attempt)).cloned();
            let ending = own.or(timed_out).or(stopped).filter(|_| !self.stubborn.contains(&id));
            let (released, share) =
                (ending.is_some(), Some(run.placement.shares[run.placement.share_index(node)?].clone()));
            let steps = allocation.main_step().map(|_| (0, ending)).into_iter().collect();
            Some(AttemptReport {
                epoch: run.epoch,
                allocation: id,
                number: allocation.attempt_on(node),
                steps,
                released,
                share,
                stored_end: allocation.deadline()?,
                ..AttemptReport::default()
            })
        };
        let mut reports = Vec::from_iter(self.committed.holders(node).filter_map(report));
        reports.iter_mut().for_each(|report| (self.edit_report)(node.as_str(), report));
        reports
    }

    pub fn settle(&mut self) {
        loop {
            for (name, inventory) in self.inventories.iter().filter(|(name, _)| !self.cut_off_nodes.contains(*name)) {
                self.scheduler.heartbeat(name, Some(inventory.clone()), Some(self.report(name))).unwrap();
            }
            if !self.settle_once() {
                return;
            }
        }
    }

    /// True if there may be more to do.
    fn settle_once(&mut self) -> bool {
        let busy = self.scheduler.tick() == Span::ZERO;
        let entries = self.scheduler.take_entries();
        for entry in &entries {
            let diffs = self.committed.apply(entry).unwrap().allocations;
            self.history.extend(diffs.into_iter().map(|diff| (diff.after.id, diff.after)));
            if self.audits {
                assert_eq!(audit::audit(self.committed.fleet(), self.history.values().map(|it| &***it)).violations, []);
            }
        }
        let notices = self.scheduler.take_notices();
        assert!(!notices.iter().any(|notice| notice.contains("refused")), "{notices:?}");
        busy || !entries.is_empty()
    }
}

/// Takes all the steps of an operator's command. Returns the allocations that it affected.
pub fn finish(
    scheduler: &mut Scheduler,
    mut progress: Result<Progress, SchedulerError>,
) -> Result<Vec<AllocationId>, SchedulerError> {
    loop {
        match progress? {
            Progress::Unfinished(task) => progress = scheduler.resume(task),
            Progress::NodeOperated { affected, .. } => return Ok(affected),
            Progress::PolicySet(_) => return Ok(Vec::new()),
        }
    }
}

#[track_caller]
pub fn assert_says(text: impl ToString, words: &str) {
    let text = text.to_string();
    assert!(text.contains(words), "{text:?} lacks {words:?}");
}
