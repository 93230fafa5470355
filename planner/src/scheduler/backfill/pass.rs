//! One pass over the waiting work. It does a little in each tick, and goes on in the next.

use berth_ledger::work::Budget;

use super::failed_shapes::FailedShapes;
use super::serve_queue::{Goal, ServeLines};
use super::start_early::{MoveEarliest, StartBookings};
use crate::scheduler::sessions::NodeSessions;
use crate::scheduler::view::LedgerView;

#[derive(Default)]
pub struct Backfill {
    unfinished: Option<Pass>,
}

struct Pass {
    stage: Stage,
    /// False if only the queue has changed, so that nothing can start that could not before.
    capacity_freed: bool,
    failed: FailedShapes,
}

/// In the order in which they run.
enum Stage {
    /// Starts each booking that fits now.
    StartBookings(StartBookings),
    /// Places the earliest few bookings afresh.
    MoveEarliest(MoveEarliest),
    /// Starts the bookings that fit in the room which those moves have left.
    StartBookingsAgain(StartBookings),
    /// Books from the queue, within the bounds.
    BookQueued(ServeLines),
    /// Starts whatever else in the queue fits now.
    StartQueued(ServeLines),
}

impl Backfill {
    /// Goes on with the present pass, or begins one if anything has changed. True if the pass is unfinished.
    pub fn run(&mut self, view: &mut LedgerView, sessions: &NodeSessions, budget: Budget) -> bool {
        let Some(mut pass) = self.unfinished.take().or_else(|| Pass::begin(view)) else { return false };
        let has_more =
            budget.run(|| pass.step(view, sessions) || pass.next_stage(view).map(|next| pass.stage = next).is_some());
        self.unfinished = has_more.then_some(pass);
        has_more
    }
}

impl Pass {
    fn begin(view: &mut LedgerView) -> Option<Self> {
        let triggers = view.agenda_mut().take_backfill_triggers();
        let stage = if triggers.capacity_freed {
            Stage::StartBookings(StartBookings::new(view))
        } else if triggers.queue_changed {
            Stage::BookQueued(ServeLines::new(view, Goal::Book))
        } else {
            return None;
        };
        Some(Self { stage, capacity_freed: triggers.capacity_freed, failed: FailedShapes::default() })
    }

    /// False if the stage is done.
    fn step(&mut self, view: &mut LedgerView, sessions: &NodeSessions) -> bool {
        match &mut self.stage {
            Stage::StartBookings(stage) | Stage::StartBookingsAgain(stage) => {
                stage.step(view, sessions, &mut self.failed)
            }
            Stage::MoveEarliest(stage) => stage.step(view, sessions),
            Stage::BookQueued(stage) | Stage::StartQueued(stage) => stage.step(view, sessions, &mut self.failed),
        }
    }

    fn next_stage(&self, view: &LedgerView) -> Option<Stage> {
        match self.stage {
            Stage::StartBookings(_) => Some(Stage::MoveEarliest(MoveEarliest::default())),
            // A move frees capacity again. Without one, nothing fits that did not before.
            Stage::MoveEarliest(_) if view.agenda().has_capacity_freed() => {
                Some(Stage::StartBookingsAgain(StartBookings::new(view)))
            }
            Stage::MoveEarliest(_) | Stage::StartBookingsAgain(_) => {
                Some(Stage::BookQueued(ServeLines::new(view, Goal::Book)))
            }
            Stage::BookQueued(_) if self.capacity_freed => {
                Some(Stage::StartQueued(ServeLines::new(view, Goal::StartNow)))
            }
            Stage::BookQueued(_) | Stage::StartQueued(_) => None,
        }
    }
}
