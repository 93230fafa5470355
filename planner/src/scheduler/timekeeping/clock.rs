//! Ledger time: it follows the leader's monotonic clock, slews toward UTC and never runs backwards.
//!
//! It steps over an outage only as far as something other than a wall clock vouches for.

use std::collections::BTreeMap;

use berth_ledger::{
    ClockCount, ClockOffset, ClockState, Epoch, Ledger, LedgerHeader, NodeName, SLEW_RATIO, Span, Time, Window,
};

use super::samples::{CLOCK_TOLERANCE, ClockSample, agree};
use crate::scheduler::sessions::LivenessTimeouts;

/// A boot clock may be off by one part in this many, which is the most that NTP would correct.
const DRIFT_RATIO: u64 = 2000;
/// The first this many nodes to be heard stand for a larger fleet.
const MAX_NODES_ASKED: usize = 101;

fn fraction(span: Span, ratio: u64) -> Span {
    Span::from_millis(span.millis() / ratio)
}

/// The gap before a takeover, until ledger time and the clocks agree again.
struct Outage {
    last_entry: Time,
    /// `None` after a restore, which may have been made to get rid of a wrong time.
    epoch: Option<Epoch>,
    max_length: Span,
    is_vouched_for: bool,
    /// The controllers' count and each node's, with the monotonic time at which it came.
    controllers: Option<(ClockCount, Time)>,
    nodes: BTreeMap<NodeName, Option<(ClockCount, Time)>>,
    nodes_expected: usize,
    /// A node that has not been heard by this monotonic time is not waited for.
    nodes_deadline: Time,
}

pub(crate) struct LedgerClock {
    now: Time,
    last_sample: ClockSample,
    /// Monotonic milliseconds that have not yet added up to one of slew.
    unslewed: u64,
    state: ClockState,
    offset: ClockOffset,
    outage: Option<Outage>,
    /// How much it has stepped over since `take_step` was last called.
    step: Span,
}

impl LedgerClock {
    /// A new leader's clock, which goes on from the time of the ledger's last entry.
    pub fn resume(ledger: &Ledger, sample: ClockSample, timeouts: LivenessTimeouts) -> Self {
        let &LedgerHeader { epoch, time, clock: state, clock_offset, restored, .. } = ledger.header();
        let utc = sample.utc.nearest(time);
        let outage = Outage {
            last_entry: time,
            epoch: Some(epoch).filter(|_| !restored),
            max_length: timeouts.max_outage,
            is_vouched_for: false,
            controllers: None,
            nodes: BTreeMap::new(),
            nodes_expected: ledger.fleet().nodes().filter(|node| !node.condition.dead).take(MAX_NODES_ASKED).count(),
            nodes_deadline: sample.monotonic + timeouts.silent_after,
        };
        // Format 1 recorded that the ledger was ahead, and not by how much.
        let lacks_offset = state == ClockState::Ahead && clock_offset == ClockOffset::default();
        let offset = if lacks_offset { ClockOffset::between(utc, time) } else { clock_offset };
        let now = if epoch == Epoch::default() { time.max(utc) } else { time };
        let mut clock =
            Self { now, last_sample: sample, unslewed: 0, state, offset, outage: Some(outage), step: Span::ZERO };
        clock.advance(sample);
        clock
    }

    pub fn now(&self) -> Time {
        self.now
    }

    pub fn state(&self) -> ClockState {
        self.state
    }

    /// False while it may have left out an outage.
    pub fn is_vouched_for(&self) -> bool {
        self.outage.as_ref().is_none_or(|outage| outage.is_vouched_for)
    }

    pub fn offset(&self) -> ClockOffset {
        self.offset
    }

    /// What it has stepped over since the last call, if that is more than clocks may differ by.
    pub fn take_step(&mut self) -> Option<Window> {
        let step = std::mem::take(&mut self.step);
        (step > CLOCK_TOLERANCE).then(|| Window { start: self.now - step, end: self.now })
    }

    pub fn advance(&mut self, sample: ClockSample) {
        let elapsed = sample.monotonic.since(self.last_sample.monotonic);
        self.last_sample = sample;
        self.now = self.now + elapsed;
        if let Some((outage, count)) = self.outage.as_mut().zip(sample.count) {
            outage.controllers = Some((count, sample.monotonic));
        }
        if let Some(vouched) = self.vouched_time() {
            self.step_to(vouched);
            if let Some(outage) = &mut self.outage {
                outage.is_vouched_for = true;
            }
        }
        let utc = sample.utc.nearest(self.now);
        if !agree(self.wall_clock_time(self.now), self.now) && agree(utc, self.now) {
            // The earlier time that was accepted was the wrong one.
            self.offset = ClockOffset::default();
        }
        let target = self.wall_clock_time(self.now);
        self.unslewed += elapsed.millis();
        let slew = Span::from_millis(self.unslewed / SLEW_RATIO).min(elapsed);
        self.unslewed %= SLEW_RATIO;
        if agree(target, self.now) {
            // An outage that is too short to dispute. Left to the slew, several in a row would add up to a dispute.
            if !self.is_vouched_for() {
                self.step_to(target);
            }
            self.now = target.clamp(self.now - slew, self.now + slew);
            self.trust(utc);
        } else {
            self.state = ClockState::Disputed;
        }
    }

    /// A node has opened its session, and said how much time it has counted since it was last told the time.
    pub fn record_node_count(&mut self, node: &NodeName, count: Option<ClockCount>) {
        if let Some(outage) = &mut self.outage
            && (outage.nodes.len() < MAX_NODES_ASKED || outage.nodes.contains_key(node))
        {
            outage.nodes.insert(node.clone(), count.map(|count| (count, self.last_sample.monotonic)));
            self.advance(self.last_sample);
        }
    }

    /// An operator has said that the clocks are right.
    pub fn accept(&mut self) {
        if self.state == ClockState::Disputed {
            let utc = self.last_sample.utc.nearest(self.now);
            if utc < self.now {
                self.offset = ClockOffset::between(utc, self.now);
            } else if self.offset.ahead_at(utc) > Span::ZERO {
                self.offset = ClockOffset::default();
            }
            self.step_to(utc);
            self.trust(utc);
        }
    }

    fn trust(&mut self, utc: Time) {
        self.state = if self.offset.ahead_at(utc) > Span::ZERO { ClockState::Ahead } else { ClockState::Trusted };
        self.outage = None;
    }

    fn step_to(&mut self, time: Time) {
        self.step = self.step + time.since(self.now);
        self.now = self.now.max(time);
    }

    /// The ledger time that the wall clocks stand for. Where they disagree, it is the one nearer to `guess`.
    fn wall_clock_time(&self, guess: Time) -> Time {
        self.offset.to_ledger(self.last_sample.utc.nearest(self.offset.to_utc(guess)))
    }

    /// The time to resume at, if the count confirms the wall clocks. A difference that the slew can make up is left to it.
    fn confirmed_by(&self, count: ClockCount) -> Option<Time> {
        let clocks = self.wall_clock_time(count.now());
        let tolerance = CLOCK_TOLERANCE + fraction(count.elapsed, DRIFT_RATIO);
        let slowed = fraction(count.elapsed, SLEW_RATIO).min(self.offset.ahead_at(self.offset.to_utc(count.synced_at)));
        let resume_at = if agree(count.now(), clocks) { count.now().min(clocks) } else { clocks };
        (count.now() - slowed - tolerance..=count.now() + tolerance).contains(&clocks).then_some(resume_at)
    }

    /// The time to step to after an outage. The controllers' counts come first, then the nodes', and a clock that the
    /// kernel calls synchronised only if there are neither.
    fn vouched_time(&self) -> Option<Time> {
        let outage = self.outage.as_ref()?;
        let is_ahead = |count: &ClockCount| count.now() > self.wall_clock_time(count.now());
        // A count that comes to less than the last entry's time has missed a step.
        let is_usable = |count: &ClockCount| {
            self.confirmed_by(*count).is_some()
                || count.now() + CLOCK_TOLERANCE >= outage.last_entry
                    && (Some(count.epoch) == outage.epoch || !is_ahead(count))
        };
        let lower_bound =
            |count: &ClockCount| count.now() - fraction(outage.last_entry.since(count.synced_at), SLEW_RATIO);
        let aged = |(count, at): (ClockCount, Time)| count.after(self.last_sample.monotonic.since(at));
        let mut nodes = Vec::from_iter(outage.nodes.values().flatten().copied().map(aged).filter(is_usable));
        nodes.sort_by_key(|count| std::cmp::Reverse(lower_bound(count)));

        let vouched = if let Some(count) = outage.controllers.map(aged).filter(is_usable) {
            self.confirmed_by(count).unwrap_or(lower_bound(&count))
        } else if let Some(confirmed) = nodes.iter().find_map(|&count| self.confirmed_by(count)) {
            confirmed
        } else if !nodes.is_empty() {
            // One node is enough to vouch for less than the clocks say. For more, it takes a majority.
            let by_majority = nodes.get(outage.nodes_expected / 2);
            lower_bound(by_majority.or(nodes.last().filter(|count| !is_ahead(count)))?)
        } else if outage.nodes.len() >= outage.nodes_expected || outage.nodes_deadline <= self.last_sample.monotonic {
            // With no offset, since that may have been accepted from a wrong clock.
            self.last_sample.synchronised?
        } else {
            return None;
        };
        Some(vouched).filter(|vouched| vouched.since(self.now) <= outage.max_length)
    }
}
