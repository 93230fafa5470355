//! G4, from what users were told rather than from the promise that the ledger keeps.

use berth_ledger::{AllocationDiff, Phase, START_TOLERANCE, Start};

use super::checker::Checker;
use super::history::PromisedWindow;
use super::violation::Violation;
use crate::call::Op;
use crate::stats::Seen;

impl Checker {
    pub(super) fn check_promise(&mut self, AllocationDiff { before, after }: &AllocationDiff, asked: Option<&Op>) {
        let (id, options) = (after.id, &after.request().options);
        match asked {
            _ if options.preemptible => return,
            Some(Op::Hold(named) | Op::NewLimit(named, _))
                if after.phase == Phase::Queued
                    && (*named == id || options.task.is_some_and(|task| task.array == *named)) =>
            {
                self.promised.remove(&id);
            }
            Some(Op::Extend(named, _)) if *named == id => {
                self.promised
                    .get_mut(&id)
                    .zip(after.placement())
                    .into_iter()
                    .for_each(|(promised, now)| promised.0.end = now.window.end);
            }
            _ => {}
        }
        let earlier = before.as_ref().map_or(&[][..], |before| &before.exceptions);
        let excused = before.is_some() && after.exceptions != earlier;
        let was_booked = before.as_ref().filter(|before| matches!(before.phase, Phase::Booked(_)));
        let fixed = !after.submission.kind.is_job() || matches!(after.request().start, Start::At(_));
        self.stats.see_if(excused, Seen::PromisesExcused);
        if excused && self.is_undisturbed {
            self.violation(
                Violation::BrokenPromise,
                format!("allocation {id} is excused, though nothing has gone wrong"),
            );
        }
        if excused && !fixed {
            self.promised.remove(&id);
        }
        let has_started = after.attempt > before.as_ref().map_or(0, |before| before.attempt);
        let Some(placement) = after.placement().filter(|_| has_started || after.run().is_none()) else {
            if self.promised.remove(&id).is_some() && after.phase == Phase::Queued {
                self.violation(
                    Violation::BrokenPromise,
                    format!("allocation {id} lost its booking with no recorded cause"),
                );
            }
            return;
        };
        let moved = was_booked.is_some_and(|before| before.placement() != Some(placement));
        self.stats.see_if(moved, Seen::BookingsMoved);
        let (window, promised) =
            (placement.window, self.promised.entry(id).or_insert(PromisedWindow(placement.window)).0);
        let as_asked = match after.request().start {
            Start::Earliest => true,
            Start::NotBefore(time) => window.start >= time,
            Start::At(time) => window.start == time,
        };
        if !as_asked || window.start > promised.start || fixed && window != promised {
            self.violation(
                Violation::BrokenPromise,
                format!("allocation {id} was told {promised}, and is booked for {window}"),
            );
        }
        if let Some(run) = after.run() {
            self.promised.remove(&id);
            self.stats.see_if(fixed, Seen::FixedWindowsStarted);
            let may_be_late = fixed && !after.exceptions.is_empty();
            if run.started < window.start || run.started > promised.start + START_TOLERANCE && !may_be_late {
                self.violation(
                    Violation::BrokenPromise,
                    format!("allocation {id} was told {promised}, and started at {}", run.started),
                );
            }
        }
    }
}
