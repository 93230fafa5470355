//! The scheduler's public interface. It owns the parts, and passes each call on with the parts that it needs.

use std::sync::Arc;

use berth_ledger::work::Budget;
use berth_ledger::{
    Allocation, AllocationId, ClockCount, DependencyResult, Entry, Epoch, GpuUuid, Graph, Ledger, NodeName, Policy,
    Span, Submission, Time, Window,
};

use super::admin::{self, NodeOperation, Progress, Task};
use super::budget::TURN_BUDGET;
use super::idempotency::{self, WriteContext, WriteResult};
use super::requests::{self, NewEnd, RequeueInput};
use super::sessions::{Absence, AttemptReport, Inventory, LivenessTimeouts, NodeSessions};
use super::tick::Stages;
use super::timekeeping::{ClockSample, Timekeeper};
use super::view::LedgerView;
use super::{liveness, recovery, windows};
use crate::admission::SubmissionDraft;
use crate::error::SchedulerError;
use crate::placement::StepLayout;

/// Decides for one term of leadership.
///
/// Drop it when the leadership ends or an entry fails to commit, and make a new one from the committed ledger.
pub struct Scheduler {
    view: LedgerView,
    sessions: NodeSessions,
    time: Timekeeper,
    stages: Stages,
}

/// The leader's loop.
impl Scheduler {
    /// `ledger` must have the whole log applied. `entropy` makes a new epoch unique, if one is needed.
    pub fn take_over(ledger: Ledger, sample: ClockSample, timeouts: LivenessTimeouts, entropy: u16) -> Self {
        let mut time = Timekeeper::new(&ledger, sample, timeouts);
        let mut sessions = NodeSessions::new(&ledger, sample.monotonic, timeouts);
        let mut view = LedgerView::new(ledger, time.now());
        recovery::begin_epoch_if_new(&mut view, &mut sessions, sample.utc, entropy);
        time.record_state(&mut view, &sessions);
        view.review_whole_queue();
        Self { stages: Stages::new(time.now()), view, sessions, time }
    }

    /// Tells the scheduler the time. Call it before each batch of inputs.
    pub fn advance(&mut self, sample: ClockSample) {
        self.time.advance(&mut self.view, &mut self.sessions, sample);
    }

    /// Like [`tick_within`](Self::tick_within), for a turn that does nothing else.
    pub fn tick(&mut self) -> Span {
        self.tick_within(Budget::of(TURN_BUDGET))
    }

    /// Makes the decisions that the inputs and the time call for, as far as the turn's budget goes. Returns how soon to
    /// call it again without input.
    pub fn tick_within(&mut self, budget: Budget) -> Span {
        self.stages.run(&mut self.view, &mut self.sessions, &self.time, budget)
    }

    /// The entries decided since the last call, to be committed in order.
    pub fn take_entries(&mut self) -> Vec<Entry> {
        self.view.take_entries()
    }

    /// Events that an operator should see in the log.
    pub fn take_notices(&mut self) -> Vec<String> {
        self.view.take_notices()
    }

    /// The leader's view of the ledger. It includes entries that may never commit.
    pub fn ledger(&self) -> &Ledger {
        self.view.ledger()
    }

    /// Saves memory: the view gives up its own copy of the large tables, and shares the `committed` ledger's instead.
    /// `in_flight` must be all the entries that were taken from this scheduler and that `committed` lacks.
    pub fn share_committed<'a>(&mut self, committed: Ledger, in_flight: impl Iterator<Item = &'a Entry>) {
        self.view.share_committed(committed, in_flight);
    }

    pub fn now(&self) -> Time {
        self.time.now()
    }

    /// The stretch of time that this leader last stepped over in a dispute. It is empty if there was no such step.
    pub fn last_clock_step(&self) -> Window {
        self.time.last_step()
    }
}

/// What users ask for. Each write takes effect once for its key.
impl Scheduler {
    /// Starts, books, queues or refuses a new request.
    pub fn submit(&mut self, write: &WriteContext, draft: SubmissionDraft) -> Result<WriteResult, SchedulerError> {
        self.submit_with_dependencies(write, draft, Vec::new())
    }

    /// `ended` has the results of those of its dependencies that have left the ledger.
    /// [`SchedulerError::UnknownTarget`] asks the caller to look one up in the history.
    pub fn submit_with_dependencies(
        &mut self,
        write: &WriteContext,
        draft: SubmissionDraft,
        ended: Vec<(AllocationId, DependencyResult)>,
    ) -> Result<WriteResult, SchedulerError> {
        requests::submit(&mut self.view, &self.sessions, write, draft, ended)
    }

    /// `change` makes the new request from the old. For an array, it changes each task that has not started.
    pub fn update(
        &mut self,
        write: &WriteContext,
        id: AllocationId,
        change: impl Fn(&Submission) -> Result<SubmissionDraft, SchedulerError>,
        ended: Vec<(AllocationId, DependencyResult)>,
    ) -> Result<WriteResult, SchedulerError> {
        requests::update(&mut self.view, &self.sessions, write, id, change, ended)
    }

    pub fn extend(
        &mut self,
        write: &WriteContext,
        id: AllocationId,
        end: NewEnd,
    ) -> Result<WriteResult, SchedulerError> {
        requests::extend(&mut self.view, &self.sessions, write, id, end)
    }

    /// The nodes of a running allocation that have not yet stored its end.
    pub fn nodes_without_deadline(&self, id: AllocationId) -> Vec<NodeName> {
        requests::nodes_without_deadline(self.view.ledger(), &self.sessions, id)
    }

    /// Keeps a waiting job from starting. If it is booked, it gives up its window and its promise.
    pub fn hold(&mut self, write: &WriteContext, id: AllocationId) -> Result<WriteResult, SchedulerError> {
        requests::hold(&mut self.view, write, id)
    }

    /// Lets a held job go, or ends a reservation that has started.
    pub fn release(&mut self, write: &WriteContext, id: AllocationId) -> Result<WriteResult, SchedulerError> {
        requests::release(&mut self.view, &self.sessions, write, id)
    }

    /// Step 0 stands for the whole allocation.
    pub fn cancel(&mut self, write: &WriteContext, id: AllocationId, step: u32) -> Result<WriteResult, SchedulerError> {
        requests::cancel(&mut self.view, &self.sessions, write, id, step)
    }

    /// Cancels one task of an array, whether it has left the array or not. A task that has ended stays as it is.
    pub fn cancel_task(
        &mut self,
        write: &WriteContext,
        array: AllocationId,
        index: u32,
    ) -> Result<WriteResult, SchedulerError> {
        requests::cancel_task(&mut self.view, &self.sessions, write, array, index)
    }

    /// `id` is the job or the array that the user named.
    pub fn requeue(
        &mut self,
        write: &WriteContext,
        id: AllocationId,
        input: RequeueInput,
    ) -> Result<WriteResult, SchedulerError> {
        requests::requeue(&mut self.view, &self.sessions, write, id, input)
    }

    /// Runs a command as a new step of a running allocation.
    pub fn exec(
        &mut self,
        write: &WriteContext,
        id: AllocationId,
        layout: &StepLayout,
        work_bytes: u32,
    ) -> Result<WriteResult, SchedulerError> {
        requests::exec(&mut self.view, &self.sessions, write, id, layout, work_bytes)
    }

    /// Stores a refusal that was decided outside the scheduler. If an earlier try took effect, that is the answer.
    pub fn record_refusal(
        &mut self,
        write: &WriteContext,
        error: SchedulerError,
    ) -> Result<WriteResult, SchedulerError> {
        idempotency::write_once(&mut self.view, write, |_| Err(error))
    }
}

/// What operators ask for.
impl Scheduler {
    pub fn set_policy(&mut self, write: &WriteContext, policy: Policy) -> Result<Progress, SchedulerError> {
        admin::set_policy(&mut self.view, &self.sessions, write, policy)
    }

    pub fn set_graph(&mut self, write: &WriteContext, graph: Graph) -> Result<WriteResult, SchedulerError> {
        admin::set_graph(&mut self.view, write, graph)
    }

    pub fn operate_on_node(
        &mut self,
        write: &WriteContext,
        name: &NodeName,
        operation: NodeOperation,
    ) -> Result<Progress, SchedulerError> {
        admin::operate_on_node(&mut self.view, &mut self.sessions, write, name, operation)
    }

    /// Takes the next step of an operator's command. Anything else may happen between the steps.
    pub fn resume(&mut self, task: Task) -> Result<Progress, SchedulerError> {
        admin::resume(&mut self.view, &mut self.sessions, task)
    }

    /// Refuses as [`NodeOperation::Remove`] would, but changes no node. False for a retry of a removal that is done.
    pub fn check_removal(&mut self, write: &WriteContext, name: &NodeName) -> Result<bool, SchedulerError> {
        admin::check_removal(&mut self.view, &self.sessions, write, name)
    }

    /// Ends a dispute about the time by taking the controllers' clocks as right.
    pub fn accept_time(&mut self, write: &WriteContext) -> Result<WriteResult, SchedulerError> {
        self.time.accept(&mut self.view, &self.sessions, write)
    }
}

/// What agents report.
impl Scheduler {
    /// What a node has counted since it was last told the time. Call it before [`connect`](Self::connect).
    pub fn report_clock_count(&mut self, node: &NodeName, count: Option<ClockCount>) {
        self.time.record_node_count(&mut self.view, &self.sessions, node, count);
    }

    /// Opens an agent's session, which replaces any earlier one of its own.
    pub fn connect(&mut self, inventory: Inventory, attempts: Vec<AttemptReport>) -> Result<(), SchedulerError> {
        let name = inventory.spec.name.clone();
        liveness::open_session(&mut self.view, &mut self.sessions, inventory, &attempts)?;
        self.heartbeat(&name, None, Some(attempts))
    }

    /// `inventory` and `attempts` are given only when they have changed.
    pub fn heartbeat(
        &mut self,
        name: &NodeName,
        inventory: Option<Inventory>,
        attempts: Option<Vec<AttemptReport>>,
    ) -> Result<(), SchedulerError> {
        let has_news = liveness::heartbeat(&mut self.view, &mut self.sessions, name, inventory, attempts)?;
        if has_news {
            self.stages.recovery.note_news(&mut self.view, name);
        }
        Ok(())
    }

    /// Call it after each report. `epoch` is the one whose request for results the report answers, and `records` are
    /// the committed records of the allocations that it names.
    pub fn report_results(&mut self, node: &NodeName, epoch: Option<Epoch>, records: Vec<Arc<Allocation>>) {
        self.sessions.note_results_epoch(node, epoch);
        self.view.keep_records(records);
    }

    /// The agent has heard of the GPU's resume that was ordered `at` that time.
    pub fn confirm_resume(&mut self, name: &NodeName, gpu: &GpuUuid, at: Time) {
        admin::confirm_resume(&mut self.view, name, gpu, at);
    }

    /// The nodes' agents are expected at other controllers, and get a fresh deadline for that.
    pub fn await_return(&mut self, nodes: &[NodeName], absence: Absence) {
        self.sessions.await_return(nodes, absence);
    }

    pub fn disconnect(&mut self, name: &NodeName) {
        self.sessions.close(name);
    }
}

/// Lets a replay jump from one event to the next, with no heartbeats or rounds in between.
impl Scheduler {
    /// Like [`advance`](Self::advance), but the time that passes does not count as any node's silence.
    pub(crate) fn skip_to(&mut self, sample: ClockSample) {
        self.time.skip_to(&mut self.view, sample);
    }

    /// When the time alone next calls for a decision, if nothing is broken.
    pub(crate) fn next_wakeup(&self) -> Option<Time> {
        windows::next_edge(&self.view)
    }
}
