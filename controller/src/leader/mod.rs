//! One spell of leadership: the scheduler on its own thread, and the proposals that it has in flight.

pub mod runtime;

use std::cell::RefCell;
use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

pub use crate::group::handover::hand_over;
use berth_planner::Scheduler;
use berth_proto::refusal::Reason;
use berth_proto::v1;
use futures::StreamExt;
use openraft::async_runtime::WatchReceiver;
use openraft::type_config::alias::CommittedLeaderIdOf;
pub use runtime::scheduler_loop::DeskClock;
use runtime::scheduler_loop::{Desk, Finish, Inbox, Job, Reply};
pub use runtime::session_links::{SessionLink, Sessions};
use tokio::sync::{broadcast, mpsc, oneshot, watch};
use tokio::time::{sleep, timeout};
use tonic::Status;

use crate::clocks;
use crate::group::controller::Controller;
use crate::raft::Types;
use crate::raft::integrity::Fitness;
use crate::state::Proposer;

/// Callers past this many wait their turn outside.
const JOBS_WAITING: usize = 4096;

tokio::task_local! {
    /// The operator's order that the call being served carries out, if it is one.
    pub static ACTION: RefCell<Option<v1::Action>>;
}

pub struct Leadership {
    jobs: mpsc::Sender<Box<Job>>,
    /// Agents' jobs, which wait behind no user's.
    news: mpsc::Sender<Box<Job>>,
    /// It closes when the leadership ends.
    lasts: watch::Receiver<()>,
    clock: watch::Receiver<DeskClock>,
    pub sessions: Arc<Sessions>,
    /// How many were up when it began.
    pub inherited_nodes: usize,
}

fn lost_leadership() -> Status {
    Reason::NoQuorum.status("the leader changed while it was answering")
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Due {
    AtOnce,
    OnCommit,
}

/// With it comes the answer, and whether `decide` made any entry.
fn job<T: 'static, A: Send + 'static>(
    due: Due,
    work: Option<v1::Work>,
    decide: impl FnOnce(&mut Scheduler) -> T + Send + 'static,
    finish: impl FnOnce(&Scheduler, T) -> A + Send + 'static,
) -> (Box<Job>, oneshot::Receiver<(A, bool)>) {
    let action = ACTION.try_with(|slot| slot.borrow().clone()).ok().flatten();
    let (reply, answered) = oneshot::channel();
    let run = Box::new(move |scheduler: &mut Scheduler| -> Finish {
        let decided = decide(scheduler);
        Box::new(move |scheduler, made_entries| -> Reply {
            let answer = finish(scheduler, decided);
            Box::new(move || drop(reply.send((answer, made_entries))))
        })
    });
    (Box::new(Job { run, work, action, awaits_commit: due == Due::OnCommit }), answered)
}

impl Leadership {
    /// Runs `decide` on the scheduler's thread, and `finish` at the end of that turn. Returns once the answer can be
    /// given to a user. `work` goes with the entry that submits it.
    ///
    /// All of them are boxed before the future is made, since a batch holds a thousand such futures.
    pub fn decide<T: 'static, A: Send + 'static>(
        &self,
        controller: &Controller,
        work: Option<v1::Work>,
        decide: impl FnOnce(&mut Scheduler) -> T + Send + 'static,
        finish: impl FnOnce(&Scheduler, T) -> A + Send + 'static,
    ) -> impl Future<Output = Result<A, Status>> {
        let (job, answered) = job(Due::OnCommit, work, decide, finish);
        async move {
            let (answer, made_entries) = self.run(&self.jobs, job, answered).await?;
            // A commit proves that this was still the leader. An answer without one needs other proof.
            if !made_entries {
                let proof = Box::pin(timeout(Duration::from_secs(2), controller.read_index()));
                proof.await.map_err(|_| lost_leadership())??;
                self.lasts.has_changed().map_err(|_| lost_leadership())?;
            }
            Ok(answer)
        }
    }

    /// For an agent's news, which has no answer that rests on a commit.
    pub async fn tell<T: Send + 'static>(
        &self,
        tell: impl FnOnce(&mut Scheduler) -> T + Send + 'static,
    ) -> Result<T, Status> {
        let (job, answered) = job(Due::AtOnce, None, tell, |_, answer| answer);
        Ok(self.run(&self.news, job, answered).await?.0)
    }

    /// Like [`tell`](Self::tell), and waits until all that was decided up to then is committed.
    pub async fn tell_and_commit<T: Send + 'static>(
        &self,
        tell: impl FnOnce(&mut Scheduler) -> T + Send + 'static,
    ) -> Result<T, Status> {
        let (job, answered) = job(Due::OnCommit, None, tell, |_, answer| answer);
        Ok(self.run(&self.news, job, answered).await?.0)
    }

    async fn run<A>(
        &self,
        queue: &mpsc::Sender<Box<Job>>,
        job: Box<Job>,
        answered: oneshot::Receiver<A>,
    ) -> Result<A, Status> {
        let round_trip = async {
            queue.send(job).await.ok()?;
            answered.await.ok()
        };
        tokio::select! {
            biased;
            answer = round_trip => answer.ok_or_else(lost_leadership),
            () = self.ended() => Err(lost_leadership()),
        }
    }

    pub async fn ended(&self) {
        let _ = self.lasts.clone().changed().await;
    }

    pub fn clock(&self) -> DeskClock {
        *self.clock.borrow()
    }
}

/// Takes up the leadership whenever Raft gives it to this controller.
pub async fn keep_leading(controller: Arc<Controller>) {
    let (mut metrics, mut fitness) = (controller.raft.server_metrics(), controller.integrity.fitness());
    loop {
        let _ = fitness.wait_for(|&fitness| fitness == Fitness::Fit).await;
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
    controller.raise_version().await.map_err(in_words)?;
    controller.confirm_digest().await.map_err(in_words)?;
    let mut answers = controller.poll_members();
    while controller.agreed_time().is_none() && answers.next().await.is_some() {}
    drop(answers);

    let nodes_to_tell = controller.replica.nodes_to_tell();
    let start = |committed: &crate::storage::Committed, _: &crate::storage::TablesView| {
        Ok((committed.state.ledger.clone(), Proposer::after(&committed.state, clocks::random())))
    };
    let (ledger, proposer) = controller.read(start).await.map_err(in_words)?;
    controller.clocks.vouch_for_upgrade(ledger.header());
    let moment = controller.agreed_time().ok_or("a majority's clocks cannot be read")?;
    let inherited_nodes = ledger.fleet().nodes().filter(|node| !node.condition.silent).count();
    let scheduler = Scheduler::take_over(ledger, moment, controller.tuning.timers(), clocks::random() as u16);

    let (jobs, job_queue) = mpsc::channel(JOBS_WAITING);
    let (news, news_queue) = mpsc::channel(JOBS_WAITING);
    let (parcels, parcel_queue) = mpsc::channel(2);
    let ((count_applied, applied), (_while_it_lasts, lasts)) = (watch::channel(0), watch::channel(()));
    let sessions = Arc::<Sessions>::default();
    let inbox = Inbox { news: news_queue, jobs: job_queue, sessions: sessions.clone(), applied };
    let clock = Desk::spawn(controller.clone(), scheduler, proposer, inbox, parcels);
    let leadership = Arc::new(Leadership { jobs, news, lasts, clock, sessions, inherited_nodes });
    controller.leadership.send_replace(Some(leadership.clone()));
    controller.replica.store.meters.leading.store(true, Ordering::Relaxed);
    tracing::info!("leading in term {}", term.term);
    Err(tokio::select! {
        Err(cause) = runtime::commit_loop::commit_in_order(&controller.raft, term, parcel_queue, count_applied) => cause,
        cause = watch_over(controller, &leadership, term) => cause,
        unfit = controller.integrity.await_unfit() => in_words(unfit),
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
        let wrong_clock = || controller.agreed_time().is_some_and(|moment| moment.utc.contradicts(clocks::utc()));
        if wrong_clock() {
            // The others' clocks may have been stepped too, since they were last read.
            controller.poll_members().count().await;
        }
        let trouble = wrong_clock().then_some("this controller's clock disagrees with the majority's");
        let trouble = trouble.or(leadership.clock().is_stalled().then_some("the scheduler has stalled"));
        let trouble = trouble.or(controller.is_undialable().then_some("the other members cannot dial this one"));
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
