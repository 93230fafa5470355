//! Shares this controller's [`Relay`] between the sessions' tasks and the link's, and wakes them as it asks.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use berth_ledger::{NodeName, Time};
use nix::sys::resource::{Resource, getrlimit};
use prometheus_client::metrics::gauge::Gauge;
use tokio::sync::Notify;

use crate::clocks;
use crate::group::Controller;
use crate::sessions::core::{Relay, SessionError};

pub struct HeldSessions {
    inner: Mutex<Inner>,
    /// Notified while the relay has a batch that should not wait.
    pub(super) urgent: Notify,
    gauge: Gauge,
}

struct Inner {
    relay: Relay,
    tasks: HashMap<u64, Arc<Notify>>,
}

impl HeldSessions {
    pub fn new(controller: &Controller) -> Self {
        // Each session has a socket. An eighth of the open files is left for the store, peers, users and handshakes.
        let (max_files, _) = getrlimit(Resource::RLIMIT_NOFILE).unwrap_or((u64::MAX, u64::MAX));
        let limit = usize::try_from(max_files - max_files / 8).unwrap_or(usize::MAX);
        let relay = Relay::new(controller.tuning.liveness_timeouts(), limit, clocks::random());
        let inner = Mutex::new(Inner { relay, tasks: HashMap::new() });
        Self { inner, urgent: Notify::new(), gauge: controller.counters().agent_sessions.clone() }
    }

    /// `act` is also given the monotonic time.
    pub fn with_relay<T>(&self, act: impl FnOnce(&mut Relay, Time) -> T) -> T {
        self.with_inner(|inner, now| act(&mut inner.relay, now))
    }

    fn with_inner<T>(&self, act: impl FnOnce(&mut Inner, Time) -> T) -> T {
        let mut inner = self.inner.lock().expect("no panic under this lock");
        let result = act(&mut inner, clocks::monotonic());
        let Inner { relay, tasks } = &mut *inner;
        relay.take_woken().iter().filter_map(|session| tasks.get(session)).for_each(|task| task.notify_one());
        if relay.is_urgent() {
            self.urgent.notify_one();
        }
        self.gauge.set(relay.count() as i64);
        result
    }

    /// A link follows an election by a round trip, so this waits a moment rather than turn an agent away.
    pub async fn await_touch(&self) {
        for _ in 0..10 {
            if self.with_relay(|relay, now| relay.is_in_touch(now)) {
                return;
            }
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    }

    /// Returns the session's number, and what is notified when it has mail.
    pub(super) fn open(&self, node: NodeName) -> Result<(u64, Arc<Notify>), SessionError> {
        self.with_inner(|Inner { relay, tasks }, now| {
            let number = relay.open(node, now)?;
            Ok((number, tasks.entry(number).or_default().clone()))
        })
    }

    pub(super) fn close(&self, number: u64) {
        self.with_inner(|Inner { relay, tasks }, _| {
            relay.close(number);
            tasks.remove(&number);
        });
    }
}
