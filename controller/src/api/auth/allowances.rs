//! Holds each user to the site's limits on connections, calls and streams.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use berth_ledger::UserName;
use berth_proto::refusal::Reason;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, SemaphorePermit};
use tonic::Status;

use crate::settings::Limits;

/// A user's further batches, listings and audits wait, so that only this many can stand ahead of another user's call.
pub const MAX_COSTLY_CALLS: usize = 4;
/// The limit for all users together. More would be no faster, and each takes megabytes until it is answered.
const MAX_CONCURRENT_BATCHES: usize = 4;

/// Allows `rate` requests a second, and at most a second's worth at once.
struct TokenBucket {
    rate: f64,
    tokens: f64,
    refilled: Instant,
}

impl TokenBucket {
    fn full(rate: f64) -> Self {
        Self { rate, tokens: rate, refilled: Instant::now() }
    }

    fn try_take(&mut self) -> bool {
        let now = Instant::now();
        let earned = now.duration_since(self.refilled).as_secs_f64() * self.rate;
        self.tokens = (self.tokens + earned).min(self.rate);
        self.refilled = now;
        let has_token = self.tokens >= 1.0;
        if has_token {
            self.tokens -= 1.0;
        }
        has_token
    }
}

/// What one user has left of each limit.
pub struct Allowance {
    who: String,
    limits: Limits,
    bucket: Mutex<TokenBucket>,
    calls: Arc<Semaphore>,
    streams: Arc<Semaphore>,
    connections: Arc<Semaphore>,
    costly_calls: Arc<Semaphore>,
}

impl Allowance {
    fn new(who: &str, limits: Limits) -> Self {
        let [calls, streams, connections] = [limits.open_calls, limits.open_streams, limits.connections]
            .map(|count| Arc::new(Semaphore::new(count as usize)));
        let bucket = Mutex::new(TokenBucket::full(limits.requests_per_s.into()));
        let costly_calls = Arc::new(Semaphore::new(MAX_COSTLY_CALLS));
        Self { who: who.to_owned(), limits, bucket, calls, streams, connections, costly_calls }
    }

    fn over_limit(&self, key: &'static str, limit: u32, what: &str) -> Status {
        let message = format!("{} may have {limit} {what} at one controller (limits.{key}); try again later", self.who);
        Reason::OverLimit.status_with_metadata(message, [("limit", key.to_owned())])
    }

    pub fn connection_permit(&self) -> Result<OwnedSemaphorePermit, Status> {
        let permit = self.connections.clone().try_acquire_owned();
        permit.map_err(|_| self.over_limit("connections", self.limits.connections, "connections"))
    }

    pub fn call_permit(&self, is_stream: bool) -> Result<OwnedSemaphorePermit, Status> {
        if !self.bucket.lock().expect("no panic under this lock").try_take() {
            return Err(self.over_limit("requests_per_s", self.limits.requests_per_s, "requests a second"));
        }

        let (permits, key, limit, what) = match is_stream {
            true => (&self.streams, "open_streams", self.limits.open_streams, "streams open"),
            false => (&self.calls, "open_calls", self.limits.open_calls, "calls open"),
        };
        permits.clone().try_acquire_owned().map_err(|_| self.over_limit(key, limit, what))
    }
}

/// Every user's allowance. None is ever dropped, so that connecting again refills nothing.
pub struct Allowances {
    limits: Limits,
    by_user: Mutex<HashMap<String, Arc<Allowance>>>,
    batches: Semaphore,
}

impl Allowances {
    pub fn new(limits: Limits) -> Self {
        Self { limits, by_user: Mutex::default(), batches: Semaphore::new(MAX_CONCURRENT_BATCHES) }
    }

    pub fn of(&self, who: &str) -> Arc<Allowance> {
        let mut by_user = self.by_user.lock().expect("no panic under this lock");
        by_user.entry(who.to_owned()).or_insert_with(|| Arc::new(Allowance::new(who, self.limits))).clone()
    }

    /// The caller holds the permit until its call is answered.
    pub async fn costly_call_permit(&self, user: &UserName) -> OwnedSemaphorePermit {
        self.of(user.as_str()).costly_calls.clone().acquire_owned().await.expect("it is never closed")
    }

    pub async fn batch_permit(&self, user: &UserName) -> (OwnedSemaphorePermit, SemaphorePermit<'_>) {
        (self.costly_call_permit(user).await, self.batches.acquire().await.expect("it is never closed"))
    }
}
