//! When the next heartbeat of a session is due, and when its controller has been silent for too long.

use std::time::Duration;

use super::recovery::SessionError;

/// The time between heartbeats, until the controller asks for a longer one.
const MIN_INTERVAL: Duration = Duration::from_secs(1);
/// A controller closes a session after twice this time without a heartbeat.
const MAX_INTERVAL: Duration = Duration::from_secs(5);
/// How late a reply may be.
const REPLY_GRACE: Duration = Duration::from_secs(2);

pub struct HeartbeatTimer {
    began: Duration,
    next_heartbeat: Duration,
    last_reply: Option<Duration>,
    interval: Duration,
}

impl HeartbeatTimer {
    pub fn new(now: Duration) -> Self {
        Self { began: now, next_heartbeat: now + MIN_INTERVAL, last_reply: None, interval: MIN_INTERVAL }
    }

    pub fn on_reply(&mut self, now: Duration, requested_interval: Duration) {
        self.interval = requested_interval.clamp(MIN_INTERVAL, MAX_INTERVAL);
        self.next_heartbeat = self.next_heartbeat.min(now + self.interval);
        self.last_reply = Some(now);
    }

    pub fn was_answered(&self) -> bool {
        self.last_reply.is_some()
    }

    pub fn age(&self, now: Duration) -> Duration {
        now.saturating_sub(self.began)
    }

    pub fn reply_deadline(&self) -> Duration {
        self.last_reply.unwrap_or(self.began) + self.interval + REPLY_GRACE
    }

    pub fn timeout_error(&self) -> SessionError {
        SessionError::Silent(self.interval + REPLY_GRACE)
    }

    pub fn next_wakeup(&self) -> Duration {
        self.next_heartbeat.min(self.reply_deadline())
    }

    /// True if a heartbeat is due. A caller that wakes late gets the earlier of the two events first.
    pub fn poll(&mut self, now: Duration) -> Result<bool, SessionError> {
        if now < self.next_wakeup() {
            return Ok(false);
        }
        if self.reply_deadline() < self.next_heartbeat {
            return Err(self.timeout_error());
        }
        self.next_heartbeat = now + self.interval;
        Ok(true)
    }
}
