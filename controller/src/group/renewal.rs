//! Keeps this controller's own certificate and CAs current.
//!
//! It asks as any holder does, and does not copy from its own replica, which may be replaying an old part of the log.

use std::sync::Arc;
use std::time::Duration;

use berth_client::trust::RenewalError;
use berth_client::{Address, Client};
use tokio::time::{sleep, timeout};

use super::controller::Controller;

const CALL_TIMEOUT: Duration = Duration::from_secs(5);
const RETRY_DELAY: Duration = Duration::from_millis(500);

pub async fn keep_renewing(controller: Arc<Controller>) {
    let (mut registry, mut complaint) = (controller.replica.registry(), None);
    loop {
        let signing = registry.borrow_and_update().signing.clone();
        let mut members: Vec<(bool, Address)> = Vec::new();
        for (&id, node) in controller.membership().nodes() {
            members.extend(node.addr.parse().ok().map(|address| (id != controller.id, address)));
        }
        members.sort();
        let members: Vec<_> = members.into_iter().map(|(_, address)| address).collect();
        let client = Client::new(&members, controller.peers.credentials(), CALL_TIMEOUT);
        if signing.current.is_some()
            && !members.is_empty()
            && let Err(error) = client.renew(false).await
        {
            let is_outage = matches!(error, RenewalError::Call(berth_client::CallError::Unanswered(_)));
            if !is_outage && complaint.replace(error.to_string()) != complaint {
                tracing::warn!("cannot renew its certificate: {error}");
            }
            sleep(RETRY_DELAY).await;
            continue;
        }
        let has_changed = registry.wait_for(|now| !Arc::ptr_eq(&now.signing, &signing));
        let _ = timeout(client.renewal_interval(), has_changed).await;
    }
}
