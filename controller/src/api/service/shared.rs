//! The state that the gRPC services share. Each of them is a trait implemented on [`Service`].

use std::sync::Arc;

use tokio::sync::Mutex;
use tokio::task::JoinError;
use tonic::Status;

use super::pending_relays::PendingRelays;
use super::subscriptions::Subscriptions;
use crate::api::auth::Allowances;
use crate::group::Controller;
use crate::leader::runtime::Leaderships;
use crate::sessions::runtime::HeldSessions;
use crate::settings::Limits;

pub type RpcResult<T> = Result<tonic::Response<T>, Status>;
pub type ReplyStream<T> = tokio_stream::wrappers::ReceiverStream<Result<T, Status>>;

#[derive(Clone)]
pub struct Service {
    pub controller: Arc<Controller>,
    pub leaderships: Leaderships,
    pub sessions: Arc<HeldSessions>,
    pub allowances: Arc<Allowances>,
    pub pending_relays: Arc<PendingRelays>,
    pub subscriptions: Arc<Subscriptions>,
    /// Held through `init`, `restore` and each change of membership.
    pub membership_lock: Arc<Mutex<()>>,
}

impl Service {
    pub fn new(controller: Arc<Controller>, leaderships: Leaderships, limits: Limits) -> Self {
        Self {
            sessions: Arc::new(HeldSessions::new(&controller)),
            controller,
            leaderships,
            allowances: Arc::new(Allowances::new(limits)),
            pending_relays: Arc::default(),
            subscriptions: Arc::default(),
            membership_lock: Arc::default(),
        }
    }
}

/// A task is cancelled when its controller stops. The outcome is then unknown, and another controller may answer.
pub fn task_failure_status(cause: JoinError) -> Status {
    match cause.is_cancelled() {
        true => Status::unavailable("this controller is stopping"),
        false => Status::internal("the call failed inside the controller"),
    }
}

#[cfg(test)]
mod tests {
    #[tokio::test]
    async fn a_call_that_a_stopping_controller_drops_may_be_tried_again() {
        let call = tokio::spawn(std::future::pending::<()>());
        call.abort();
        assert!(berth_client::is_transient(&super::task_failure_status(call.await.unwrap_err())));
    }
}
