//! Drives the scheduler from one event to the next, and notes what becomes of each job.

use std::collections::BTreeMap;

use berth_ledger::{
    Allocation, AllocationDiff, AllocationId, EndState, Graph, Kind, Ledger, NodeSpec, Phase, Policy, Span, Time,
    UserName,
};

use super::agents::Agents;
use super::job::{Capacity, Job, JobResult, JobRun};
use crate::admission::SubmissionDraft;
use crate::error::SchedulerError;
use crate::scheduler::{ClockSample, LivenessTimeouts, Scheduler, WriteContext};

/// Any time would do: 2027-01-04 00:00 UTC.
pub(crate) const REPLAY_START: Time = Time::from_millis(1_799_020_800_000);

#[derive(Debug, thiserror::Error)]
pub enum ReplayError {
    #[error("the fleet or its policy was refused: {0}")]
    Setup(#[from] SchedulerError),
    #[error("the ledger refused a decision of the planner, which is a fault in Berth: {0}")]
    Refused(#[from] berth_ledger::ApplyError),
}

pub struct Replay {
    scheduler: Scheduler,
    /// A replica, which checks every decision again.
    committed: Ledger,
    agents: Agents,
    /// Each live allocation's place among the jobs, and when it was booked and for when.
    live: BTreeMap<AllocationId, (usize, Option<(Time, Time)>)>,
    results: Vec<JobResult>,
    done: usize,
}

fn write(user: &UserName, key: impl ToString) -> WriteContext {
    let key = key.to_string().parse().expect("it is a valid key");
    WriteContext { user: user.clone(), is_operator: false, key, digest: 0 }
}

impl Replay {
    pub fn new(nodes: impl IntoIterator<Item = NodeSpec>, graph: Graph, policy: Policy) -> Result<Self, ReplayError> {
        // The trace's jobs did run, so only a longest limit that the policy itself sets should refuse any.
        let mut policy = policy.with_changed_keys_set();
        if !policy.set_keys.contains("max_limit_s") {
            let set = policy.sharing.partitions.keys().map(|name| policy.max_limit_in(Some(name)));
            policy.max_limit = set.fold(Span::from_days(365), Span::max).max(policy.default_limit);
        }
        let mut scheduler =
            Scheduler::take_over(Ledger::default(), ClockSample::exact(REPLAY_START), LivenessTimeouts::default(), 0);
        let operator = "operator".parse().expect("it is a valid name");
        scheduler.set_policy(&write(&operator, "policy"), policy)?;
        scheduler.set_graph(&write(&operator, "graph"), graph)?;
        let agents = Agents::connect(&mut scheduler, nodes)?;
        let (committed, live, results) = Default::default();
        Ok(Self { scheduler, committed, agents, live, results, done: 0 })
    }

    pub fn capacity(&self) -> Capacity {
        Capacity::of(self.scheduler.ledger().fleet())
    }

    /// `jobs` are in order of submission. `progress` is told how many have ended or been refused.
    pub fn run(mut self, jobs: &[Job], mut progress: impl FnMut(usize)) -> Result<Vec<JobResult>, ReplayError> {
        self.settle(jobs)?;
        loop {
            let next_submit = |replay: &Self| jobs.get(replay.results.len()).map(|job| REPLAY_START + job.submit);
            let events = [next_submit(&self), self.agents.next_ending(), self.scheduler.next_wakeup()];
            let Some(now) = events.into_iter().flatten().min() else { return Ok(self.results) };
            self.scheduler.skip_to(ClockSample::exact(now));
            self.settle(jobs)?;
            while next_submit(&self).is_some_and(|time| time <= now) {
                self.submit(&jobs[self.results.len()]);
                self.settle(jobs)?;
            }
            progress(self.done);
        }
    }

    fn submit(&mut self, job: &Job) {
        let name = "job".parse().expect("it is a valid name");
        let draft = SubmissionDraft::new(Kind::StreamedJob, name, job.spec.clone());
        match self.scheduler.submit(&write(&job.user, self.results.len()), draft) {
            Ok(written) => {
                self.live.extend(written.allocation.map(|id| (id, (self.results.len(), None))));
                self.results.push(JobResult::NeverStarted);
            }
            Err(error) => {
                self.results.push(JobResult::Refused(error.to_string()));
                self.done += 1;
            }
        }
    }

    /// Runs the scheduler and the agents until nothing more happens at this instant.
    fn settle(&mut self, jobs: &[Job]) -> Result<(), ReplayError> {
        loop {
            self.agents.report(&mut self.scheduler)?;
            let busy = self.scheduler.tick() == Span::ZERO;
            self.scheduler.take_notices();
            for entry in self.scheduler.take_entries() {
                self.committed.apply(&entry)?.allocations.iter().for_each(|diff| self.note(diff, jobs));
            }
            if !busy && !self.agents.have_news(self.scheduler.now()) {
                return Ok(());
            }
        }
    }

    fn note(&mut self, AllocationDiff { before, after }: &AllocationDiff, jobs: &[Job]) {
        let Some((at, promise)) = self.live.get_mut(&after.id) else { return };
        *promise = promise.or(after.promise.map(|promise| (self.scheduler.now(), promise.start_by())));
        if after.run().is_some() && before.as_ref().is_none_or(|before| before.run().is_none()) {
            self.agents.launch(after, jobs[*at].run_time);
        }
        if let Some(result) = job_result(after, *promise) {
            self.results[*at] = result;
            self.done += 1;
            self.live.remove(&after.id);
            self.agents.forget(after);
        }
    }
}

/// `None` until it has ended.
fn job_result(allocation: &Allocation, promise: Option<(Time, Time)>) -> Option<JobResult> {
    let Phase::Ended { at, outcome, run } = &allocation.phase else { return None };
    let Some((run, (booked, start_by))) = run.as_ref().zip(promise) else {
        return Some(JobResult::Refused(outcome.reason.to_string()));
    };
    let [booked, start_by, start, end] = [booked, start_by, run.started, *at].map(|time| time.since(REPLAY_START));
    let (timed_out, held) = (outcome.end_state == EndState::Timeout, Capacity::held_by(&run.placement));
    Some(JobResult::Ran(JobRun { booked, start_by, start, end, timed_out, held }))
}
