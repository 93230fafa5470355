//! The figures of this controller itself.

use std::sync::Arc;

use berth_daemon::metrics::Scrape;
use openraft::async_runtime::WatchReceiver;

use super::fleet;
use crate::group::Controller;
use crate::leader::runtime::Leaderships;

pub async fn scrape(controller: Arc<Controller>, leaderships: Leaderships) -> Scrape {
    let mut scrape = Scrape::new(controller.peers.credentials());
    let (identity, raft) = (controller.identity(0), controller.raft.metrics().borrow_watched().clone());
    scrape.gauge("controller_leader", "1 if it leads, with a majority behind it", identity.leading);
    scrape.gauge("controller_in_touch", "1 if it can serve reads that are up to date", *controller.in_touch.borrow());
    scrape.gauge("controller_trouble", "1 if `berth cluster status` names a trouble of its own", identity.trouble != 0);
    scrape.gauge(
        "controller_rebuilt",
        "1 if its folder was rebuilt with no operator's order",
        identity.rebuilt_automatically,
    );
    scrape.gauge("raft_term", "Rises with every election", identity.term);
    scrape.gauge("raft_voters", "Members that have a vote", raft.membership_config.voter_ids().count());
    scrape.gauge("raft_applied_index", "The last log entry that it has applied", identity.applied.unwrap_or(0));
    if let Ok((free, size)) = controller.replica.store.disk_space() {
        scrape.gauge("store_free_bytes", "Free space on the data folder's disk", free);
        scrape.gauge("store_disk_bytes", "The size of the data folder's disk", size);
    }
    controller.counters().report(&mut scrape);

    // The cluster's own figures come from one place, so that no query has to choose among replicas.
    let leadership = leaderships.borrow().clone().filter(|_| identity.leading);
    if let Some(leadership) = leadership {
        scrape.gauge("time_disputed", "1 while it waits for `berth cluster accept-time`", identity.time_disputed);
        if let Err(status) = fleet::report(&controller, &leadership, &mut scrape).await {
            tracing::warn!("the metrics leave out the fleet: {}", status.message());
        }
    }
    scrape
}
