//! Notices a member that can call the others, but that they cannot call, as after a change of its address.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

/// A member that has died counts as calling for `CALL_TTL`. This is more polls than can fail in that time.
const MAX_FAILED_POLLS: u32 = 4;
/// A member counts as alive for this long after its last call. Members poll every second, and wait a second for an
/// answer.
const CALL_TTL: Duration = Duration::from_millis(2500);

#[derive(Default)]
pub struct Reachability(Mutex<Records>);

#[derive(Default)]
struct Records {
    last_calls: BTreeMap<u64, Instant>,
    /// Polls in a row that a member did not answer, though it had called.
    failures: BTreeMap<u64, u32>,
    /// The members whose last message said that they cannot dial this controller.
    cannot_dial_us: BTreeSet<u64>,
}

impl Reachability {
    fn records(&self) -> MutexGuard<'_, Records> {
        self.0.lock().expect("no panic under this lock")
    }

    pub fn note_call(&self, caller: u64) {
        self.records().last_calls.insert(caller, Instant::now());
    }

    /// Any answer shows that the member can be dialled, so a move takes effect without waiting for the next poll.
    pub(super) fn note_answer(&self, member: u64) {
        self.records().failures.remove(&member);
    }

    pub fn note_poll(&self, unanswered: Vec<u64>) {
        let mut records = self.records();
        let still_calls = |member: &u64| records.last_calls.get(member).is_some_and(|at| at.elapsed() < CALL_TTL);
        let count = |member| (member, records.failures.get(&member).map_or(1, |count| count.saturating_add(1)));
        records.failures = unanswered.into_iter().filter(still_calls).map(count).collect();
    }

    pub fn cannot_dial(&self, member: u64) -> bool {
        self.records().failures.get(&member).is_some_and(|&count| count >= MAX_FAILED_POLLS)
    }

    pub(super) fn note_peer_report(&self, peer: u64, cannot_dial_this: bool) {
        let peers = &mut self.records().cannot_dial_us;
        if cannot_dial_this {
            peers.insert(peer);
        } else {
            peers.remove(&peer);
        }
    }

    /// How many of these members cannot dial this controller.
    pub fn count_unable_to_dial_us(&self, members: impl Iterator<Item = u64>) -> usize {
        let records = self.records();
        members.filter(|member| records.cannot_dial_us.contains(member)).count()
    }
}
