//! Gets a call to the leader, so that a client needs no knowledge of which controller that is.

use std::sync::Arc;
use std::time::Duration;

use openraft::async_runtime::WatchReceiver;
use tonic::Status;

use super::shared::Service;
use crate::group::OtherLeader;
use crate::leader::runtime::Leadership;

/// How long a call waits for an election in progress.
const ELECTION_WAIT_TIMEOUT: Duration = Duration::from_millis(500);

pub enum Route {
    Here(Arc<Leadership>),
    There(OtherLeader),
}

impl Service {
    /// A call that has been `forwarded` once is answered here or not at all.
    pub async fn route(&self, forwarded: bool) -> Result<Route, Status> {
        let controller = &self.controller;
        let (mut leadership, mut metrics) = (self.leaderships.clone(), controller.raft.server_metrics());
        let find = async {
            loop {
                controller.integrity.await_fit().await.ok()?;
                match (leadership.borrow_and_update().clone(), controller.other_leader()) {
                    (_, Some(leader)) => return (!forwarded).then_some(Route::There(leader)),
                    (Some(leadership), None) => return Some(Route::Here(leadership)),
                    (None, None) if controller.address_of(controller.id).is_none() => return None,
                    (None, None) => {}
                }
                tokio::select! {
                    changed = leadership.changed() => changed.ok()?,
                    changed = metrics.changed() => changed.ok()?,
                }
            }
        };
        tokio::time::timeout(ELECTION_WAIT_TIMEOUT, find).await.ok().flatten().ok_or_else(|| controller.no_leader())
    }
}

/// Evaluates to a `LeaderCall` if this controller leads. Otherwise it returns the leader's answer to the same call.
macro_rules! lead_or_forward {
    ($service:expr, $caller:expr, $client:ident . $call:ident ($message:expr)) => {
        match $service.route($caller.forwarded).await? {
            $crate::api::service::Route::Here(leadership) => {
                $crate::api::service::LeaderCall::new(&$service.controller, leadership)
            }
            $crate::api::service::Route::There(leader) => {
                let channel = $service.controller.peers.channel(&leader.address, $crate::raft::Lane::Forwarding)?;
                let mut client = $client::new(channel).max_decoding_message_size(berth_proto::MAX_REPLY_BYTES);
                let call = client.$call($caller.forward($message));
                let reply = $service.controller.unless_deposed(&leader, call).await?;
                return Ok(tonic::Response::new(reply.into_inner()));
            }
        }
    };
}
pub(crate) use lead_or_forward;
