//! The handle through which a process calls the controllers. It also keeps the caller's certificate current.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use berth_proto::MAX_REPLY_BYTES;
use berth_proto::v1;
use berth_proto::v1::allocations_client::AllocationsClient;
use berth_proto::v1::cluster_client::ClusterClient;
use berth_proto::v1::fleet_client::FleetClient;
use berth_proto::v1::trust_client::TrustClient;
use tokio::time::Instant;
use tonic::metadata::MetadataValue;
use tonic::transport::Channel;
use tonic::{Request, Response, Status};

use crate::address::{Address, controllers_of};
use crate::call_error::CallError;
use crate::certificates::now;
use crate::controllers::Controllers;
use crate::credentials::{CredentialSource, Credentials, TrustError};
use crate::metadata::{AUTHORITIES_HEADER, REASON_HEADER};

const PAUSE_BETWEEN_RENEWALS: Duration = Duration::from_secs(1);

#[derive(Debug, thiserror::Error)]
pub enum RenewalError {
    #[error(transparent)]
    Call(#[from] CallError),
    #[error(transparent)]
    Store(#[from] TrustError),
}

/// Cheap to clone; clones share their connections.
#[derive(Clone)]
pub struct Client {
    pub(crate) controllers: Arc<Controllers>,
    pub(crate) credentials: Credentials,
    pub(crate) timeout: Duration,
    reason: Option<Arc<str>>,
    last_renewal: Arc<Mutex<Option<Instant>>>,
}

impl Client {
    /// Connects on first use. Each call gives up after `timeout`.
    pub fn new(controllers: &[Address], credentials: &Credentials, timeout: Duration) -> Self {
        let (controllers, credentials) = (Arc::new(Controllers::fixed(controllers)), credentials.clone());
        Self { controllers, credentials, timeout, reason: None, last_renewal: Arc::default() }
    }

    /// Makes the client also try the group's other members, when none of the controllers that it was given answers as a
    /// member. `members` are those that were known before, and `on_change` is called whenever they change.
    pub fn following_members(
        self,
        members: Vec<Address>,
        on_change: impl Fn(&[Address]) + Send + Sync + 'static,
    ) -> Self {
        Self { controllers: Arc::new(Controllers::following(&self.addresses(), members, Box::new(on_change))), ..self }
    }

    /// Attaches an operator's reason to each message that goes through [`request`](Self::request).
    pub fn with_reason(self, reason: Option<&str>) -> Self {
        Self { reason: reason.map(Into::into), ..self }
    }

    pub fn request<T>(&self, message: T) -> Request<T> {
        let mut request = Request::new(message);
        if let Some(reason) = &self.reason {
            request.metadata_mut().insert_bin(REASON_HEADER, MetadataValue::from_bytes(reason.as_bytes()));
        }
        request
    }

    pub fn credentials(&self) -> &Credentials {
        &self.credentials
    }

    /// The addresses that the client was given.
    pub fn addresses(&self) -> Vec<Address> {
        self.controllers.known().connections[..self.controllers.given]
            .iter()
            .map(|connection| connection.address.clone())
            .collect()
    }

    /// The same caller, with other controllers.
    pub fn with_controllers(&self, controllers: &[Address]) -> Self {
        Self::new(controllers, &self.credentials, self.timeout).with_reason(self.reason.as_deref())
    }

    /// Moves on from the controller that answered last. Call it after a stream from that controller has broken.
    pub fn try_next_controller(&self) {
        self.controllers.advance();
    }

    /// Runs `call` until a controller answers. A write must send the same key each time.
    pub async fn allocations<T, F>(&self, call: impl Fn(AllocationsClient<Channel>) -> F) -> Result<T, CallError>
    where
        F: Future<Output = Result<Response<T>, Status>>,
    {
        self.call_and_renew(|channel| call(AllocationsClient::new(channel).max_decoding_message_size(MAX_REPLY_BYTES)))
            .await
    }

    /// Like [`allocations`](Self::allocations).
    pub async fn fleet<T, F>(&self, call: impl Fn(FleetClient<Channel>) -> F) -> Result<T, CallError>
    where
        F: Future<Output = Result<Response<T>, Status>>,
    {
        self.call_and_renew(|channel| call(FleetClient::new(channel).max_decoding_message_size(MAX_REPLY_BYTES))).await
    }

    /// Like [`allocations`](Self::allocations).
    pub async fn cluster<T, F>(&self, call: impl Fn(ClusterClient<Channel>) -> F) -> Result<T, CallError>
    where
        F: Future<Output = Result<Response<T>, Status>>,
    {
        self.call_and_renew(|channel| call(ClusterClient::new(channel).max_decoding_message_size(MAX_REPLY_BYTES)))
            .await
    }

    /// Like [`allocations`](Self::allocations).
    pub async fn trust<T, F>(&self, call: impl Fn(TrustClient<Channel>) -> F) -> Result<T, CallError>
    where
        F: Future<Output = Result<Response<T>, Status>>,
    {
        self.call_and_renew(|channel| call(TrustClient::new(channel).max_decoding_message_size(MAX_REPLY_BYTES))).await
    }

    /// Makes a call, and then renews the certificate if that is due. A person's certificate thus stays current through
    /// use alone.
    async fn call_and_renew<T, F>(&self, call: impl Fn(Channel) -> F) -> Result<T, CallError>
    where
        F: Future<Output = Result<Response<T>, Status>>,
    {
        let (metadata, answer, _) = self.call_any_controller(call).await?.into_parts();
        let own = self.credentials.current();
        let is_stale = |theirs: &MetadataValue<_>| theirs != own.bundle.digest() || own.leaf.is_due_for_renewal(now());
        if metadata.get(AUTHORITIES_HEADER).is_some_and(is_stale) && self.may_renew() {
            // The call has succeeded, so a failed renewal is ignored. `berth cert renew` and `berth doctor` report its
            // cause.
            let _ = Box::pin(self.renew(false)).await;
        }
        Ok(answer)
    }

    /// Renews the certificate and the CAs if that is due, and returns the members' addresses. A certificate from a
    /// socket is fetched again instead.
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

    pub(crate) fn may_renew(&self) -> bool {
        let mut last = self.last_renewal.lock().expect("no panic under this lock");
        let is_allowed = last.is_none_or(|time| time.elapsed() > PAUSE_BETWEEN_RENEWALS);
        if is_allowed {
            *last = Some(Instant::now());
        }
        is_allowed
    }
}
