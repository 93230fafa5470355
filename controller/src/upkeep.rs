//! Has the leader propose steps of expiry and indexing for as long as the replicated state owes any.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::time::sleep;

use crate::group::Controller;
use crate::leader::runtime::Leaderships;
use crate::storage::types::Proposal;

const CHECK_INTERVAL: Duration = Duration::from_millis(500);

pub async fn keep_proposing_upkeep(controller: Arc<Controller>, leaderships: Leaderships) {
    loop {
        let is_leading = leaderships.borrow().is_some();
        let began = Instant::now();
        if is_leading
            && let Ok(Some(step)) = controller.read(|committed, _| Ok(committed.state.upkeep_proposal())).await
            && controller.raft.client_write(Proposal(step.into())).await.is_ok()
        {
            // It rests for as long as the step took, which leaves other proposals at least half of the time.
            sleep(began.elapsed()).await;
        } else {
            sleep(CHECK_INTERVAL).await;
        }
    }
}
