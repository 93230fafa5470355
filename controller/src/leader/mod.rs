//! One spell of leadership: the scheduler on its own thread, and the proposals that it has in flight.

mod commit;
mod desk;
mod handover;
mod sessions;

use std::cell::RefCell;
use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use berth_planner::Scheduler;
use berth_proto::refusal::Reason;
use berth_proto::v1;
pub use desk::DeskClock;
use desk::{Desk, Job};
use futures::StreamExt;
pub use handover::hand_over;
use openraft::async_runtime::WatchReceiver;
use openraft::type_config::alias::CommittedLeaderIdOf;
pub use sessions::{SessionLink, Sessions};
use tokio::sync::{broadcast, mpsc, oneshot, watch};
use tokio::time::{sleep, timeout};
use tonic::Status;

use crate::clocks;
use crate::controller::Controller;
use crate::raft::Types;
use crate::state::Proposer;

/// Callers past this many wait their turn outside.
const JOBS_WAITING: usize = 4096;

tokio::task_local! {
    /// The operator's order that the call being served carries out, if it is one.
    pub static ACTION: RefCell<Option<v1::Action>>;
}

pub struct Leadership {
    jobs: mpsc::Sender<Job>,
    /// Agents' jobs, which wait behind no user's.
    news: mpsc::Sender<Job>,
    /// How many of this leadership's proposals have been applied. It closes when the leadership ends.
    applied: watch::Receiver<u64>,
    clock: watch::Receiver<DeskClock>,
    pub sessions: Sessions,
}

fn lost_leadership() -> Status {
    Reason::NoQuorum.because("the leader changed while it was answering")
}

/// The scheduler's answer, which must not reach a user before what it rests on is committed.
pub struct Decided<T> {
    answer: T,
    /// The proposals up to and including its own.
    proposals: u64,
    made_entries: bool,
}

impl Leadership {
    /// Runs `decide` on the scheduler's thread. `work` goes with the entry that submits it.
    pub async fn decide<T: Send + 'static>(
        &self,
        work: Option<v1::Work>,
        decide: impl FnOnce(&mut Scheduler) -> T + Send + 'static,
    ) -> Result<Decided<T>, Status> {
        self.queue(&self.jobs, work, decide).await
    }

    /// Like [`decide`](Self::decide), for an agent's news.
    pub async fn decide_first<T: Send + 'static>(
        &self,
        decide: impl FnOnce(&mut Scheduler) -> T + Send + 'static,
    ) -> Result<Decided<T>, Status> {
        self.queue(&self.news, None, decide).await
    }

    async fn queue<T: Send + 'static>(
        &self,
        queue: &mpsc::Sender<Job>,
        work: Option<v1::Work>,
        decide: impl FnOnce(&mut Scheduler) -> T + Send + 'static,
    ) -> Result<Decided<T>, Status> {
        let action = ACTION.try_with(|slot| slot.borrow().clone()).ok().flatten();
        let (reply, decided) = oneshot::channel();
        let run = Box::new(move |scheduler: &mut Scheduler| {
            let answer = decide(scheduler);
            Box::new(move |proposals, made_entries| drop(reply.send(Decided { answer, proposals, made_entries }))) as _
        });
        let round_trip = async {
            queue.send(Job { run, work, action }).await.ok()?;
            decided.await.ok()
        };
        tokio::select! {
            decided = round_trip => decided.ok_or_else(lost_leadership),
            () = self.ended() => Err(lost_leadership()),
        }
    }

    /// Waits until all that was decided up to then is committed.
    pub async fn committed<T>(&self, decided: Decided<T>) -> Result<T, Status> {
        self.applied.clone().wait_for(|&applied| applied >= decided.proposals).await.map_err(|_| lost_leadership())?;
        Ok(decided.answer)
    }

    /// Waits until the answer can be given to a user.
    pub async fn confirm<T>(&self, controller: &Controller, decided: Decided<T>) -> Result<T, Status> {
        let made_entries = decided.made_entries;
        let answer = self.committed(decided).await?;
        // A commit proves that this was still the leader. An answer without one needs other proof.
        if !made_entries {
            timeout(Duration::from_secs(2), controller.read_index()).await.map_err(|_| lost_leadership())??;
            self.applied.has_changed().map_err(|_| lost_leadership())?;
        }
        Ok(answer)
    }

    /// For an agent's news, which has no answer that rests on a commit.
    pub async fn tell<T: Send + 'static>(
        &self,
        tell: impl FnOnce(&mut Scheduler) -> T + Send + 'static,
    ) -> Result<T, Status> {
        Ok(self.decide_first(tell).await?.answer)
    }

    pub async fn ended(&self) {
        let _ = self.applied.clone().wait_for(|_| false).await;
    }

    pub fn clock(&self) -> DeskClock {
        *self.clock.borrow()
    }
}

/// Takes up the leadership whenever Raft gives it to this controller.
pub async fn keep_leading(controller: Arc<Controller>) {
    let mut metrics = controller.raft.server_metrics();
    loop {
        match controller.raft.as_leader() {
            Ok(leader) => {
                let Err(cause) = lead(&controller, leader.to_committed_leader_id()).await;
                controller.replica.store.meters.leading.store(false, Ordering::Relaxed);
                if controller.leadership.send_replace(None).is_some() {
                    tracing::info!("stopped deciding: {cause}");
                }
                sleep(Duration::from_millis(5)).await;
            }
            Err(_) => drop(timeout(Duration::from_secs(1), metrics.changed()).await),
        }
    }
}

async fn lead(controller: &Arc<Controller>, term: CommittedLeaderIdOf<Types>) -> Result<Infallible, String> {
    let in_words = |status: Status| status.message().to_owned();
    // The view must start from everything that is in the log, an earlier spell's proposals too.
    let last_index = controller.raft.metrics().borrow_watched().last_log_index;
    controller.catch_up().await.map_err(in_words)?;
    let applied = controller.raft.wait(Some(Duration::from_secs(1)));
    applied.applied_index_at_least(last_index, "takeover").await.map_err(|error| error.to_string())?;
    let mut answers = controller.poll_members();
    while controller.moment().is_none() && answers.next().await.is_some() {}
    drop(answers);
    let moment = controller.moment().ok_or("a majority's clocks cannot be read")?;

    let nodes_to_tell = controller.replica.nodes_to_tell();
    let start = |committed: &crate::store::Committed, _: &crate::store::View| {
        Ok((committed.state.ledger.clone(), Proposer::after(&committed.state, clocks::random())))
    };
    let (ledger, proposer) = controller.read(start).await.map_err(in_words)?;
    let mut timers = controller.tuning.timers();
    if let Some(longest) = controller.clocks.longest_outage(ledger.header().time) {
        timers.max_outage = timers.max_outage.min(longest);
    }
    let scheduler = Scheduler::take_over(ledger, moment, timers, clocks::random() as u16);

    let (jobs, job_queue) = mpsc::channel(JOBS_WAITING);
    let (news, news_queue) = mpsc::channel(JOBS_WAITING);
    let (proposals, proposal_queue) = mpsc::channel(1);
    let (count_applied, applied) = watch::channel(0);
    let clock = Desk::spawn(controller.clone(), scheduler, proposer, [news_queue, job_queue], proposals);
    let leadership = Arc::new(Leadership { jobs, news, applied, clock, sessions: Sessions::default() });
    controller.leadership.send_replace(Some(leadership.clone()));
    controller.replica.store.meters.leading.store(true, Ordering::Relaxed);
    tracing::info!("leading in term {}", term.term);
    Err(tokio::select! {
        Err(cause) = commit::commit_in_order(&controller.raft, term, proposal_queue, count_applied) => cause,
        cause = watch_over(controller, &leadership, term) => cause,
        never = wake_sessions(&leadership.sessions, nodes_to_tell) => match never {},
    })
}

/// Returns when this controller should no longer decide.
async fn watch_over(controller: &Controller, leadership: &Leadership, term: CommittedLeaderIdOf<Types>) -> String {
    let mut metrics = controller.raft.server_metrics();
    loop {
        let _ = timeout(Duration::from_millis(200), metrics.changed()).await;
        if !controller.raft.as_leader().is_ok_and(|leader| leader.to_committed_leader_id() == term) {
            return "the leadership has moved on".to_owned();
        }
        if !controller.leads_a_majority() {
            return "a majority no longer answers".to_owned();
        }
        let wrong_clock = || controller.moment().is_some_and(|moment| moment.utc.contradicts(clocks::utc()));
        if wrong_clock() {
            // The others' clocks may have been stepped too, since they were last read.
            controller.poll_members().count().await;
        }
        let trouble = wrong_clock().then_some("this controller's clock disagrees with the majority's");
        let trouble = trouble.or(leadership.clock().is_stalled().then_some("the scheduler has stalled"));
        if let Some(trouble) = trouble
            && controller.membership().voter_ids().count() > 1
        {
            tracing::warn!("{trouble}, so it hands the leadership over");
            if hand_over(controller, None).await.is_err() {
                sleep(Duration::from_secs(1)).await;
            }
        }
    }
}

async fn wake_sessions(sessions: &Sessions, mut nodes: broadcast::Receiver<Vec<berth_ledger::NodeName>>) -> Infallible {
    loop {
        // The sender lives as long as the controller, so an error only means that some were missed.
        sessions.wake(nodes.recv().await.ok());
    }
}
