//! Which controller to dial next, and how long to wait first.

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use berth_client::Address;
use berth_proto::refusal;
use tonic::Status;

use super::heartbeat::Session;

const FIRST_BACK_OFF: Duration = Duration::from_millis(250);
const FIRST_PAUSE: Duration = Duration::from_millis(20);
const MAX_PAUSE: Duration = Duration::from_secs(1);
/// The spread for an agent that has not yet heard how large the fleet is.
const ASSUMED_SPREAD: Duration = Duration::from_secs(10);

/// Tries all of the controllers in rounds, until one takes the session.
#[derive(Default)]
pub struct ControllerSearch {
    untried: VecDeque<Address>,
    tried: Vec<Address>,
    /// It is tried last, since it may be frozen.
    last_left: Option<Address>,
    /// The wait before the next round. There is none before the first.
    pause: Duration,
    /// The wait before the next try.
    delay: Duration,
    /// Over how long the last controller asked its agents to spread their search.
    spread: Option<Duration>,
    /// It grows while controllers are too busy to answer, since a fleet that dials again at once keeps them busy.
    back_off: Duration,
}

impl ControllerSearch {
    /// The controller to dial, and the time to wait before that. `None` if no controller is known.
    pub fn next<'a>(&mut self, known: impl IntoIterator<Item = &'a Address>) -> Option<(Address, Duration)> {
        if self.untried.is_empty() {
            self.begin_round(known);
        }
        Some((self.untried.pop_front()?, std::mem::take(&mut self.delay)))
    }

    fn begin_round<'a>(&mut self, known: impl IntoIterator<Item = &'a Address>) {
        self.delay += self.pause;
        self.pause = (self.pause * 3 / 2).clamp(FIRST_PAUSE, MAX_PAUSE);
        let mut seen = BTreeSet::new();
        self.untried = known.into_iter().filter(|&address| seen.insert(address)).cloned().collect();
        self.untried.make_contiguous().sort_by_key(|address| Some(address) == self.last_left.as_ref());
        self.tried.clear();
    }

    /// `jitter` is a random number from 0 to 1, which keeps the agents of a fleet from dialling all at once.
    pub fn on_session_end(&mut self, now: Duration, controller: Address, session: &Session, why: &Status, jitter: f64) {
        let lasted_long = session.age(now) > MAX_PAUSE;
        if session.was_answered() {
            self.last_left = Some(controller.clone());
            self.spread = Some(session.search_spread());
            self.back_off = Duration::ZERO;
            self.delay = session.search_spread().mul_f64(jitter);
            // The order in which to try them may have changed since this round began.
            self.untried.clear();
            self.tried.clear();
            // A session that breaks at once, again and again, must not be retried at full speed.
            if lasted_long {
                self.pause = FIRST_PAUSE;
            }
        } else if lasted_long {
            self.back_off = (self.back_off * 2).max(FIRST_BACK_OFF).min(self.spread.unwrap_or(ASSUMED_SPREAD));
            self.delay = self.back_off.mul_f64(jitter);
        }
        self.tried.push(controller);
        if let Some(named) = hint(why).filter(|named| !self.tried.contains(named)) {
            self.untried.retain(|address| *address != named);
            self.untried.push_front(named);
        }
    }
}

/// The controller that the agent is asked to move to. A follower of release 0.1.0 takes no session, and names the leader.
fn hint(status: &Status) -> Option<Address> {
    let (_, metadata) = refusal::details(status);
    metadata.get("leader")?.parse().ok()
}
