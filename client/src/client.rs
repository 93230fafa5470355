//! A client that retries each call through elections and past dead controllers.

use std::error::Error;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use berth_proto::MAX_REPLY_BYTES;
use berth_proto::refusal::Reason;
use berth_proto::v1;
use berth_proto::v1::allocations_client::AllocationsClient;
use berth_proto::v1::cluster_client::ClusterClient;
use berth_proto::v1::fleet_client::FleetClient;
use berth_proto::v1::trust_client::TrustClient;
use tokio::time::{Instant, sleep, timeout_at};
use tonic::metadata::MetadataValue;
use tonic::transport::Channel;
use tonic::{Code, Request, Response, Status};

use crate::address::{Address, controllers_of};
use crate::call_error::{CallError, describe_status, is_transient};
use crate::certificates::now;
use crate::controllers::{Controllers, KnownControllers};
use crate::credentials::{CredentialSource, Credentials, TrustError};
use crate::metadata::{AUTHORITIES_HEADER, REASON_HEADER};

/// How long the first try waits before another controller is asked. It doubles after each timeout, so that slow calls
/// can finish.
const FIRST_TRY_TIMEOUT: Duration = Duration::from_secs(2);
const PAUSE_BETWEEN_ROUNDS: Duration = Duration::from_millis(25);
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
    controllers: Arc<Controllers>,
    credentials: Credentials,
    timeout: Duration,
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

    /// Like [`allocations`](Self::allocations).
    pub async fn trust<T, F>(&self, call: impl Fn(TrustClient<Channel>) -> F) -> Result<T, CallError>
    where
        F: Future<Output = Result<Response<T>, Status>>,
    {
        self.retry(|channel| call(TrustClient::new(channel).max_decoding_message_size(MAX_REPLY_BYTES))).await
    }

    /// Makes a call, and then renews the certificate if that is due. A person's certificate thus stays current through
    /// use alone.
    async fn retry<T, F>(&self, call: impl Fn(Channel) -> F) -> Result<T, CallError>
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

    /// TLS reports an expired certificate only by an alert, which would look like an outage.
    fn check_unexpired(&self) -> Result<(), CallError> {
        let (leaf, now) = (&self.credentials.current().leaf, now());
        if leaf.expires >= now {
            return Ok(());
        }
        Err(CallError::Refused(Reason::BadCertificate.status(format!(
            "the certificate of {} expired at {}, and this clock reads {now}; an operator makes another with `berth token`",
            leaf.holder, leaf.expires
        ))))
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

    fn may_renew(&self) -> bool {
        let mut last = self.last_renewal.lock().expect("no panic under this lock");
        let is_allowed = last.is_none_or(|time| time.elapsed() > PAUSE_BETWEEN_RENEWALS);
        if is_allowed {
            *last = Some(Instant::now());
        }
        is_allowed
    }

    async fn call_any_controller<T, F>(&self, call: impl Fn(Channel) -> F) -> Result<Response<T>, CallError>
    where
        F: Future<Output = Result<Response<T>, Status>>,
    {
        let deadline = Instant::now() + self.timeout;
        let KnownControllers { connections, members } = self.controllers.known();
        let (count, given_count) = (connections.len(), self.controllers.given);
        let first = self.controllers.current.load(Ordering::Relaxed);
        let mut timeouts = vec![FIRST_TRY_TIMEOUT; count];
        let mut failures = vec![None; count];
        while Instant::now() < deadline {
            let mut given_one_is_member = false;
            for position in (first..first + count).map(|turn| turn % count) {
                // Other members are tried only if no given controller is still a member. Someone who names one member,
                // perhaps to read its stale copy, must not be answered by another.
                if position >= given_count && given_one_is_member {
                    continue;
                }
                let credentials_used = self.credentials.current();
                let address = &connections[position].address;
                let channel = connections[position].channel(&self.credentials);
                match timeout_at(deadline.min(Instant::now() + timeouts[position]), call(channel)).await {
                    Ok(Ok(response)) => {
                        self.controllers.current.store(position, Ordering::Relaxed);
                        self.controllers.update_members(response.metadata(), address);
                        return Ok(response);
                    }
                    // The credentials were replaced during the call, so try again with the new ones.
                    Ok(Err(status))
                        if status.code() == Code::Unauthenticated
                            && !Arc::ptr_eq(&credentials_used, &self.credentials.current()) => {}
                    // This refusal is not final, because an earlier try may still take effect.
                    Ok(Err(status)) if Reason::OverLimit.matches(&status) && failures.iter().any(Option::is_some) => {
                        failures[position] = Some(format!("{address}: {}", describe_status(&status)));
                    }
                    Ok(Err(status)) if !is_transient(&status) => return Err(CallError::Refused(status)),
                    Ok(Err(status)) => {
                        let is_in_a_group = status.source().is_none() && !Reason::NotInitialised.matches(&status);
                        given_one_is_member |= position < given_count && is_in_a_group && members.contains(address);
                        failures[position] = Some(format!("{address}: {}", describe_status(&status)));
                    }
                    Err(_) => {
                        timeouts[position] *= 2;
                        failures[position].get_or_insert_with(|| format!("{address}: no reply"));
                    }
                }
            }
            // The certificate may have expired, or its CA may have been retired, while this process slept.
            if self.may_renew() && timeout_at(deadline, self.credentials.reload()).await.is_ok_and(|it| it.is_ok()) {
                self.check_unexpired()?;
            }
            sleep(PAUSE_BETWEEN_ROUNDS).await;
        }
        Err(CallError::Unanswered(failures.into_iter().flatten().collect()))
    }
}
