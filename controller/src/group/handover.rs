//! A planned change of leader, which needs no election time-out.

use std::time::Duration;

use berth_proto::refusal::Reason;
use openraft::Instant;
use openraft::async_runtime::WatchReceiver;
use tonic::Status;

use super::controller::Controller;

/// A successor that is further behind could not catch up within the election that it is asked to win.
const MAX_ENTRIES_BEHIND: u64 = 256;

impl Controller {
    /// Hands over to `successor`, or to the voter that is furthest along, and waits until another leads.
    ///
    /// Once begun it cannot be undone, so it is refused unless the successor answers now and has caught up.
    pub async fn hand_over(&self, successor: Option<u64>) -> Result<(), Status> {
        let asked = std::time::Instant::now();
        self.raft.trigger().heartbeat().await.map_err(|_| self.no_leader())?;
        let find = async {
            loop {
                match self.best_successor(successor, asked.elapsed()) {
                    Some(successor) => return successor,
                    None => tokio::time::sleep(Duration::from_millis(2)).await,
                }
            }
        };
        let unfit = "a successor must be a voter that answers, has caught up and has the right time";
        // A new or busy leader may need a moment to hear from it.
        let found = tokio::time::timeout(self.tuning.quorum_timeout(), find).await;
        let successor = found.map_err(|_| Reason::WrongState.status(unfit))?;
        self.raft.trigger().transfer_leader(successor).await.map_err(|_| self.no_leader())?;
        let wait = self.raft.wait(Some(Duration::from_secs(2)));
        let moved = wait.metrics(|metrics| metrics.current_leader.is_some_and(|leader| leader != self.id), "handover");
        moved.await.map(drop).map_err(|_| self.no_leader())
    }

    fn best_successor(&self, successor: Option<u64>, waited: Duration) -> Option<u64> {
        let metrics = self.raft.metrics().borrow_watched().clone();
        let majority_utc = self.agreed_time().map(|moment| moment.utc);
        let progress = |member: u64| {
            let heard = (*metrics.heartbeat.as_ref()?.get(&member)?)?;
            let matched = (*metrics.replication.as_ref()?.get(&member)?)?.index;
            let wrong_clock =
                majority_utc.zip(self.clocks.reading(member)).is_some_and(|(utc, own)| utc.contradicts(own));
            let fit = heard.elapsed() < waited.min(Duration::from_millis(self.tuning.election_max_ms))
                && matched + MAX_ENTRIES_BEHIND >= metrics.last_log_index?
                && !wrong_clock;
            fit.then_some((matched, heard, member))
        };
        let voters = metrics.membership_config.voter_ids().filter(|&member| member != self.id);
        let candidates = voters.filter(|&member| successor.is_none_or(|successor| successor == member));
        candidates.filter_map(progress).max().map(|(.., member)| member)
    }
}
