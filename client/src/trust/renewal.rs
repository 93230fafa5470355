//! Keeps a holder's certificate and CAs current.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::time::Duration;

use tokio::sync::watch;

use crate::call_error::CallError;
use crate::certificates::now;
use crate::client::{Client, RenewalError};
use crate::credentials::CredentialSource;

const CHECK_INTERVAL: Duration = Duration::from_secs(10);

impl Client {
    /// Renews periodically. It is for a command that may wait for days.
    pub async fn keep_renewing(self) -> Infallible {
        loop {
            tokio::time::sleep(self.renewal_interval()).await;
            let credentials = self.credentials();
            if matches!(credentials.source(), CredentialSource::Files { .. })
                || credentials.current().leaf.is_due_for_renewal(now())
            {
                // A failure is ignored here, because the command's own calls report what is wrong.
                let _ = self.renew(false).await;
            }
        }
    }

    /// How long a long-running process may wait between calls of [`renew`](Self::renew).
    pub fn renewal_interval(&self) -> Duration {
        let tenth = Duration::from_millis(self.credentials().current().leaf.lifetime().millis() / 10);
        tenth.clamp(Duration::from_millis(500), CHECK_INTERVAL)
    }
}

/// For a daemon: keeps reloading and renewing its credentials, and updates `cluster` as the group's members change.
pub async fn keep_current(cluster: &watch::Sender<Client>) -> Infallible {
    let initial = cluster.borrow().clone();
    let renew = async {
        let mut last_warning = None;
        loop {
            let client = cluster.borrow().clone();
            match client.renew(false).await {
                Ok(members) => {
                    last_warning = None;
                    let mut seen = BTreeSet::new();
                    let mut all = [members, initial.addresses()].concat();
                    all.retain(|address| seen.insert(address.clone()));
                    if all != client.addresses() {
                        cluster.send_replace(client.with_controllers(&all));
                    }
                }
                // The daemon's own calls already report that the cluster is unreachable.
                Err(RenewalError::Call(CallError::Unanswered(_))) => {}
                Err(error) => {
                    if last_warning.replace(error.to_string()) != last_warning {
                        tracing::warn!("cannot renew its certificate: {error}");
                    }
                }
            }
            tokio::time::sleep(client.renewal_interval()).await;
        }
    };
    tokio::select! {
        never = renew => never,
        never = initial.credentials().keep_reloading() => never,
    }
}
