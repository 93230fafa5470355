//! An agent's timing: whom it dials and when, how often it beats, and when it gives a controller up.

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use tokio::time::{Instant, sleep, sleep_until, timeout_at};
use tonic::Status;

use crate::Address;
use berth_proto::{refusal, v1};

/// Between heartbeats, until the leader says otherwise.
const MIN_INTERVAL: Duration = Duration::from_secs(1);
/// The leader gives a session up after twice this.
const MAX_INTERVAL: Duration = Duration::from_secs(5);
/// How late an answer may be.
const REPLY_GRACE: Duration = Duration::from_secs(2);
const FIRST_BACK_OFF: Duration = Duration::from_millis(250);
const FIRST_PAUSE: Duration = Duration::from_millis(20);
const MAX_PAUSE: Duration = Duration::from_secs(1);
const MAX_SPREAD: Duration = Duration::from_secs(600);
/// For an agent that has not yet heard how large the fleet is.
const ASSUMED_SPREAD: Duration = Duration::from_secs(10);

/// Of one session.
pub struct HeartbeatTimer {
    began: Instant,
    next_beat: Instant,
    last_reply: Option<Instant>,
    interval: Duration,
    spread: Duration,
}

impl Default for HeartbeatTimer {
    fn default() -> Self {
        let began = Instant::now();
        let interval = MIN_INTERVAL;
        Self { began, next_beat: began + interval, last_reply: None, interval, spread: Duration::ZERO }
    }
}

impl HeartbeatTimer {
    pub async fn with_deadline<T>(&self, call: impl Future<Output = Result<T, Status>>) -> Result<T, Status> {
        timeout_at(self.reply_deadline(), call).await.map_err(|_| self.timeout_status())?
    }

    fn reply_deadline(&self) -> Instant {
        self.last_reply.unwrap_or(self.began) + self.interval + REPLY_GRACE
    }

    fn timeout_status(&self) -> Status {
        Status::deadline_exceeded(format!("it was silent for {:?}", self.interval + REPLY_GRACE))
    }

    /// True for the session's first reply.
    pub fn on_reply(&mut self, reply: &v1::Reply) -> bool {
        self.interval = Duration::from_millis(reply.heartbeat_interval_ms.into()).clamp(MIN_INTERVAL, MAX_INTERVAL);
        self.next_beat = self.next_beat.min(Instant::now() + self.interval);
        self.spread = MAX_SPREAD.min(Duration::from_millis(reply.search_spread_ms.into()));
        self.last_reply.replace(Instant::now()).is_none()
    }

    pub fn was_answered(&self) -> bool {
        self.last_reply.is_some()
    }

    /// Returns when a heartbeat is due, or fails when the controller has been silent for too long.
    pub async fn wait_until_due(&mut self) -> Result<(), Status> {
        let patience = self.reply_deadline();
        sleep_until(self.next_beat.min(patience)).await;
        if patience < self.next_beat {
            return Err(self.timeout_status());
        }
        self.next_beat = Instant::now() + self.interval;
        Ok(())
    }
}

/// For the leader, in rounds over all the controllers.
#[derive(Default)]
pub struct LeaderSearch {
    untried: VecDeque<Address>,
    tried: Vec<Address>,
    /// It is tried last, since it may be frozen.
    last_leader: Option<Address>,
    /// Before the next round. There is none before the first.
    pause: Duration,
    delay: Duration,
    /// As the last leader gave it.
    spread: Option<Duration>,
    /// It grows while controllers are too busy to answer, since a fleet that dials again at once keeps them so.
    back_off: Duration,
}

impl LeaderSearch {
    /// Waits until it is time to dial. `known` must not be empty.
    pub async fn next(&mut self, known: impl IntoIterator<Item = &Address>) -> Address {
        if self.untried.is_empty() {
            self.delay += self.pause;
            self.pause = (self.pause * 3 / 2).clamp(FIRST_PAUSE, MAX_PAUSE);
            let mut seen = BTreeSet::new();
            self.untried = known.into_iter().filter(|&address| seen.insert(address)).cloned().collect();
            self.untried.make_contiguous().sort_by_key(|address| Some(address) == self.last_leader.as_ref());
            self.tried.clear();
        }
        sleep(std::mem::take(&mut self.delay)).await;
        self.untried.pop_front().expect("an agent knows of a controller")
    }

    pub fn on_session_end(&mut self, controller: Address, why: &Status, pace: &HeartbeatTimer) {
        if pace.was_answered() {
            self.last_leader = Some(controller.clone());
            (self.spread, self.back_off) = (Some(pace.spread), Duration::ZERO);
            self.delay = pace.spread.mul_f64(fastrand::f64());
            self.tried.clear();
            // A session that breaks at once, again and again, must not be retried at full speed.
            if pace.began.elapsed() > MAX_PAUSE {
                self.pause = FIRST_PAUSE;
            }
        } else if pace.began.elapsed() > MAX_PAUSE {
            self.back_off = (self.back_off * 2).max(FIRST_BACK_OFF).min(self.spread.unwrap_or(ASSUMED_SPREAD));
            self.delay = self.back_off.mul_f64(fastrand::f64());
        }
        self.tried.push(controller);
        let leader = refusal::details(why).1.get("leader").and_then(|address| address.parse().ok());
        if let Some(leader) = leader.filter(|leader| !self.tried.contains(leader)) {
            self.untried.retain(|address| *address != leader);
            self.untried.push_front(leader);
        }
    }
}
