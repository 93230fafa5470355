//! The leader works in turns. Each takes a batch of commands, so that many decisions share one proposal and one sync.

use std::collections::VecDeque;

use berth_ledger::work::{self, Budget, Work};
use berth_ledger::{Entry, Ledger, NodeName, Span, Time};
use berth_planner::{ClockSample, LivenessTimeouts, Scheduler};
use berth_proto::v1;

use super::agents::{CurrentSessions, SessionEvent, SessionId};
use super::command::{Command, Reply, Request};
use super::commit_queue::CommitItem;
use super::user_lines::UserLines;
use super::users::{self, Outcome};
use crate::clocks::LeaderClock;
use crate::state::{Decision, Proposer, State};

/// About as many of the cheapest commands as a turn's budget allows. A driver sizes its channels by it.
pub const MAX_COMMANDS_PER_TURN: usize = 1024;

/// Sharing with the replica applies the changes in flight once more, so it waits until they are no more than this.
const MAX_CHANGES_REPLAYED: usize = 8192;

/// What a turn asks its driver to do, in this order.
pub enum TurnOutput<T> {
    Session(SessionId, SessionEvent),
    /// The turn has made all of its decisions, and this is the time that it made them at.
    Decided(LeaderClock),
    /// A line for the operator's log.
    Log(String),
    /// For the [`CommitQueue`](super::CommitQueue).
    Commit(CommitItem<T>),
    /// A reply that rests on no commit.
    Reply(Reply<T>),
}

/// State that lives for one Raft term as leader. `T` is the driver's address for a reply.
pub struct Leader<T> {
    scheduler: Scheduler,
    proposer: Proposer,
    /// The entries of each of the latest proposals, while [`share_committed`](Self::share_committed) needs them.
    recent_entries: Option<Vec<Vec<Entry>>>,
    sessions: CurrentSessions,
    /// The monotonic time that the scheduler was last advanced to.
    advanced_to: Time,
    inherited_nodes: usize,
    pulses: Vec<(NodeName, SessionId)>,
    agent_queue: VecDeque<Request<T>>,
    user_lines: UserLines<Request<T>>,
}

/// What one turn has decided so far.
struct Batch<T> {
    decisions: Vec<Decision>,
    on_commit: Vec<Reply<T>>,
    at_once: Vec<Reply<T>>,
}

impl<T> Leader<T> {
    /// `ledger` and `proposer` must come from a state that has the whole log applied. `entropy` sets a new epoch apart.
    pub fn take_over(
        ledger: Ledger,
        proposer: Proposer,
        sample: ClockSample,
        timeouts: LivenessTimeouts,
        entropy: u16,
    ) -> Self {
        Self {
            inherited_nodes: ledger.fleet().nodes().filter(|node| !node.condition.silent).count(),
            scheduler: Scheduler::take_over(ledger, sample, timeouts, entropy),
            proposer,
            recent_entries: None,
            sessions: CurrentSessions::default(),
            advanced_to: sample.monotonic,
            pulses: Vec::new(),
            agent_queue: VecDeque::new(),
            user_lines: UserLines::default(),
        }
    }

    /// The committed ledger, plus this leader's entries in flight. Those may never commit.
    pub fn view(&self) -> &Ledger {
        self.scheduler.ledger()
    }

    pub fn clock(&self) -> LeaderClock {
        LeaderClock::new(&self.scheduler, self.advanced_to)
    }

    /// How many nodes were up at the takeover.
    pub fn inherited_nodes(&self) -> usize {
        self.inherited_nodes
    }

    pub fn enqueue(&mut self, request: Request<T>) {
        match &request.command {
            Command::Agent(_) => self.agent_queue.push_back(request),
            Command::User(command) => self.user_lines.push(command.user().cloned(), request),
        }
    }

    /// A pulse is a heartbeat with no news. It needs no reply, so it waits for the next turn without causing one.
    pub fn enqueue_pulses(&mut self, pulses: impl IntoIterator<Item = (NodeName, SessionId)>) {
        self.pulses.extend(pulses);
    }

    pub fn has_queued_commands(&self) -> bool {
        !self.agent_queue.is_empty() || !self.user_lines.is_empty()
    }

    /// Lets the view share its large tables with the replica, which only saves memory.
    ///
    /// The view is ahead, so it needs the entries in flight. It keeps those from the first call on, and the driver
    /// calls again with later states until this returns true.
    pub fn share_committed(&mut self, committed: &State) -> bool {
        let recent = self.recent_entries.get_or_insert_default();
        let lead = usize::try_from(self.proposer.lead_over(committed)).unwrap_or(usize::MAX);
        let Some(applied) = recent.len().checked_sub(lead) else { return false };
        recent.drain(..applied);
        if recent.iter().flatten().map(|entry| entry.changes.len()).sum::<usize>() > MAX_CHANGES_REPLAYED {
            return false;
        }
        self.scheduler.share_committed(committed.ledger.clone(), recent.iter().flatten());
        self.recent_entries = None;
        true
    }

    /// Runs agents' commands, then users' commands, and then the scheduler's own work, each for a share of `budget`
    /// units of work. Users' commands also stop once `has_time` says so, but one always runs.
    ///
    /// Returns how soon the next turn is due if no command arrives.
    pub fn take_turn(
        &mut self,
        sample: ClockSample,
        budget: u64,
        mut has_time: impl FnMut() -> bool,
        mut emit: impl FnMut(TurnOutput<T>),
    ) -> Span {
        let budget = Budget::of(budget);
        let mut batch = Batch { decisions: Vec::new(), on_commit: Vec::new(), at_once: Vec::new() };
        self.scheduler.advance(sample);
        self.advanced_to = sample.monotonic;
        for (node, session) in self.pulses.drain(..) {
            if let Some(event) = self.sessions.pulse(&mut self.scheduler, &node, session) {
                emit(TurnOutput::Session(session, event));
            }
        }
        self.collect_entries(&mut batch, None, None);

        budget.share().run(|| {
            let Some(request) = self.agent_queue.pop_front() else { return false };
            self.execute(request, &mut batch, &mut emit);
            true
        });
        let mut user_lines = std::mem::take(&mut self.user_lines);
        let mut execute = |request| self.execute(request, &mut batch, &mut emit);
        budget.share().run(|| user_lines.serve_next(&mut execute) && has_time());
        self.user_lines = user_lines;

        let next_tick = self.scheduler.tick_within(budget);
        self.collect_entries(&mut batch, None, None);
        self.finish_turn(batch, emit);
        if self.has_queued_commands() { Span::ZERO } else { next_tick }
    }

    /// Returns what is left of a command that takes several steps.
    fn execute(
        &mut self,
        request: Request<T>,
        batch: &mut Batch<T>,
        emit: &mut impl FnMut(TurnOutput<T>),
    ) -> Option<Request<T>> {
        let Request { command, action, reply_to } = request;
        let action = action.map(|action| *action);
        // Its reply costs about as much as a change.
        work::count(Work::Change, 1);
        match command {
            Command::User(command) => {
                let (result, work) = command.execute(&mut self.scheduler);
                if let Ok(Outcome::Unfinished(rest)) = result {
                    let made_entries = self.collect_entries(batch, work, action.clone());
                    let action = action.filter(|_| !made_entries).map(Box::new);
                    return Some(Request { command: (*rest).into(), action, reply_to });
                }
                let made_entries = self.collect_entries(batch, work, action);
                // Even a refusal waits, since it may rest on an entry in flight.
                batch.on_commit.push(Reply { reply_to, result, needs_leadership_check: !made_entries });
            }
            Command::Agent(command) => {
                let awaits_commit = command.awaits_commit();
                let notify = |session, event| emit(TurnOutput::Session(session, event));
                let result = self.sessions.execute(*command, &mut self.scheduler, notify).map(|()| Outcome::Done);
                self.collect_entries(batch, None, action);
                let replies = if awaits_commit { &mut batch.on_commit } else { &mut batch.at_once };
                replies.push(Reply { reply_to, result, needs_leadership_check: false });
            }
        }
        None
    }

    /// Moves the scheduler's new entries to the batch. Returns whether there were any.
    fn collect_entries(&mut self, batch: &mut Batch<T>, work: Option<v1::Work>, action: Option<v1::Action>) -> bool {
        let entries = self.scheduler.take_entries();
        let made_entries = !entries.is_empty();
        batch.decisions.extend(Decision::all(entries, work, action));
        made_entries
    }

    fn finish_turn(&mut self, batch: Batch<T>, mut emit: impl FnMut(TurnOutput<T>)) {
        emit(TurnOutput::Decided(self.clock()));
        for notice in self.scheduler.take_notices() {
            emit(TurnOutput::Log(notice));
        }
        // The proposals go first, so that they replicate while the replies are being completed.
        for proposal in self.proposer.pack(batch.decisions) {
            self.recent_entries.iter_mut().for_each(|recent| recent.push(proposal.entries.clone()));
            emit(TurnOutput::Commit(CommitItem::Proposal(proposal)));
        }
        for reply in batch.at_once {
            emit(TurnOutput::Reply(reply));
        }
        if !batch.on_commit.is_empty() {
            let complete = |reply: Reply<T>| Reply { result: users::complete(reply.result, self.view()), ..reply };
            emit(TurnOutput::Commit(CommitItem::Replies(batch.on_commit.into_iter().map(complete).collect())));
        }
    }
}
