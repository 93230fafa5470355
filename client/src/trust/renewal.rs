//! Keeps a holder's certificate and CAs current.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::time::Duration;

use tokio::sync::watch;

use super::{Address, CredentialSource, TrustError};
use crate::{CallError, Client};
use berth_proto::v1;
use berth_proto::v1::trust_client::TrustClient;

const CHECK_INTERVAL: Duration = Duration::from_secs(10);

#[derive(Debug, thiserror::Error)]
pub enum RenewalError {
    #[error(transparent)]
    Call(#[from] CallError),
    #[error(transparent)]
    Store(#[from] TrustError),
}

/// The addresses of the controllers that a grant names.
pub fn controllers_of(grant: &v1::Grant) -> Vec<Address> {
    grant.controllers.iter().filter_map(|address| address.parse().ok()).collect()
}

impl Client {
    /// Takes up whatever is due, and returns the members' addresses. A socket's certificate is fetched afresh.
    pub async fn renew(&self, mut force: bool) -> Result<Vec<Address>, RenewalError> {
        let credentials = self.credentials();
        credentials.reload().await?;
        if let CredentialSource::Socket { .. } = credentials.source() {
            return Ok(Vec::new());
        }
        let mut members = Vec::new();
        // The second call shows the cluster that the new certificate is stored and in use.
        for _ in 0..2 {
            let request = &v1::RenewRequest {
                authorities_digest: credentials.current().bundle.digest().to_owned(),
                force: std::mem::take(&mut force),
                release: env!("CARGO_PKG_VERSION").to_owned(),
            };
            let renew = |channel| async move { TrustClient::new(channel).renew(request.clone()).await };
            let grant = self.call_any_controller(renew).await?.into_inner();
            members = controllers_of(&grant);
            if !credentials.update(grant).await? {
                break;
            }
            let leaf = &credentials.current().leaf;
            tracing::info!("took up the cluster's CAs, and has a certificate that lasts until {}", leaf.expires);
        }
        Ok(members)
    }

    /// For a command that may wait for days.
    pub async fn keep_renewing(self) -> Infallible {
        loop {
            tokio::time::sleep(self.renewal_interval()).await;
            let credentials = self.credentials();
            if matches!(credentials.source(), CredentialSource::Files { .. })
                || credentials.current().leaf.is_due_for_renewal(super::now())
            {
                // Its own calls say what is wrong.
                let _ = self.renew(false).await;
            }
        }
    }

    /// How long a process that goes on running may wait between calls of [`renew`](Self::renew).
    pub fn renewal_interval(&self) -> Duration {
        let tenth = Duration::from_millis(self.credentials().current().leaf.lifetime().millis() / 10);
        tenth.clamp(Duration::from_millis(500), CHECK_INTERVAL)
    }
}

/// For a daemon: reloads, renews, and keeps `cluster` aimed at the group as its members change.
pub async fn keep_current(cluster: &watch::Sender<Client>) -> Infallible {
    let first = cluster.borrow().clone();
    let renew = async {
        let mut complaint = None;
        loop {
            let client = cluster.borrow().clone();
            match client.renew(false).await {
                Ok(members) => {
                    complaint = None;
                    let mut seen = BTreeSet::new();
                    let mut all = [members, first.addresses()].concat();
                    all.retain(|address| seen.insert(address.clone()));
                    if all != client.addresses() {
                        cluster.send_replace(client.with_controllers(&all));
                    }
                }
                // The daemon's own work says when the cluster is out of reach.
                Err(RenewalError::Call(CallError::Unanswered(_))) => {}
                Err(error) => {
                    if complaint.replace(error.to_string()) != complaint {
                        tracing::warn!("cannot renew its certificate: {error}");
                    }
                }
            }
            tokio::time::sleep(client.renewal_interval()).await;
        }
    };
    tokio::select! {
        never = renew => never,
        never = first.credentials().keep_reloading() => never,
    }
}
