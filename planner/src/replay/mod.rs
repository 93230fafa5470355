//! Runs a list of jobs through the real scheduler and `apply`, from event to event, on a fleet that never fails.

mod agents;
mod summary;

use std::collections::BTreeMap;

use agents::Agents;
use berth_ledger::{
    Allocation, AllocationId, Graph, Kind, Ledger, NodeSpec, Phase, Placement, Policy, Revised, Span, Time, UserName,
    Verdict, Wish,
};
pub use summary::{Capacity, Summary, Utilisation};

use crate::{Draft, Moment, Rejection, Scheduler, Timers, Write};

/// Any time would do: 2027-01-04 00:00 UTC.
pub(crate) const DAWN: Time = Time::from_millis(1_799_020_800_000);

/// Times count from the start of the replay.
#[derive(Clone, Debug)]
pub struct Job {
    pub submit: Span,
    pub user: UserName,
    pub wish: Wish,
    /// How long it runs, unless its limit comes first.
    pub needs: Span,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Fate {
    Refused(String),
    /// Accepted, and still waiting when nothing was left to happen.
    NeverStarted,
    Ran(Ran),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ran {
    /// When it was first booked, and the start that it was promised then.
    pub booked: Span,
    pub start_by: Span,
    pub start: Span,
    pub end: Span,
    pub timed_out: bool,
    pub held: Capacity,
}

impl Capacity {
    pub(crate) fn held_by(placement: &Placement) -> Self {
        let shares = placement.shares.iter();
        let cores = shares.clone().map(|share| u64::from(share.cores.len())).sum();
        Self { nodes: shares.len() as u64, cores, gpus: shares.map(|share| share.gpus.len() as u64).sum() }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum ReplayError {
    #[error("the fleet or its policy was refused: {0}")]
    Setup(#[from] Rejection),
    #[error("the ledger refused a decision of the planner, which is a fault in Berth: {0}")]
    Refused(#[from] berth_ledger::Refusal),
}

pub struct Replay {
    scheduler: Scheduler,
    /// A replica, which checks every decision again.
    committed: Ledger,
    agents: Agents,
    /// Each live allocation's place among the jobs, and when it was booked and for when.
    live: BTreeMap<AllocationId, (usize, Option<(Time, Time)>)>,
    fates: Vec<Fate>,
    done: usize,
}

fn write(user: &UserName, key: impl ToString) -> Write {
    let key = key.to_string().parse().expect("it is a valid key");
    Write { user: user.clone(), is_operator: false, key, digest: 0 }
}

impl Replay {
    pub fn new(nodes: impl IntoIterator<Item = NodeSpec>, graph: Graph, policy: Policy) -> Result<Self, ReplayError> {
        // The trace's jobs did run, so only a longest limit that the policy itself sets should refuse any.
        let mut policy = policy.with_changed_keys_set();
        if !policy.set_keys.contains("max_limit_s") {
            let set = policy.sharing.partitions.keys().map(|name| policy.longest_limit(Some(name)));
            policy.max_limit = set.fold(Span::from_days(365), Span::max).max(policy.default_limit);
        }
        let mut scheduler = Scheduler::take_over(Ledger::default(), Moment::exact(DAWN), Timers::default(), 0);
        let operator = "operator".parse().expect("it is a valid name");
        scheduler.set_policy(&write(&operator, "policy"), policy)?;
        scheduler.set_graph(&write(&operator, "graph"), graph)?;
        let agents = Agents::connect(&mut scheduler, nodes)?;
        let (committed, live, fates) = Default::default();
        Ok(Self { scheduler, committed, agents, live, fates, done: 0 })
    }

    pub fn capacity(&self) -> Capacity {
        Capacity::of(self.scheduler.ledger().fleet())
    }

    /// `jobs` are in order of submission. `progress` is told how many have ended or been refused.
    pub fn run(mut self, jobs: &[Job], mut progress: impl FnMut(usize)) -> Result<Vec<Fate>, ReplayError> {
        self.settle(jobs)?;
        loop {
            let next_submit = |replay: &Self| jobs.get(replay.fates.len()).map(|job| DAWN + job.submit);
            let events = [next_submit(&self), self.agents.next_ending(), self.scheduler.next_appointment()];
            let Some(now) = events.into_iter().flatten().min() else { return Ok(self.fates) };
            self.scheduler.skip_to(Moment::exact(now));
            self.settle(jobs)?;
            while next_submit(&self).is_some_and(|time| time <= now) {
                self.submit(&jobs[self.fates.len()]);
                self.settle(jobs)?;
            }
            progress(self.done);
        }
    }

    fn submit(&mut self, job: &Job) {
        let name = "job".parse().expect("it is a valid name");
        let draft = Draft::new(Kind::StreamedJob, name, job.wish.clone());
        match self.scheduler.create(&write(&job.user, self.fates.len()), draft) {
            Ok(written) => {
                self.live.extend(written.allocation.map(|id| (id, (self.fates.len(), None))));
                self.fates.push(Fate::NeverStarted);
            }
            Err(rejection) => {
                self.fates.push(Fate::Refused(rejection.to_string()));
                self.done += 1;
            }
        }
    }

    /// Until nothing more happens at this instant.
    fn settle(&mut self, jobs: &[Job]) -> Result<(), ReplayError> {
        loop {
            self.agents.report(&mut self.scheduler)?;
            let busy = self.scheduler.settle() == Span::ZERO;
            self.scheduler.take_notices();
            for entry in self.scheduler.take_entries() {
                self.committed.apply(&entry)?.allocations.iter().for_each(|revised| self.note(revised, jobs));
            }
            if !busy && !self.agents.have_news(self.scheduler.now()) {
                return Ok(());
            }
        }
    }

    fn note(&mut self, Revised { before, after }: &Revised, jobs: &[Job]) {
        let Some((at, promise)) = self.live.get_mut(&after.id) else { return };
        *promise = promise.or(after.promise.map(|promise| (self.scheduler.now(), promise.start_by())));
        if after.run().is_some() && before.as_ref().is_none_or(|before| before.run().is_none()) {
            self.agents.launch(after, jobs[*at].needs);
        }
        if let Some(fate) = fate(after, *promise) {
            self.fates[*at] = fate;
            self.done += 1;
            self.live.remove(&after.id);
            self.agents.forget(after);
        }
    }
}

/// `None` until it has ended.
fn fate(allocation: &Allocation, promise: Option<(Time, Time)>) -> Option<Fate> {
    let Phase::Ended { at, outcome, run } = &allocation.phase else { return None };
    let Some((run, (booked, start_by))) = run.as_ref().zip(promise) else {
        return Some(Fate::Refused(outcome.reason.clone()));
    };
    let [booked, start_by, start, end] = [booked, start_by, run.started, *at].map(|time| time.since(DAWN));
    let (timed_out, held) = (outcome.verdict == Verdict::Timeout, Capacity::held_by(&run.placement));
    Some(Fate::Ran(Ran { booked, start_by, start, end, timed_out, held }))
}
