//! The record of what operators do, with who and why.

use std::time::Duration;

use berth_proto::convert::timestamp;
use berth_proto::v1;
use tonic::Status;

use super::routing::Route;
use super::shared::Service;
use crate::api::auth::caller::Caller;
use crate::clocks;
use crate::raft::Lane;
use crate::schema::peer::RecordRequest;
use crate::schema::store;

const MAX_SUBJECT_BYTES: usize = 1024;
const MAX_RECORD_ATTEMPTS: usize = 10;
const RETRY_DELAY: Duration = Duration::from_millis(200);
/// After this long the call is answered, and the attempts to record it go on in the background.
const RECORD_TIMEOUT: Duration = Duration::from_millis(1200);

impl Caller {
    pub fn action(&self, verb: &str, subject: impl ToString) -> v1::Action {
        let mut subject = subject.to_string();
        subject.truncate(subject.floor_char_boundary(MAX_SUBJECT_BYTES));
        let (at, operator, why) = (Some(timestamp(clocks::utc())), self.user.to_string(), self.why.clone());
        v1::Action { number: 0, at, operator, verb: verb.to_owned(), subject, why }
    }
}

impl Service {
    /// For actions that change nothing in the ledger. Some must work without a quorum, and then only the log file has
    /// them.
    pub async fn record_action(&self, action: v1::Action) {
        let v1::Action { operator, verb, subject, why, .. } = &action;
        let (service, description) =
            (self.clone(), format!("operator {operator}: {verb} {subject:?}, because {why:?}"));
        let recording = tokio::spawn(async move {
            for _ in 0..MAX_RECORD_ATTEMPTS {
                match service.record_action_at_leader(action.clone(), false).await {
                    Ok(()) => return tracing::info!("{description}"),
                    Err(status) if berth_client::is_transient(&status) => tokio::time::sleep(RETRY_DELAY).await,
                    Err(_) => break,
                }
            }
            tracing::warn!("{description}; this could not be added to `berth actions`");
        });
        let _ = tokio::time::timeout(RECORD_TIMEOUT, recording).await;
    }

    pub async fn record_action_at_leader(&self, action: v1::Action, forwarded: bool) -> Result<(), Status> {
        match self.route(forwarded).await? {
            Route::Here(_) => {
                let edit = store::Edit { action: Some(action), ..Default::default() };
                self.controller.edit_registry().await?.commit(edit).await.map(drop)
            }
            Route::There(leader) => {
                let mut peer = self.controller.peers.client(&leader.address, Lane::Forwarding)?;
                let request = RecordRequest { target: leader.id, action: Some(action) };
                self.controller.unless_deposed(&leader, peer.record(request)).await.map(drop)
            }
        }
    }
}
