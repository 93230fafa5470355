//! The scheduler's thread. It feeds the core's [`Leader`] from channels, and decides only when each turn begins.

use std::sync::Arc;
use std::time::{Duration, Instant};

use berth_ledger::Span;
use berth_ledger::work::Budget;
use berth_planner::TURN_BUDGET;
use tokio::runtime::Handle;
use tokio::sync::{mpsc, watch};
use tokio::time::{sleep, timeout};

use super::handle::{ReplySender, deliver};
use super::session_links::SessionLinks;
use crate::clocks::LeaderClock;
use crate::group::Controller;
use crate::leader::core::{CommitItem, Leader, MAX_COMMANDS_PER_TURN, Request, TurnOutput};

/// While a proposal is in flight, commands gather for at most this long. Much of a proposal's cost is the same at any
/// size.
const MAX_BATCH_DELAY: Duration = Duration::from_millis(5);
/// A turn takes no further user's command after this long, in case the machine is slower than the budget assumes.
const MAX_TURN_TIME: Duration = Duration::from_millis(50);
/// The longest that a turn waits for earlier work to be applied. Agents' news must be read while a quorum is slow too.
const MAX_WAIT_FOR_REPLICAS: Duration = Duration::from_millis(500);
/// What the view changes becomes its own copy. After this many changes, about 20 MiB, it shares the replica's again.
const MAX_UNSHARED_CHANGES: usize = 50_000;

pub(super) struct SchedulerLoop {
    pub controller: Arc<Controller>,
    pub leader: Leader<ReplySender>,
    pub agent_requests: mpsc::Receiver<Request<ReplySender>>,
    pub user_requests: mpsc::Receiver<Request<ReplySender>>,
    pub sessions: Arc<SessionLinks>,
    /// How many changes it has made since the view last shared the replica's tables.
    pub unshared_changes: usize,
    /// The loop ends when this closes.
    pub commit_items: mpsc::Sender<CommitItem<ReplySender>>,
    pub clock: watch::Sender<LeaderClock>,
    /// How many proposals it has made, and how many of them have been applied.
    pub proposed: u64,
    pub applied: watch::Receiver<u64>,
}

impl SchedulerLoop {
    pub fn spawn(mut self) {
        let runtime = Handle::current();
        std::thread::spawn(move || {
            let (mut lead, mut earlier_proposals) = (Budget::of(TURN_BUDGET), 0);
            while let Some(next_turn) = self.take_turn() {
                // A new command commits behind all that is in flight, so that is kept to two budgets' worth.
                if lead.is_spent() {
                    let caught_up = self.applied.wait_for(|&applied| applied >= earlier_proposals);
                    runtime.block_on(async { drop(timeout(MAX_WAIT_FOR_REPLICAS, caught_up).await) });
                    (lead, earlier_proposals) = (Budget::of(TURN_BUDGET), self.proposed);
                }
                if !self.leader.has_queued_commands() && !runtime.block_on(self.await_input(next_turn)) {
                    break;
                }
            }
        });
    }

    /// Returns how soon the next turn is due, or `None` if this leadership is over.
    fn take_turn(&mut self) -> Option<Span> {
        self.share_committed_if_due();
        self.collect_input();
        let began = Instant::now();
        let sample = self.controller.agreed_time()?;
        let has_time = || began.elapsed() < MAX_TURN_TIME;
        let next_turn = self.leader.take_turn(sample, TURN_BUDGET, has_time, |output| match output {
            TurnOutput::Session(session, event) => self.sessions.on_event(session, event),
            TurnOutput::Decided(clock) => {
                self.clock.send_replace(clock);
                self.controller.counters().turn_seconds.observe(began.elapsed().as_secs_f64());
            }
            TurnOutput::Log(line) => tracing::info!("{line}"),
            TurnOutput::Commit(mut item) => {
                if let CommitItem::Proposal(proposal) = &mut item {
                    self.proposed += 1;
                    self.unshared_changes += proposal.entries.iter().map(|entry| entry.changes.len()).sum::<usize>();
                    // Memory is freed fastest by the thread that allocated it.
                    proposal.entries = Vec::new();
                }
                // A closed channel is noticed below.
                let _ = self.commit_items.blocking_send(item);
            }
            TurnOutput::Reply(reply) => deliver(reply),
        });
        (!self.commit_items.is_closed()).then_some(next_turn)
    }

    fn share_committed_if_due(&mut self) {
        if self.unshared_changes >= MAX_UNSHARED_CHANGES
            && let Ok(true) =
                self.controller.replica.read(|committed, _| Ok(self.leader.share_committed(&committed.state)))
        {
            self.unshared_changes = 0;
        }
    }

    /// Takes all that waits, since a channel would keep one user's command behind all of another's.
    fn collect_input(&mut self) {
        for requests in [&mut self.agent_requests, &mut self.user_requests] {
            let waiting = requests.len();
            std::iter::from_fn(|| requests.try_recv().ok())
                .take(waiting)
                .for_each(|request| self.leader.enqueue(request));
        }
        self.leader.enqueue_pulses(self.sessions.take_pulses());
    }

    /// Returns when there is reason for a turn, or false if this leadership is over.
    async fn await_input(&mut self, next_turn: Span) -> bool {
        if next_turn > Span::ZERO && self.user_requests.len() < MAX_COMMANDS_PER_TURN {
            let _ = timeout(MAX_BATCH_DELAY, self.applied.wait_for(|&applied| applied == self.proposed)).await;
        }
        let request = tokio::select! {
            biased;
            () = self.commit_items.closed() => return false,
            request = self.agent_requests.recv() => request,
            request = self.user_requests.recv() => request,
            () = self.sessions.many_pulses() => return true,
            () = sleep(Duration::from_millis(next_turn.millis())) => return true,
        };
        request.map(|request| self.leader.enqueue(request)).is_some()
    }
}
