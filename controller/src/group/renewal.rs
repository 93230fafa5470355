//! Keeps this controller's own certificate and CAs current.
//!
//! It asks as any holder does, and does not copy from its own replica, which may be replaying an old part of the log.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use berth_client::trust::RenewalError;
use berth_client::{Address, Client};
use tokio::time::{sleep, timeout};

use super::controller::Controller;

const CALL_TIMEOUT: Duration = Duration::from_secs(5);
const RETRY_DELAY: Duration = Duration::from_millis(500);

pub async fn keep_renewing(controller: Arc<Controller>) {
    let mut registry = controller.replica.registry();
    let mut last_warning = None;
    loop {
        let signing = registry.borrow_and_update().signing.clone();
        let members = members_own_first(&controller);
        let client = Client::new(&members, controller.peers.credentials(), CALL_TIMEOUT);
        if signing.current.is_some()
            && !members.is_empty()
            && let Err(error) = client.renew(false).await
        {
            let is_outage = matches!(error, RenewalError::Call(berth_client::CallError::Unanswered(_)));
            let message = error.to_string();
            if !is_outage && last_warning.as_ref() != Some(&message) {
                tracing::warn!("cannot renew its certificate: {message}");
                last_warning = Some(message);
            }
            sleep(RETRY_DELAY).await;
            continue;
        }
        let has_changed = registry.wait_for(|now| !Arc::ptr_eq(&now.signing, &signing));
        let _ = timeout(client.renewal_interval(), has_changed).await;
    }
}

fn members_own_first(controller: &Controller) -> Vec<Address> {
    let membership = controller.membership();
    let members = membership.nodes().filter_map(|(&id, node)| Some((id != controller.id, node.addr.parse().ok()?)));
    BTreeSet::from_iter(members).into_iter().map(|(_, address)| address).collect()
}
