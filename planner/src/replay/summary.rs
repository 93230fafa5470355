//! The figures of a replay. Times are in seconds.

use berth_ledger::Span;

use super::job::{Capacity, Job, JobResult, JobRun};

/// A job shorter than this counts as this long, so that the briefest do not swamp the slowdown.
const SLOWDOWN_BOUND_S: f64 = 10.0;

/// The part of the fleet's time that jobs held, from 0 to 1. A handover margin counts as idle.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Utilisation {
    pub gpus: f64,
    pub cores: f64,
}

impl Utilisation {
    /// Of whichever is the busier.
    pub fn overall(self) -> f64 {
        self.gpus.max(self.cores)
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Summary {
    pub jobs: usize,
    pub refused: usize,
    pub never_started: usize,
    pub timed_out: usize,
    pub broken_promises: usize,
    /// Jobs that were told their start when they were submitted.
    pub promised_at_once: usize,
    /// Of the jobs that ran, shortest first.
    pub waits: Vec<f64>,
    pub mean_bounded_slowdown: f64,
    /// From the first submission to the last end.
    pub makespan: f64,
    pub utilisation: Utilisation,
    /// Up to the last submission, which leaves out the tail in which the fleet runs dry.
    pub utilisation_under_load: Utilisation,
}

fn seconds(span: Span) -> f64 {
    span.millis() as f64 / 1000.0
}

fn ratio(part: f64, whole: f64) -> f64 {
    if part > 0.0 && whole > 0.0 { part / whole } else { 0.0 }
}

impl Summary {
    pub fn of<'a>(fleet: Capacity, outcomes: impl IntoIterator<Item = (&'a Job, &'a JobResult)>) -> Self {
        let (mut summary, mut runs, mut last_submit) = (Self::default(), Vec::new(), 0.0);
        let mut slowdowns = 0.0;
        for (job, result) in outcomes {
            summary.jobs += 1;
            last_submit = seconds(job.submit).max(last_submit);
            match result {
                JobResult::Refused(_) => summary.refused += 1,
                JobResult::NeverStarted => summary.never_started += 1,
                JobResult::Ran(ran) => {
                    let [submit, start, end] = [job.submit, ran.start, ran.end].map(seconds);
                    summary.waits.push(start - submit);
                    summary.timed_out += usize::from(ran.timed_out);
                    summary.broken_promises += usize::from(ran.start > ran.start_by);
                    summary.promised_at_once += usize::from(ran.booked == job.submit);
                    summary.makespan = summary.makespan.max(end);
                    slowdowns += ((end - submit) / (end - start).max(SLOWDOWN_BOUND_S)).max(1.0);
                    runs.push(ran);
                }
            }
        }
        summary.waits.sort_by(f64::total_cmp);
        summary.mean_bounded_slowdown = ratio(slowdowns, runs.len() as f64);
        summary.utilisation = utilisation(fleet, &runs, summary.makespan);
        summary.utilisation_under_load = utilisation(fleet, &runs, last_submit);
        summary
    }

    pub fn mean_wait(&self) -> f64 {
        ratio(self.waits.iter().sum(), self.waits.len() as f64)
    }

    /// The shortest wait that `percent` of the jobs did not exceed.
    pub fn wait_percentile(&self, percent: usize) -> f64 {
        let rank = (self.waits.len() * percent).div_ceil(100);
        self.waits.get(rank.saturating_sub(1)).copied().unwrap_or(0.0)
    }
}

fn utilisation(fleet: Capacity, runs: &[&JobRun], until: f64) -> Utilisation {
    let of = |amount: fn(Capacity) -> u64| {
        let held =
            |ran: &&JobRun| amount(ran.held) as f64 * (seconds(ran.end).min(until) - seconds(ran.start).min(until));
        ratio(runs.iter().map(held).sum(), amount(fleet) as f64 * until)
    };
    Utilisation { gpus: of(|capacity| capacity.gpus), cores: of(|capacity| capacity.cores) }
}
