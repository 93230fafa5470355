//! The scheduler's thread. It takes jobs in batches, so that many decisions share one proposal and one sync.

use std::sync::Arc;
use std::time::{Duration, Instant};

use berth_ledger::{ClockState, Span, Time};
use berth_planner::Scheduler;
use berth_proto::v1;
use tokio::runtime::Handle;
use tokio::sync::{mpsc, watch};

use crate::clocks;
use crate::controller::Controller;
use crate::state::{Decision, Proposer};

const JOBS_PER_BATCH: usize = 256;
/// A turn takes no further job after this long, so that slow requests hold up no agent's news.
const LONGEST_TURN: Duration = Duration::from_millis(50);
/// The thread comes round at least twice a second, so this long without is a fault.
const STALL: Span = Span::from_secs(10);

/// Told how many proposals there are with the job's own, and whether the job made any entry.
type Reply = Box<dyn FnOnce(u64, bool) + Send>;

pub(super) struct Job {
    pub run: Box<dyn FnOnce(&mut Scheduler) -> Reply + Send>,
    pub work: Option<v1::Work>,
    pub action: Option<v1::Action>,
}

/// Ledger time as the scheduler last had it.
#[derive(Clone, Copy)]
pub struct DeskClock {
    time: Time,
    monotonic: Time,
    pub disputed: bool,
}

impl DeskClock {
    fn of(scheduler: &Scheduler) -> Self {
        let disputed = scheduler.ledger().header().clock == ClockState::Disputed;
        Self { time: scheduler.now(), monotonic: clocks::monotonic(), disputed }
    }

    pub fn now(self) -> Time {
        self.time + clocks::monotonic().since(self.monotonic)
    }

    pub fn is_stalled(self) -> bool {
        clocks::monotonic().since(self.monotonic) > STALL
    }
}

pub(super) struct Desk {
    controller: Arc<Controller>,
    scheduler: Scheduler,
    proposer: Proposer,
    proposals: mpsc::Sender<Vec<u8>>,
    proposed: u64,
    clock: watch::Sender<DeskClock>,
}

impl Desk {
    /// The thread ends when `proposals` closes.
    pub fn spawn(
        controller: Arc<Controller>,
        scheduler: Scheduler,
        proposer: Proposer,
        [mut news, mut jobs]: [mpsc::Receiver<Job>; 2],
        proposals: mpsc::Sender<Vec<u8>>,
    ) -> watch::Receiver<DeskClock> {
        let (clock, reading) = watch::channel(DeskClock::of(&scheduler));
        let mut desk = Self { controller, scheduler, proposer, proposals, proposed: 0, clock };
        let runtime = Handle::current();
        std::thread::spawn(move || {
            let (mut first, mut batch) = (Vec::new(), Vec::new());
            loop {
                first.extend(std::iter::from_fn(|| news.try_recv().ok()).take(JOBS_PER_BATCH));
                // Users get a share of each turn however much news there is.
                batch.extend(std::iter::from_fn(|| jobs.try_recv().ok()).take(JOBS_PER_BATCH - batch.len()));
                let (began, mut waiting) = (Instant::now(), std::mem::take(&mut batch).into_iter());
                let in_time =
                    (0..).map_while(|taken| (taken == 0 || began.elapsed() < LONGEST_TURN).then(|| waiting.next())?);
                let Some(rest) = desk.take_turn(first.drain(..).chain(in_time)) else { break };
                batch.extend(waiting);
                let open = !batch.is_empty()
                    || runtime.block_on(async {
                        tokio::select! {
                            biased;
                            () = desk.proposals.closed() => false,
                            count = news.recv_many(&mut first, JOBS_PER_BATCH) => count > 0,
                            count = jobs.recv_many(&mut batch, JOBS_PER_BATCH) => count > 0,
                            () = tokio::time::sleep(Duration::from_millis(rest.millis())) => true,
                        }
                    });
                if !open {
                    break;
                }
            }
        });
        reading
    }

    /// Returns how long it may rest, or `None` if this leadership is over.
    fn take_turn(&mut self, jobs: impl Iterator<Item = Job>) -> Option<Span> {
        let began = Instant::now();
        self.scheduler.advance(self.controller.moment()?);
        let mut decisions: Vec<_> = Decision::all(self.scheduler.take_entries(), None).collect();
        let mut replies = Vec::new();
        for Job { run, work, mut action } in jobs {
            let reply = run(&mut self.scheduler);
            let entries = self.scheduler.take_entries();
            replies.push((reply, !entries.is_empty()));
            decisions
                .extend(Decision::all(entries, work).map(|decision| Decision { action: action.take(), ..decision }));
        }
        self.clock.send_replace(DeskClock::of(&self.scheduler));
        let rest = self.scheduler.settle();
        decisions.extend(Decision::all(self.scheduler.take_entries(), None));
        self.controller.replica.store.meters.turn_seconds.observe(began.elapsed().as_secs_f64());
        for notice in self.scheduler.take_notices() {
            tracing::info!("{notice}");
        }
        for proposal in self.proposer.pack(decisions) {
            self.proposals.blocking_send(proposal).ok()?;
            self.proposed += 1;
        }
        replies.into_iter().for_each(|(reply, made_entries)| reply(self.proposed, made_entries));
        Some(rest)
    }
}
