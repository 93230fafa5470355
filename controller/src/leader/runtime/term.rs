//! Starts the leader whenever Raft elects this controller, and stops it when it should no longer decide.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures::StreamExt;
use openraft::async_runtime::WatchReceiver;
use openraft::type_config::alias::CommittedLeaderIdOf;
use tokio::sync::{mpsc, watch};
use tokio::time::{sleep, timeout};

use super::commit_loop;
use super::handle::{Leadership, ReplySender};
use super::scheduler_loop::SchedulerLoop;
use super::session_links::SessionLinks;
use super::stop_reason::StopReason;
use crate::clocks;
use crate::group::Controller;
use crate::leader::core::{AgentCommand, CommitError, Followers, Leader};
use crate::raft::integrity::Fitness;
use crate::state::Proposer;
use crate::storage::types::Types;

/// Further callers wait until there is room.
const MAX_QUEUED_REQUESTS: usize = 4096;
const HEALTH_CHECK_INTERVAL: Duration = Duration::from_millis(200);

type Term = CommittedLeaderIdOf<Types>;

/// Publishes each leadership in `current` for as long as it lasts.
pub async fn keep_leading(controller: Arc<Controller>, current: watch::Sender<Option<Arc<Leadership>>>) {
    let (mut metrics, mut full_metrics) = (controller.raft.server_metrics(), controller.raft.metrics());
    let mut fitness = controller.integrity.fitness();
    loop {
        let _ = fitness.wait_for(|&fitness| fitness == Fitness::Fit).await;
        let Ok(elected) = controller.raft.as_leader() else {
            // `as_leader` reads the full metrics, which Raft publishes just after these. They change with every entry,
            // so a follower does not wait for them.
            let is_elected = metrics.borrow_watched().state.is_leader();
            let _ = if is_elected { full_metrics.changed().await } else { metrics.changed().await };
            continue;
        };
        let Err(reason) = lead(&controller, elected.to_committed_leader_id(), &current).await;
        controller.counters().leading.store(false, Ordering::Relaxed);
        controller.set_leader_clock(None);
        if current.send_replace(None).is_some() {
            tracing::info!("stopped deciding: {reason}");
        }
        sleep(Duration::from_millis(5)).await;
    }
}

async fn lead(
    controller: &Arc<Controller>,
    term: Term,
    current: &watch::Sender<Option<Arc<Leadership>>>,
) -> Result<Infallible, StopReason> {
    let leader = take_over(controller).await?;

    let (user_sender, user_requests) = mpsc::channel(MAX_QUEUED_REQUESTS);
    let (agent_sender, agent_requests) = mpsc::channel(MAX_QUEUED_REQUESTS);
    let (commit_sender, commit_items) = mpsc::channel(2);
    let (applied_sender, applied) = watch::channel(0);
    let (clock_sender, clock) = watch::channel(leader.clock());
    let (_alive_until_return, alive) = watch::channel(());
    let sessions = Arc::new(SessionLinks::default());
    let leadership = Arc::new(Leadership {
        user_requests: user_sender,
        agent_requests: agent_sender,
        alive,
        clock: clock.clone(),
        sessions: sessions.clone(),
        inherited_nodes: leader.inherited_nodes(),
    });
    let scheduler_loop = SchedulerLoop {
        controller: controller.clone(),
        leader,
        agent_requests,
        user_requests,
        sessions,
        unshared_changes: 0,
        commit_items: commit_sender,
        clock: clock_sender,
        proposed: 0,
        applied,
    };
    scheduler_loop.spawn();
    current.send_replace(Some(leadership.clone()));
    controller.set_leader_clock(Some(clock));
    controller.counters().leading.store(true, Ordering::Relaxed);
    tracing::info!("leading in term {}", term.term);

    Err(tokio::select! {
        Err(reason) = commit_loop::run(&controller.raft, term, commit_items, applied_sender) => reason,
        reason = monitor_leadership(controller, term) => reason,
        unfit = controller.integrity.await_unfit() => unfit.into(),
        Err(reason) = keep_rebalancing(controller, &leadership) => reason,
    })
}

async fn take_over(controller: &Controller) -> Result<Leader<ReplySender>, StopReason> {
    // The view must start from everything in the log, including this controller's own earlier proposals.
    let last_index = controller.raft.metrics().borrow_watched().last_log_index;
    controller.catch_up().await?;
    controller.raft.wait(Some(Duration::from_secs(1))).applied_index_at_least(last_index, "takeover").await?;
    controller.raise_version().await?;
    controller.confirm_digest().await?;

    // Ledger time needs the clocks of a majority.
    let mut answers = controller.poll_members();
    while controller.agreed_time().is_none() && answers.next().await.is_some() {}
    drop(answers);

    let start = controller
        .read(|committed, _| Ok((committed.state.ledger.clone(), Proposer::after(&committed.state, clocks::random()))));
    let (ledger, proposer) = start.await?;
    controller.clocks.vouch_for_upgrade(ledger.header());
    let sample = controller.agreed_time().ok_or(StopReason::NoClockMajority)?;
    Ok(Leader::take_over(ledger, proposer, sample, controller.tuning.liveness_timeouts(), clocks::random() as u16))
}

/// Returns when this controller should no longer decide. If another would make a better leader, it hands over.
async fn monitor_leadership(controller: &Controller, term: Term) -> StopReason {
    let mut metrics = controller.raft.server_metrics();
    loop {
        let _ = timeout(HEALTH_CHECK_INTERVAL, metrics.changed()).await;
        if !controller.raft.as_leader().is_ok_and(|leader| leader.to_committed_leader_id() == term) {
            return CommitError::NotLeader.into();
        }
        if !controller.leads_a_majority() {
            return StopReason::NoQuorum;
        }
        if let Some(trouble) = reason_to_hand_over(controller).await
            && controller.membership().voter_ids().count() > 1
        {
            tracing::warn!("{trouble}, so it hands the leadership over");
            if controller.hand_over(None).await.is_err() {
                sleep(Duration::from_secs(1)).await;
            }
        }
    }
}

async fn reason_to_hand_over(controller: &Controller) -> Option<&'static str> {
    let has_wrong_clock = || controller.agreed_time().is_some_and(|agreed| agreed.utc.contradicts(clocks::utc()));
    if has_wrong_clock() {
        // The others' clocks may have been stepped too, since they were last read.
        controller.poll_members().count().await;
    }
    if has_wrong_clock() {
        Some("this controller's clock disagrees with the majority's")
    } else if controller.is_stalled() {
        Some("the scheduler has stalled")
    } else if controller.is_undialable() {
        Some("the other members cannot dial this one")
    } else {
        None
    }
}

async fn keep_rebalancing(controller: &Controller, leadership: &Leadership) -> Result<Infallible, StopReason> {
    loop {
        sleep(Duration::from_millis(Followers::REBALANCE_INTERVAL.millis())).await;
        let room = leadership.sessions.room_of_followers(controller.id);
        if !room.is_empty() {
            let count = controller.membership().nodes().count().saturating_sub(1);
            leadership
                .send_for_agent(AgentCommand::Rebalance(Followers { leader: controller.id, count, room }))
                .await?;
        }
    }
}
