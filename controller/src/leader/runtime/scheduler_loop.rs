//! The scheduler's thread. It takes jobs in batches, so that many decisions share one proposal and one sync.

use std::sync::Arc;
use std::time::{Duration, Instant};

use berth_ledger::{ClockCount, ClockOffset, ClockState, Epoch, Span, Time, Window};
use berth_planner::Scheduler;
use berth_proto::v1;
use tokio::runtime::Handle;
use tokio::sync::{broadcast, mpsc, watch};
use tokio::time::{sleep, timeout};

use crate::clocks;
use crate::group::controller::Controller;
use crate::leader::Sessions;
use crate::state::{Decision, Proposer};
use crate::storage::Events;

const JOBS_PER_BATCH: usize = 1024;
/// While a proposal is in flight, jobs gather for this long at most. Much of a proposal's cost is the same at any size.
const GATHERING: Duration = Duration::from_millis(5);
/// A turn takes no further job after this long, so that slow requests hold up no agent's news.
const LONGEST_TURN: Duration = Duration::from_millis(50);
/// The thread comes round at least twice a second, so this long without is a fault.
const STALL: Span = Span::from_secs(10);

/// Gives a caller its answer.
pub type Reply = Box<dyn FnOnce() + Send>;
/// Finishes the answer at the end of the turn. It is told whether the job made any entry.
pub type Finish = Box<dyn FnOnce(&Scheduler, bool) -> Reply>;

pub struct Job {
    pub run: Box<dyn FnOnce(&mut Scheduler) -> Finish + Send>,
    pub work: Option<v1::Work>,
    pub action: Option<v1::Action>,
    /// The reply must wait until all that has been decided is committed.
    pub awaits_commit: bool,
}

/// What goes to be committed, in order.
pub enum Parcel {
    Proposal(Vec<u8>),
    /// Due once every earlier proposal is committed.
    Replies(Vec<Reply>),
}

/// What the thread is fed from.
pub struct Inbox {
    pub news: mpsc::Receiver<Box<Job>>,
    pub jobs: mpsc::Receiver<Box<Job>>,
    pub sessions: Arc<Sessions>,
    /// How many of its proposals have been applied.
    pub applied: watch::Receiver<u64>,
}

/// Ledger time as the scheduler last had it.
#[derive(Clone, Copy)]
pub struct DeskClock {
    time: Time,
    monotonic: Time,
    epoch: Epoch,
    pub disputed: bool,
    pub offset: ClockOffset,
    pub last_step: Window,
}

impl DeskClock {
    fn of(scheduler: &Scheduler) -> Self {
        let header = scheduler.ledger().header();
        Self {
            time: scheduler.now(),
            monotonic: clocks::monotonic(),
            epoch: header.epoch,
            disputed: header.clock == ClockState::Disputed,
            offset: header.clock_offset,
            last_step: scheduler.last_clock_step(),
        }
    }

    /// For others to count on from. A disputed time may have left out an outage, so it gives none.
    pub fn count(self) -> Option<ClockCount> {
        (!self.disputed).then(|| ClockCount { epoch: self.epoch, synced_at: self.now(), elapsed: Span::ZERO })
    }

    pub fn now(self) -> Time {
        self.time + clocks::monotonic().since(self.monotonic)
    }

    pub fn is_stalled(self) -> bool {
        clocks::monotonic().since(self.monotonic) > STALL
    }
}

pub struct Desk {
    controller: Arc<Controller>,
    scheduler: Scheduler,
    proposer: Proposer,
    parcels: mpsc::Sender<Parcel>,
    proposed: u64,
    committed: broadcast::Receiver<Events>,
    sessions: Arc<Sessions>,
    clock: watch::Sender<DeskClock>,
}

impl Desk {
    /// The thread ends when `parcels` closes.
    pub fn spawn(
        controller: Arc<Controller>,
        scheduler: Scheduler,
        proposer: Proposer,
        Inbox { mut news, mut jobs, sessions, mut applied }: Inbox,
        parcels: mpsc::Sender<Parcel>,
    ) -> watch::Receiver<DeskClock> {
        let (clock, reading) = watch::channel(DeskClock::of(&scheduler));
        let committed = controller.replica.events();
        let mut desk = Self { controller, scheduler, proposer, parcels, proposed: 0, committed, sessions, clock };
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
                let Some(rest) = desk.take_turn(first.drain(..).chain(in_time).map(|job| *job)) else { break };
                batch.extend(waiting);
                let open = !batch.is_empty()
                    || runtime.block_on(async {
                        if rest > Span::ZERO && jobs.len() < JOBS_PER_BATCH {
                            let _ = timeout(GATHERING, applied.wait_for(|&applied| applied == desk.proposed)).await;
                        }
                        tokio::select! {
                            biased;
                            () = desk.parcels.closed() => false,
                            count = news.recv_many(&mut first, JOBS_PER_BATCH) => count > 0,
                            count = jobs.recv_many(&mut batch, JOBS_PER_BATCH) => count > 0,
                            () = desk.sessions.many_pulses() => true,
                            () = sleep(Duration::from_millis(rest.millis())) => true,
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
        self.scheduler.advance(self.controller.agreed_time()?);
        self.adopt_committed();
        self.sessions.pass_on_pulses(&mut self.scheduler);
        let mut decisions: Vec<_> = Decision::all(self.scheduler.take_entries(), None).collect();
        let mut answers = Vec::new();
        for Job { run, work, mut action, awaits_commit } in jobs {
            let finish = run(&mut self.scheduler);
            let entries = self.scheduler.take_entries();
            answers.push((finish, !entries.is_empty(), awaits_commit));
            decisions
                .extend(Decision::all(entries, work).map(|decision| Decision { action: action.take(), ..decision }));
        }
        self.clock.send_replace(DeskClock::of(&self.scheduler));
        let rest = self.scheduler.tick();
        decisions.extend(Decision::all(self.scheduler.take_entries(), None));
        self.controller.replica.store.meters.turn_seconds.observe(began.elapsed().as_secs_f64());
        for notice in self.scheduler.take_notices() {
            tracing::info!("{notice}");
        }
        for proposal in self.proposer.pack(decisions) {
            self.parcels.blocking_send(Parcel::Proposal(proposal)).ok()?;
            self.proposed += 1;
        }
        let mut replies = Vec::new();
        for (finish, made_entries, awaits_commit) in answers {
            let reply = finish(&self.scheduler, made_entries);
            if awaits_commit { replies.push(reply) } else { reply() }
        }
        if !replies.is_empty() {
            self.parcels.blocking_send(Parcel::Replies(replies)).ok()?;
        }
        Some(rest)
    }

    /// It only saves memory, so any that were missed do not matter.
    fn adopt_committed(&mut self) {
        while let Ok(events) = self.committed.try_recv() {
            events.allocations.iter().for_each(|allocation| self.scheduler.share_committed(allocation));
        }
    }
}
