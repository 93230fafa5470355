//! A client that rides out elections and dead controllers.

use std::error::Error;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout_at};
use tonic::transport::Channel;
use tonic::{Code, Response, Status};

use crate::v1::allocations_client::AllocationsClient;
use crate::v1::cluster_client::ClusterClient;
use crate::v1::fleet_client::FleetClient;
use crate::{Address, Credentials, MAX_REPLY_BYTES, trust};

/// How long the first try waits before another controller is asked. It doubles each round, for slow calls.
const FIRST_PATIENCE: Duration = Duration::from_secs(2);
const PAUSE_BETWEEN_ROUNDS: Duration = Duration::from_millis(25);

#[derive(Debug, thiserror::Error)]
pub enum CallError {
    /// A controller said no, and nothing changed.
    #[error("{}", describe(.0))]
    Refused(Status),
    /// A write may or may not have taken effect. Retry it with the same key.
    #[error("no controller answered in time ({})", .0.join("; "))]
    Unanswered(Vec<String>),
}

/// True if the same call may succeed a moment later, or at another controller.
pub fn is_transient(status: &Status) -> bool {
    // A status with a source was made on this side, from a broken connection.
    status.source().is_some() || matches!(status.code(), Code::Unavailable | Code::DeadlineExceeded | Code::Cancelled)
}

/// The controller's message, or what went wrong with the connection.
pub fn describe(status: &Status) -> String {
    status.source().map_or_else(|| status.message().to_owned(), trust::root_cause)
}

/// Cheap to clone; clones share their connections.
#[derive(Clone)]
pub struct Client {
    controllers: Arc<[(Address, Channel)]>,
    current: Arc<AtomicUsize>,
    timeout: Duration,
}

impl Client {
    /// Connects on first use. Each call gives up after `timeout`.
    pub fn new(controllers: &[Address], credentials: &Credentials, timeout: Duration) -> Self {
        let controllers = controllers.iter().map(|address| (address.clone(), credentials.channel(address))).collect();
        Self { controllers, current: Arc::default(), timeout }
    }

    /// Passes over the controller that answered last, after a stream from it has broken.
    pub fn move_on(&self) {
        self.current.fetch_add(1, Ordering::Relaxed);
    }

    /// Runs `call` until a controller answers. A write must send the same key each time.
    pub async fn allocations<T, F>(&self, call: impl Fn(AllocationsClient<Channel>) -> F) -> Result<T, CallError>
    where
        F: Future<Output = Result<Response<T>, Status>>,
    {
        self.retry(|channel| call(AllocationsClient::new(channel).max_decoding_message_size(MAX_REPLY_BYTES))).await
    }

    /// Like [`allocations`](Self::allocations).
    pub async fn fleet<T, F>(&self, call: impl Fn(FleetClient<Channel>) -> F) -> Result<T, CallError>
    where
        F: Future<Output = Result<Response<T>, Status>>,
    {
        self.retry(|channel| call(FleetClient::new(channel).max_decoding_message_size(MAX_REPLY_BYTES))).await
    }

    /// Like [`allocations`](Self::allocations).
    pub async fn cluster<T, F>(&self, call: impl Fn(ClusterClient<Channel>) -> F) -> Result<T, CallError>
    where
        F: Future<Output = Result<Response<T>, Status>>,
    {
        self.retry(|channel| call(ClusterClient::new(channel).max_decoding_message_size(MAX_REPLY_BYTES))).await
    }

    async fn retry<T, F>(&self, call: impl Fn(Channel) -> F) -> Result<T, CallError>
    where
        F: Future<Output = Result<Response<T>, Status>>,
    {
        let deadline = Instant::now() + self.timeout;
        let count = self.controllers.len();
        let first = self.current.load(Ordering::Relaxed);
        let mut patience = vec![FIRST_PATIENCE; count];
        let mut failures = vec![None; count];
        while Instant::now() < deadline {
            for at in (first..first + count).map(|turn| turn % count) {
                let (address, channel) = &self.controllers[at];
                match timeout_at(deadline.min(Instant::now() + patience[at]), call(channel.clone())).await {
                    Ok(Ok(response)) => {
                        self.current.store(at, Ordering::Relaxed);
                        return Ok(response.into_inner());
                    }
                    Ok(Err(status)) if !is_transient(&status) => return Err(CallError::Refused(status)),
                    Ok(Err(status)) => failures[at] = Some(format!("{address}: {}", describe(&status))),
                    Err(_) => {
                        patience[at] *= 2;
                        failures[at].get_or_insert_with(|| format!("{address}: no reply"));
                    }
                }
            }
            sleep(PAUSE_BETWEEN_ROUNDS).await;
        }
        Err(CallError::Unanswered(failures.into_iter().flatten().collect()))
    }
}
