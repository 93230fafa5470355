//! The scheduler's own work in a turn: its stages, in order of urgency, each within its share of the budget.
//!
//! A stage takes one step at a time and keeps its place between turns. No place needs to survive a failover: a new
//! leader surveys the ledger, and finds all that is owed again.

use berth_ledger::work::Budget;
use berth_ledger::{Span, Time};

use super::backfill::Backfill;
use super::launches::LaunchWatch;
use super::liveness::SilenceWatch;
use super::preemption::PreemptionReview;
use super::recovery::Recovery;
use super::repair::Repairs;
use super::reservations::{self, ReservationWatch};
use super::retention::Retention;
use super::sessions::NodeSessions;
use super::timekeeping::Timekeeper;
use super::view::LedgerView;
use super::windows::{self, DueEnds, DueStarts};
use super::{liveness, waiting};

/// How often the slow checks run: for silent nodes, broken hardware and launches that never came. One such run is
/// called a round.
const ROUND_INTERVAL: Span = Span::from_millis(500);

pub(super) struct Stages {
    pub recovery: Recovery,
    silences: SilenceWatch,
    launches: LaunchWatch,
    repairs: Repairs,
    ends: DueEnds,
    starts: DueStarts,
    retention: Retention,
    reservations: ReservationWatch,
    preemption: PreemptionReview,
    backfill: Backfill,
    next_round: Time,
}

impl Stages {
    pub fn new(now: Time) -> Self {
        let (recovery, silences, launches, repairs, ends, starts, reservations, preemption, backfill) =
            Default::default();
        let (retention, next_round) = (Retention::new(now), now);
        Self {
            recovery,
            silences,
            launches,
            repairs,
            ends,
            starts,
            retention,
            reservations,
            preemption,
            backfill,
            next_round,
        }
    }

    /// Returns how soon to call it again without input.
    pub fn run(
        &mut self,
        view: &mut LedgerView,
        sessions: &mut NodeSessions,
        time: &Timekeeper,
        budget: Budget,
    ) -> Span {
        let now = time.now();
        let is_round = self.next_round <= now;
        if is_round {
            self.recovery.begin_round(view, sessions);
        }
        let mut has_more = self.recovery.run(view, sessions, budget.share());
        if self.recovery.has_news() {
            return Span::ZERO;
        }
        has_more |= liveness::apply_pending_reports(view, sessions, budget.share());
        if is_round {
            self.next_round = now + ROUND_INTERVAL;
            self.silences.begin_round(now, sessions);
        }
        has_more |= self.silences.run(view, sessions, budget.share());
        if is_round {
            self.pass_on_freed(view);
            self.launches.begin_round();
            self.repairs.begin_round(view, sessions);
            self.ends.begin_round();
            self.starts.begin_round();
            self.reservations.begin_round();
        }
        has_more |= self.launches.run(view, sessions, time, budget.share());
        has_more |= self.repairs.run(view, sessions, budget.share());

        if !time.is_disputed() {
            has_more |= self.ends.run(view, sessions, budget.share());
            has_more |= self.retention.prune_if_due(view);
        }
        has_more |= reservations::empty_ended(view, sessions, budget.share());
        self.pass_on_freed(view);
        let may_start = !time.is_disputed() || time.is_vouched_for();
        if may_start {
            has_more |= self.starts.run(view, sessions, time, budget.share());
        }
        has_more |= self.reservations.run(view, sessions, time, budget.share());

        has_more |= waiting::review(view, sessions, time, budget.share());
        self.pass_on_freed(view);
        has_more |= self.preemption.run(view, time, budget.share());
        // Fair-share order is right only once the whole queue is known.
        if !view.is_surveying() && !view.agenda().is_clearing() {
            has_more |= self.backfill.run(view, sessions, budget.share());
        }

        if has_more || view.agenda().has_urgent_work() || may_start && view.agenda().has_starts() {
            return Span::ZERO;
        }
        windows::next_edge(view).map_or(self.next_round, |edge| edge.min(self.next_round)).since(now)
    }

    fn pass_on_freed(&mut self, view: &mut LedgerView) {
        let freed = view.agenda_mut().take_freed();
        self.repairs.note_freed(&freed);
        self.starts.note_freed(&freed);
        self.preemption.note_freed(view, &freed);
    }
}
