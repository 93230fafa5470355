//! What goes into a replay, and what comes out for each job.

use berth_ledger::{Fleet, Placement, RequestSpec, Span, UserName};

/// Times count from the start of the replay.
#[derive(Clone, Debug)]
pub struct Job {
    pub submit: Span,
    pub user: UserName,
    pub spec: RequestSpec,
    /// How long it runs, unless its limit comes first.
    pub run_time: Span,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum JobResult {
    Refused(String),
    /// Accepted, and still waiting when nothing was left to happen.
    NeverStarted,
    Ran(JobRun),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct JobRun {
    /// When it was first booked, and the start that it was promised then.
    pub booked: Span,
    pub start_by: Span,
    pub start: Span,
    pub end: Span,
    pub timed_out: bool,
    pub held: Capacity,
}

/// What a fleet has, or a job holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Capacity {
    pub nodes: u64,
    pub cores: u64,
    pub gpus: u64,
}

impl Capacity {
    pub fn of(fleet: &Fleet) -> Self {
        fleet.nodes().fold(Self::default(), |sum, node| Self {
            nodes: sum.nodes + 1,
            cores: sum.cores + u64::from(node.spec.bookable_cores().len()),
            gpus: sum.gpus + node.spec.gpus.len() as u64,
        })
    }

    pub(crate) fn held_by(placement: &Placement) -> Self {
        let shares = placement.shares.iter();
        let cores = shares.clone().map(|share| u64::from(share.cores.len())).sum();
        Self { nodes: shares.len() as u64, cores, gpus: shares.map(|share| share.gpus.len() as u64).sum() }
    }
}
