//! Clients whose every call is recorded, and the checkers' report on what they saw.

mod clients;
mod recorder;
mod requests;

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use berth_proto::v1;
use clients::{RandomClient, watch_all_changes};
use recorder::Recorder;
use requests::LONG_JOB_NAME;
pub use requests::{RequestBuilder, cancel};
use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio::task::JoinSet;

use super::checker::{CheckResult, check_history};
use super::history::{History, Op, Outcome};
use super::locking_jobs::{JobLength, LockingJobs};
use super::testbed::Testbed;
use crate::harness::{CommandOutput, eventually, wait_for};

const CLIENTS: u64 = 4;
const WATCHERS: usize = 2;

pub struct Workload {
    recorder: Arc<Recorder>,
    jobs: Arc<LockingJobs>,
    runtime: Handle,
    start: v1::ListResponse,
    stop: watch::Sender<bool>,
    clients: JoinSet<()>,
    watches: Vec<watch::Receiver<Vec<v1::WatchEvent>>>,
    _watchers: JoinSet<()>,
}

impl Workload {
    /// Starts only the watchers. The test makes the calls.
    pub fn watchers_only(testbed: &Testbed) -> Self {
        let (recorder, runtime, start) =
            (Arc::new(Recorder::new(testbed.channels())), testbed.runtime(), testbed.ledger());
        let mut watchers = JoinSet::new();
        let watch = |_| {
            let (events, watch) = watch::channel(Vec::new());
            watchers.spawn_on(watch_all_changes(recorder.clone(), start.revision, events), &runtime);
            watch
        };
        let watches = (0..WATCHERS).map(watch).collect();
        let (jobs, stop, clients) = (testbed.jobs.clone(), watch::Sender::new(false), JoinSet::new());
        Self { recorder, jobs, runtime, start, stop, clients, watches, _watchers: watchers }
    }

    /// Starts a job on each node that lasts through every fault, and clients that compete for the other GPUs.
    pub fn with_clients(testbed: &Testbed, seed: u64) -> Self {
        let mut workload = Self::watchers_only(testbed);
        for (node, status) in [("n1", 0), ("n2", 7)] {
            workload.launch(RequestBuilder::gpus(1).on(node).running(&testbed.jobs, JobLength::UntilStopped, status));
        }
        workload.start_clients(seed);
        workload
    }

    pub fn start_clients(&mut self, seed: u64) {
        self.stop.send_replace(false);
        let mut seeds = fastrand::Rng::with_seed(seed);
        for _ in 0..CLIENTS {
            let client = RandomClient { recorder: self.recorder.clone(), jobs: self.jobs.clone(), rng: seeds.fork() };
            self.clients.spawn_on(client.run(self.stop.subscribe()), &self.runtime);
        }
    }

    pub fn stop_clients(&mut self) {
        self.stop.send_replace(true);
        self.runtime.block_on(std::mem::take(&mut self.clients).join_all());
    }

    /// Makes the clients call the controllers that are now in the testbed's group.
    pub fn use_current_group(&self, testbed: &Testbed) {
        *self.recorder.controllers.lock().unwrap() = testbed.channels();
    }

    /// The present time on the history's clock.
    pub fn now(&self) -> Duration {
        self.recorder.now()
    }

    pub fn call(&self, op: impl Into<Op>) -> Outcome {
        self.runtime.block_on(self.recorder.call_until_known(&op.into()))
    }

    #[track_caller]
    pub fn call_ok(&self, op: impl Into<Op>) -> v1::Allocation {
        match self.call(op) {
            Outcome::Done(allocation) => *allocation,
            other => panic!("{other:?}"),
        }
    }

    /// Submits a job, and waits until it has tried its locks.
    #[track_caller]
    pub fn launch(&self, job: RequestBuilder) -> v1::Allocation {
        let job = self.call_ok(job);
        eventually("the job has begun", || self.jobs.launches().iter().any(|launch| launch.key == job.key));
        self.call_ok(Op::Get(job.id))
    }

    #[track_caller]
    pub fn await_state(&self, id: u64, state: v1::State) -> v1::Allocation {
        wait_for(&format!("{id} is {state:?}"), || {
            Some(self.call_ok(Op::Get(id))).filter(|found| found.state() == state)
        })
    }

    /// Waits until `count` more writes have been acknowledged.
    #[track_caller]
    pub fn await_writes(&mut self, count: u64) {
        let goal = self.recorder.writes.load(Ordering::Relaxed) + count;
        eventually("more writes are acknowledged", || {
            self.clients.try_join_next().transpose().expect("a client failed");
            self.recorder.writes.load(Ordering::Relaxed) >= goal
        });
    }

    pub fn cancel_all_but_long_jobs(&self) {
        for allocation in self.runtime.block_on(self.recorder.live()).iter().filter(|live| live.name != LONG_JOB_NAME) {
            self.call_ok(cancel(allocation.id));
        }
    }

    /// Ends all reservations, and lets every job run to its end.
    pub fn end_all_work(&mut self) {
        self.stop_clients();
        self.jobs.stop_long_jobs();
        eventually("every allocation has ended", || {
            let live = self.runtime.block_on(self.recorder.live());
            for allocation in live.iter().filter(|live| live.kind() == v1::Kind::Reservation) {
                self.call(cancel(allocation.id));
            }
            live.is_empty()
        });
    }

    pub fn report(mut self, testbed: &Testbed) -> Report {
        self.stop_clients();
        let ledger = testbed.ledger();
        let watched = |watch: &watch::Receiver<Vec<v1::WatchEvent>>| {
            let last = || watch.borrow().last().map_or(self.start.revision, |event| event.revision);
            eventually("a watcher has caught up or given up", || {
                last() >= ledger.revision || watch.has_changed().is_err()
            });
            watch.borrow().clone()
        };
        let watches = self.watches.iter().map(watched).collect();
        let calls = std::mem::take(&mut *self.recorder.calls.lock().unwrap());
        let history = History { start: self.start, calls, watches, launches: self.jobs.launches() };
        Report {
            history_check: check_history(&history, &ledger),
            clashes: self.jobs.clashes(),
            locks_taken: self.jobs.locks_taken(),
            audit: testbed.cluster.cli.run("audit --timeout 60"),
            history,
            ledger,
        }
    }

    /// Ends all work, and fails unless the checkers looked at every kind of thing and found no violation.
    #[track_caller]
    pub fn finish(mut self, testbed: &Testbed) -> Report {
        self.end_all_work();
        let report = self.report(testbed);
        report.assert_no_violations();
        for what in ["device windows in the ledger", "replies checked for staleness", "watch events", "exit statuses"] {
            assert!(report.history_check.checked.get(what) > Some(&0), "no {what}:\n{report}");
        }
        assert!(report.locks_taken > 0, "{report}");
        report
    }
}

pub struct Report {
    pub history: History,
    pub ledger: v1::ListResponse,
    pub history_check: CheckResult,
    pub clashes: Vec<String>,
    pub locks_taken: usize,
    pub audit: CommandOutput,
}

impl Report {
    #[track_caller]
    pub fn assert_no_violations(&self) {
        assert!(
            self.history_check.violations.is_empty() && self.clashes.is_empty() && self.audit.status == Some(0),
            "{self}"
        );
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "The history checker:\n{}", self.history_check)?;
        writeln!(
            f,
            "The jobs' own locks:\n{:>9} GPU locks taken\n{:>9} clashes",
            self.locks_taken,
            self.clashes.len()
        )?;
        self.clashes.iter().try_for_each(|clash| writeln!(f, "{clash}"))?;
        write!(f, "berth audit:\n{}{}", self.audit.stdout, self.audit.stderr)
    }
}
