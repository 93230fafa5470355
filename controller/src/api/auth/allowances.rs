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

/// What one user has left of each limit.
pub struct Allowance {
    who: String,
    limits: Limits,
    /// Requests in hand, and when that was worked out.
    bucket: Mutex<(f64, Instant)>,
    calls: Arc<Semaphore>,
    streams: Arc<Semaphore>,
    connections: Arc<Semaphore>,
    costly_calls: Arc<Semaphore>,
}

impl Allowance {
    fn new(who: &str, limits: Limits) -> Self {
        let [calls, streams, connections] = [limits.open_calls, limits.open_streams, limits.connections]
            .map(|count| Arc::new(Semaphore::new(count as usize)));
        let bucket = Mutex::new((limits.requests_per_s.into(), Instant::now()));
        let turns = Arc::new(Semaphore::new(MAX_COSTLY_CALLS));
        Self { who: who.to_owned(), limits, bucket, calls, streams, connections, costly_calls: turns }
    }

    fn over_limit(&self, key: &'static str, most: u32, what: &str) -> Status {
        let message = format!("{} may have {most} {what} at one controller (limits.{key}); try again later", self.who);
        Reason::OverLimit.status_with_metadata(message, [("limit", key.to_owned())])
    }

    pub fn admit_connection(&self) -> Result<OwnedSemaphorePermit, Status> {
        let place = self.connections.clone().try_acquire_owned();
        place.map_err(|_| self.over_limit("connections", self.limits.connections, "connections"))
    }

    pub fn admit_call(&self, streams: bool) -> Result<OwnedSemaphorePermit, Status> {
        let (rate, mut bucket) =
            (f64::from(self.limits.requests_per_s), self.bucket.lock().expect("no panic under this lock"));
        let now = Instant::now();
        *bucket = (rate.min(bucket.0 + now.duration_since(bucket.1).as_secs_f64() * rate), now);
        if bucket.0 < 1.0 {
            return Err(self.over_limit("requests_per_s", self.limits.requests_per_s, "requests a second"));
        }
        bucket.0 -= 1.0;
        let (places, key, most, what) = match streams {
            true => (&self.streams, "open_streams", self.limits.open_streams, "streams open"),
            false => (&self.calls, "open_calls", self.limits.open_calls, "calls open"),
        };
        places.clone().try_acquire_owned().map_err(|_| self.over_limit(key, most, what))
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
