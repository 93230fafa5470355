//! FCFS and EASY backfill, to measure the scheduler against. They fit jobs with its search and keep its margin.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use berth_formats::fleet::FleetFile;
use berth_ledger::*;

use crate::replay::{Capacity, Job, JobResult, JobRun, REPLAY_START};
use crate::{PlanContext, Search};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Baseline {
    /// Nothing passes the first job in the queue.
    Fcfs,
    /// A job may pass, if the first can then still start as early as it could before, on any nodes.
    Easy,
}

struct Machine<'a> {
    jobs: &'a [Job],
    idle: &'a Ledger,
    calendar: Calendar,
    now: Time,
    /// By when they really end.
    running: BTreeMap<(Time, usize), Placement>,
    results: Vec<JobResult>,
}

/// A job, and a number that it shares with all that ask for the same resources.
struct Waiting {
    at: usize,
    shape: usize,
    request: Request,
}

pub fn run(baseline: Baseline, fleet: &FleetFile, jobs: &[Job]) -> Vec<JobResult> {
    let mut idle = Ledger::default();
    let nodes = fleet.nodes().map(|spec| Change::PutNode(Arc::new(Node { spec, condition: NodeCondition::default() })));
    let changes = nodes.chain(fleet.policy.clone().map(Change::SetPolicy)).collect();
    idle.apply(&Entry { time: REPLAY_START, changes }).unwrap();
    let (calendar, running, results) =
        (idle.calendar().clone(), BTreeMap::new(), vec![JobResult::NeverStarted; jobs.len()]);
    let mut machine = Machine { jobs, idle: &idle, calendar, now: REPLAY_START, running, results };
    let (mut arrivals, mut queue, mut shapes) = (jobs.iter().enumerate().peekable(), VecDeque::new(), BTreeMap::new());
    loop {
        let next_end = machine.running.first_key_value().map(|(&(end, _), _)| end);
        let next = next_end.into_iter().chain(arrivals.peek().map(|(_, job)| REPLAY_START + job.submit)).min();
        let Some(now) = next else { return machine.results };
        machine.advance(now);
        while let Some((at, job)) = arrivals.next_if(|(_, job)| REPLAY_START + job.submit <= now) {
            let request = job.spec.clone().resolve(idle.policy(), now).unwrap();
            let unused = shapes.len();
            queue.push_back(Waiting { at, shape: *shapes.entry(request.resources.clone()).or_insert(unused), request });
        }
        while let Some((first, placement)) = queue.front().and_then(|first| Some((first, machine.fit(first, now)?))) {
            machine.start(first, placement);
            queue.pop_front();
        }
        if baseline == Baseline::Easy
            && let Some(first) = queue.pop_front()
        {
            let shadow = machine.fit(&first, Time::MAX).unwrap();
            // For each shape, the shortest limit with which it failed.
            let mut failed = vec![Span::from_millis(u64::MAX); shapes.len()];
            queue.retain(|job| {
                let passed = job.request.limit < failed[job.shape] && machine.backfill(job, &first, &shadow);
                if !passed {
                    failed[job.shape] = failed[job.shape].min(job.request.limit);
                }
                !passed
            });
            queue.push_front(first);
        }
    }
}

impl Machine<'_> {
    fn advance(&mut self, now: Time) {
        self.now = now;
        while let Some(ended) = self.running.first_entry().filter(|first| first.key().0 <= now) {
            let ((_, at), placement) = ended.remove_entry();
            self.free(at, &placement);
        }
    }

    fn fit(&self, job: &Waiting, latest: Time) -> Option<Placement> {
        let context = PlanContext { calendar: &self.calendar, ..PlanContext::of(self.idle, self.now) };
        Search::new(context, &Kind::StreamedJob, &job.request).unwrap().earliest(latest, &|_| true)
    }

    fn hold(&mut self, at: usize, placement: &Placement) {
        let (holder, window) = (AllocationId(at as u64), placement.window);
        for share in &placement.shares {
            let (_, devices, _) = self.idle.locate(share).unwrap();
            let started = window.start <= self.now;
            self.calendar
                .add(&share.node, DeviceHold { devices, ..DeviceHold::without_devices(holder, window, started) });
        }
    }

    fn free(&mut self, at: usize, placement: &Placement) {
        placement.shares.iter().for_each(|share| self.calendar.remove(&share.node, AllocationId(at as u64)));
    }

    fn start(&mut self, job: &Waiting, placement: Placement) {
        let (needs, limit) = (self.jobs[job.at].run_time, job.request.limit);
        let (start, end) = (self.now.since(REPLAY_START), self.now + needs.min(limit));
        let (timed_out, held) = (needs > limit, Capacity::held_by(&placement));
        self.results[job.at] = JobResult::Ran(JobRun {
            booked: start,
            start_by: start,
            start,
            end: end.since(REPLAY_START),
            timed_out,
            held,
        });
        self.hold(job.at, &placement);
        self.running.insert((end, job.at), placement);
    }

    /// Tries the job's best place, and then a place away from where the first job could start at its `shadow` time.
    fn backfill(&mut self, job: &Waiting, first: &Waiting, shadow: &Placement) -> bool {
        let Some(best) = self.fit(job, self.now) else { return false };
        let harmless = |machine: &mut Self, placement: &Placement| {
            machine.hold(job.at, placement);
            let unharmed = machine.fit(first, shadow.window.start).is_some();
            machine.free(job.at, placement);
            unharmed
        };
        let placement = if best.window.end <= shadow.window.start || harmless(self, &best) {
            Some(best)
        } else {
            let reserved = self.fit(first, shadow.window.start).unwrap();
            self.hold(first.at, &reserved);
            let elsewhere = self.fit(job, self.now);
            self.free(first.at, &reserved);
            elsewhere
        };
        placement.map(|placement| self.start(job, placement)).is_some()
    }
}
