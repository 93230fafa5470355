//! Holds each user to the site's limits on connections, calls, streams and memory, and to a few threads.

use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use berth_ledger::UserName;
use berth_proto::refusal::Reason;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, SemaphorePermit};
use tonic::Status;

use crate::settings::Limits;

/// How many of each costly thing one user may have under way. Further ones wait, so that only these few can stand ahead
/// of another user's call, or keep a snapshot alive.
const MAX_READS: usize = 2;
const MAX_WATCH_READS: usize = 1;
const MAX_PLANS: usize = 1;
const MAX_BATCHES: usize = 4;
const MAX_CANCELS_BY_FILTER: usize = 4;
/// Of agents that have been asked to dial in with output, and have yet to.
const MAX_AWAITED_RELAYS: usize = 256;
/// The most threads that one user's calls can take.
pub const MAX_READING_THREADS: usize = MAX_READS + MAX_WATCH_READS + MAX_PLANS;
/// A message up to this size is not counted against `buffered_mib`. The limits on calls and streams bound those.
pub const UNCOUNTED_BYTES: usize = 4 << 10;
/// The limit for all users together. More would be no faster, and each takes megabytes until it is answered.
const MAX_CONCURRENT_BATCHES: usize = 4;

tokio::task_local! {
    static CALLER: Arc<Allowance>;
}

async fn acquire(permits: &Arc<Semaphore>) -> OwnedSemaphorePermit {
    permits.clone().acquire_owned().await.expect("it is never closed")
}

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
    relays: Arc<Semaphore>,
    buffered_bytes: AtomicUsize,
    pub readers: Arc<Semaphore>,
    /// Watches have threads apart, so that any number of them delays none of their user's calls.
    pub watch_readers: Arc<Semaphore>,
    plans: Arc<Semaphore>,
    batches: Arc<Semaphore>,
    cancels_by_filter: Arc<Semaphore>,
    awaited_relays: Arc<Semaphore>,
    audits: Arc<Semaphore>,
    requeues: Arc<Semaphore>,
}

impl Allowance {
    fn new(who: &str, limits: Limits) -> Self {
        let permits = |count| Arc::new(Semaphore::new(count));
        Self {
            who: who.to_owned(),
            limits,
            bucket: Mutex::new(TokenBucket::full(limits.requests_per_s.into())),
            calls: permits(limits.open_calls as usize),
            streams: permits(limits.open_streams as usize),
            connections: permits(limits.connections as usize),
            relays: permits(limits.open_relays as usize),
            buffered_bytes: AtomicUsize::new(0),
            readers: permits(MAX_READS),
            watch_readers: permits(MAX_WATCH_READS),
            plans: permits(MAX_PLANS),
            batches: permits(MAX_BATCHES),
            cancels_by_filter: permits(MAX_CANCELS_BY_FILTER),
            awaited_relays: permits(MAX_AWAITED_RELAYS),
            audits: permits(1),
            requeues: permits(1),
        }
    }

    /// Makes this the allowance that [`of_caller`](Self::of_caller) gives while `call` runs.
    pub fn as_caller<F: Future>(self: &Arc<Self>, call: F) -> impl Future<Output = F::Output> + use<F> {
        CALLER.scope(self.clone(), call)
    }

    /// `None` outside a user's call.
    pub fn of_caller() -> Option<Arc<Self>> {
        CALLER.try_with(Arc::clone).ok()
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

    /// The first permit is for as long as the agent stays connected, and the second for until it has dialled in.
    pub async fn relay_permits(&self) -> Result<(OwnedSemaphorePermit, OwnedSemaphorePermit), Status> {
        let over_limit = |_| self.over_limit("open_relays", self.limits.open_relays, "streams of output or input");
        Ok((self.relays.clone().try_acquire_owned().map_err(over_limit)?, acquire(&self.awaited_relays).await))
    }

    pub async fn plan_permit(&self) -> OwnedSemaphorePermit {
        acquire(&self.plans).await
    }

    pub async fn cancel_matching_permit(&self) -> OwnedSemaphorePermit {
        acquire(&self.cancels_by_filter).await
    }

    /// Held from reading the record of one of this user's ended jobs until it is queued again, so that the record is
    /// its latest.
    pub async fn requeue_permit(&self) -> OwnedSemaphorePermit {
        acquire(&self.requeues).await
    }

    pub fn max_request_bytes(&self) -> usize {
        self.limits.request_bytes()
    }

    pub fn take_buffer(&self, bytes: usize) -> Result<(), Status> {
        let add = |buffered: usize| Some(buffered + bytes).filter(|&sum| sum <= self.limits.buffered_bytes());
        let taken = self.buffered_bytes.fetch_update(Ordering::Relaxed, Ordering::Relaxed, add);
        let what = "MiB of unanswered requests and unread replies";
        taken.map(drop).map_err(|_| self.over_limit("buffered_mib", self.limits.buffered_mib, what))
    }

    pub fn return_buffer(&self, bytes: usize) {
        if bytes > 0 {
            self.buffered_bytes.fetch_sub(bytes, Ordering::Relaxed);
        }
    }

    pub fn has_buffers_to_spare(&self) -> bool {
        self.buffered_bytes.load(Ordering::Relaxed) < self.limits.buffered_bytes() / 8
    }
}

/// Every user's allowance. None is ever dropped, so that connecting again refills nothing.
pub struct Allowances {
    limits: Limits,
    by_user: Mutex<HashMap<String, Arc<Allowance>>>,
    batches: Semaphore,
    audits: Arc<Semaphore>,
}

impl Allowances {
    pub fn new(limits: Limits) -> Self {
        let (batches, audits) = (Semaphore::new(MAX_CONCURRENT_BATCHES), Arc::new(Semaphore::new(1)));
        Self { limits, by_user: Mutex::default(), batches, audits }
    }

    pub fn of(&self, who: &str) -> Arc<Allowance> {
        let mut by_user = self.by_user.lock().expect("no panic under this lock");
        by_user.entry(who.to_owned()).or_insert_with(|| Arc::new(Allowance::new(who, self.limits))).clone()
    }

    /// One audit runs at a time, and users take turns.
    pub async fn audit_permits(&self, user: &UserName) -> [OwnedSemaphorePermit; 2] {
        [acquire(&self.of(user.as_str()).audits).await, acquire(&self.audits).await]
    }

    pub async fn batch_permit(&self, user: &UserName) -> (OwnedSemaphorePermit, SemaphorePermit<'_>) {
        (acquire(&self.of(user.as_str()).batches).await, self.batches.acquire().await.expect("it is never closed"))
    }
}
