//! Ledger time: it follows the leader's monotonic clock, slews toward UTC and never runs backwards.
//!
//! It steps over an outage only as far as something other than a wall clock vouches for.

use std::collections::BTreeMap;

use berth_ledger::{
    ClockCount, ClockOffset, ClockState, Epoch, Ledger, LedgerHeader, NodeName, SLEW_RATIO, Span, Time, Window,
};

use crate::LivenessTimeouts;

/// Clocks further apart than this disagree. Less than the handover margin, so slewing this far delays no handover.
pub const CLOCK_TOLERANCE: Span = Span::from_secs(10);
/// A boot clock may be off by one part in this many, which is the most that NTP would correct.
const DRIFT_RATIO: u64 = 2000;
/// The first this many nodes to be heard stand for a larger fleet.
const MAX_NODES_ASKED: usize = 101;

/// The range in which a majority of the controllers' clocks put the time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MajorityUtc {
    earliest: Time,
    latest: Time,
}

impl MajorityUtc {
    /// With all clocks read this is their median. `None` if fewer than a majority were.
    pub fn of(mut readings: Vec<Time>, voters: usize) -> Option<Self> {
        let majority = voters / 2 + 1;
        readings.sort();
        let earliest = readings[readings.len().checked_sub(majority)?];
        Some(Self { earliest: earliest.min(readings[majority - 1]), latest: earliest.max(readings[majority - 1]) })
    }

    /// Where the clocks disagree, the one nearer to `time` is the likelier to be right.
    pub fn nearest(self, time: Time) -> Time {
        if distance(self.earliest, time) <= distance(self.latest, time) { self.earliest } else { self.latest }
    }

    /// True if a majority agrees on the time, and `reading` is far from it.
    pub fn contradicts(self, reading: Time) -> bool {
        agree(self.earliest, self.latest) && !agree(self.nearest(reading), reading)
    }
}

fn distance(one: Time, other: Time) -> Span {
    one.since(other).max(other.since(one))
}

fn agree(one: Time, other: Time) -> bool {
    distance(one, other) <= CLOCK_TOLERANCE
}

fn part(span: Span, ratio: u64) -> Span {
    Span::from_millis(span.millis() / ratio)
}

/// What one controller's clocks read.
#[derive(Clone, Copy, Debug)]
pub struct ClockReading {
    pub utc: Time,
    /// Its kernel says that a time service keeps `utc` right.
    pub synchronised: bool,
    /// `None` if its host has rebooted since it was last told ledger time.
    pub count: Option<ClockCount>,
}

/// What the leader knows of the clocks.
#[derive(Clone, Copy, Debug)]
pub struct ClockSample {
    /// From any fixed point. It never jumps.
    pub monotonic: Time,
    pub utc: MajorityUtc,
    count: Option<ClockCount>,
    /// A synchronised clock's reading, if the majority bears it out.
    synchronised: Option<Time>,
}

impl ClockSample {
    /// `None` until a majority of the voters' clocks are known.
    pub fn of(monotonic: Time, readings: &[ClockReading], voters: usize) -> Option<Self> {
        let utc = MajorityUtc::of(readings.iter().map(|reading| reading.utc).collect(), voters)?;
        let mut synchronised = readings.iter().filter(|reading| reading.synchronised).map(|reading| reading.utc);
        Some(Self {
            monotonic,
            utc,
            count: ClockCount::best(readings.iter().filter_map(|reading| reading.count)),
            synchronised: synchronised.find(|&reading| agree(utc.nearest(reading), reading)),
        })
    }

    /// For a made-up cluster, in which every clock reads `now`.
    pub fn exact(now: Time) -> Self {
        let count = Some(ClockCount { epoch: Epoch::default(), synced_at: now, elapsed: Span::ZERO });
        Self { monotonic: now, utc: MajorityUtc { earliest: now, latest: now }, count, synchronised: Some(now) }
    }
}

/// The gap before a takeover, until ledger time and the clocks agree again.
struct Outage {
    last_entry: Time,
    /// `None` after a restore, which may have been made to get rid of a wrong time.
    epoch: Option<Epoch>,
    longest: Span,
    is_vouched_for: bool,
    /// The controllers' count and each node's, with the monotonic time at which it came.
    controllers: Option<(ClockCount, Time)>,
    nodes: BTreeMap<NodeName, Option<(ClockCount, Time)>>,
    nodes_expected: usize,
    /// Monotonic. A node that has not been heard by then is not waited for.
    nodes_deadline: Time,
}

pub(crate) struct LedgerClock {
    now: Time,
    last: ClockSample,
    /// Monotonic milliseconds that have not yet added up to one of slew.
    unslewed: u64,
    state: ClockState,
    offset: ClockOffset,
    outage: Option<Outage>,
    /// Stepped over since it was last taken.
    step: Span,
}

impl LedgerClock {
    /// A new leader's clock.
    pub fn resume(ledger: &Ledger, moment: ClockSample, timers: LivenessTimeouts) -> Self {
        let &LedgerHeader { epoch, time, clock: state, clock_offset, restored, .. } = ledger.header();
        let utc = moment.utc.nearest(time);
        let outage = Outage {
            last_entry: time,
            epoch: Some(epoch).filter(|_| !restored),
            longest: timers.max_outage,
            is_vouched_for: false,
            controllers: None,
            nodes: BTreeMap::new(),
            nodes_expected: ledger.fleet().nodes().filter(|node| !node.condition.dead).take(MAX_NODES_ASKED).count(),
            nodes_deadline: moment.monotonic + timers.silent_after,
        };
        // Format 1 recorded that the ledger was ahead, and not by how much.
        let lacks_offset = state == ClockState::Ahead && clock_offset == ClockOffset::default();
        let offset = if lacks_offset { ClockOffset::between(utc, time) } else { clock_offset };
        let now = if epoch == Epoch::default() { time.max(utc) } else { time };
        let mut clock = Self { now, last: moment, unslewed: 0, state, offset, outage: Some(outage), step: Span::ZERO };
        clock.advance(moment);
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

    pub fn advance(&mut self, moment: ClockSample) {
        let elapsed = moment.monotonic.since(self.last.monotonic);
        self.last = moment;
        self.now = self.now + elapsed;
        if let Some((outage, count)) = self.outage.as_mut().zip(moment.count) {
            outage.controllers = Some((count, moment.monotonic));
        }
        if let Some(vouched) = self.vouched_time() {
            self.step_to(vouched);
            self.outage.iter_mut().for_each(|outage| outage.is_vouched_for = true);
        }
        let utc = moment.utc.nearest(self.now);
        if !agree(self.by_the_clocks(self.now), self.now) && agree(utc, self.now) {
            // The earlier time that was accepted was the wrong one.
            self.offset = ClockOffset::default();
        }
        let target = self.by_the_clocks(self.now);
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

    /// A node has opened its session.
    pub fn record_node_count(&mut self, node: &NodeName, count: Option<ClockCount>) {
        if let Some(outage) = &mut self.outage
            && (outage.nodes.len() < MAX_NODES_ASKED || outage.nodes.contains_key(node))
        {
            outage.nodes.insert(node.clone(), count.map(|count| (count, self.last.monotonic)));
            self.advance(self.last);
        }
    }

    /// An operator's word that the clocks are right.
    pub fn accept(&mut self) {
        if self.state == ClockState::Disputed {
            let utc = self.last.utc.nearest(self.now);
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
    fn by_the_clocks(&self, guess: Time) -> Time {
        self.offset.to_ledger(self.last.utc.nearest(self.offset.to_utc(guess)))
    }

    /// Where to resume, if the count bears the wall clocks out. What a slew can make up is left to it.
    fn confirmed_by(&self, count: ClockCount) -> Option<Time> {
        let (clocks, doubt) = (self.by_the_clocks(count.now()), CLOCK_TOLERANCE + part(count.elapsed, DRIFT_RATIO));
        let slowed = part(count.elapsed, SLEW_RATIO).min(self.offset.ahead_at(self.offset.to_utc(count.synced_at)));
        let resume_at = if agree(count.now(), clocks) { count.now().min(clocks) } else { clocks };
        (count.now() - slowed - doubt..=count.now() + doubt).contains(&clocks).then_some(resume_at)
    }

    /// The controllers' counts come first, then the nodes', and the kernel's word only if there are neither.
    fn vouched_time(&self) -> Option<Time> {
        let outage = self.outage.as_ref()?;
        let is_ahead = |count: &ClockCount| count.now() > self.by_the_clocks(count.now());
        // One from before the last entry has missed a step.
        let is_usable = |count: &ClockCount| {
            self.confirmed_by(*count).is_some()
                || count.now() + CLOCK_TOLERANCE >= outage.last_entry
                    && (Some(count.epoch) == outage.epoch || !is_ahead(count))
        };
        let at_least = |count: &ClockCount| count.now() - part(outage.last_entry.since(count.synced_at), SLEW_RATIO);
        let aged = |(count, at): (ClockCount, Time)| count.after(self.last.monotonic.since(at));
        let mut nodes = Vec::from_iter(outage.nodes.values().flatten().copied().map(aged).filter(is_usable));
        nodes.sort_by_key(|count| std::cmp::Reverse(at_least(count)));

        let vouched = if let Some(count) = outage.controllers.map(aged).filter(is_usable) {
            self.confirmed_by(count).unwrap_or(at_least(&count))
        } else if let Some(confirmed) = nodes.iter().find_map(|&count| self.confirmed_by(count)) {
            confirmed
        } else if !nodes.is_empty() {
            // One node's word is enough for less than the clocks say. For more, it takes a majority's.
            let by_majority = nodes.get(outage.nodes_expected / 2);
            at_least(by_majority.or(nodes.last().filter(|count| !is_ahead(count)))?)
        } else if outage.nodes.len() >= outage.nodes_expected || outage.nodes_deadline <= self.last.monotonic {
            // With no offset, since that may have been accepted from a wrong clock.
            self.last.synchronised?
        } else {
            return None;
        };
        Some(vouched).filter(|vouched| vouched.since(self.now) <= outage.longest)
    }
}
