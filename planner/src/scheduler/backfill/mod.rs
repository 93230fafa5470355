//! When capacity frees: start the bookings that fit now, move the first ones earlier, start those that then fit, and
//! serve the queue in fair-share order. A pass does a little at a time, and resumes.

mod bookings;
mod lines;

use std::collections::BTreeMap;

use berth_ledger::{Allocation, Span};
use bookings::{FitsNowStage, FrontStage};
use lines::{Goal, LinesStage};

use super::Scheduler;
use super::queue::Shape;

/// What one call may do before requests and heartbeats get their turn. A search counts as this many looks.
const MAX_EFFORT_PER_TICK: usize = 4096;
const SEARCH_EFFORT: usize = 64;

pub(crate) struct Pass {
    stage: Stage,
    /// False if only the queue has changed, so that nothing can start that could not before.
    capacity_freed: bool,
    failed_now: FailedShapes,
}

enum Stage {
    BeforeFront(FitsNowStage),
    Front(FrontStage),
    AfterFront(FitsNowStage),
    Lines(LinesStage),
}

/// The shortest limit with which each shape failed to start now: no longer one can do better.
#[derive(Default)]
pub(crate) struct FailedShapes(BTreeMap<Shape, Span>);

impl FailedShapes {
    fn rules_out(&self, allocation: &Allocation) -> bool {
        !self.0.is_empty()
            && self.0.get(&Shape::of(allocation)).is_some_and(|&limit| limit <= allocation.request().limit)
    }

    fn add(&mut self, allocation: &Allocation) {
        self.0.insert(Shape::of(allocation), allocation.request().limit);
    }
}

impl Scheduler {
    pub(crate) fn pull_forward(&mut self) {
        let Some(mut pass) = self.pass.take().or_else(|| self.new_pass()) else { return };
        let mut effort = 0;
        while effort < MAX_EFFORT_PER_TICK {
            let step = match &mut pass.stage {
                Stage::BeforeFront(stage) | Stage::AfterFront(stage) => {
                    self.start_next_booking(stage, &mut pass.failed_now)
                }
                Stage::Front(stage) => self.move_next_booking(stage),
                Stage::Lines(stage) => self.serve_next_line(stage, &mut pass.failed_now),
            };
            match (step, &pass.stage) {
                (Some(cost), _) => effort += cost,
                (None, Stage::BeforeFront(_)) => pass.stage = Stage::Front(FrontStage::default()),
                // A move sets the flag again. Without one, nothing fits that did not before.
                (None, Stage::Front(_)) if self.capacity_freed => {
                    pass.stage = Stage::AfterFront(self.bookings_by_age())
                }
                (None, Stage::Front(_) | Stage::AfterFront(_)) => pass.stage = Stage::Lines(self.line_up(Goal::Book)),
                (None, Stage::Lines(stage)) if stage.aim == Goal::Book && pass.capacity_freed => {
                    pass.stage = Stage::Lines(self.line_up(Goal::StartNow));
                }
                (None, Stage::Lines(_)) => return,
            }
        }
        self.pass = Some(pass);
    }

    fn new_pass(&mut self) -> Option<Pass> {
        let (capacity_freed, queue_moved) =
            (std::mem::take(&mut self.capacity_freed), std::mem::take(&mut self.queue_moved));
        let stage = match (capacity_freed, queue_moved) {
            (true, _) => Stage::BeforeFront(self.bookings_by_age()),
            (false, true) => Stage::Lines(self.line_up(Goal::Book)),
            (false, false) => return None,
        };
        Some(Pass { stage, capacity_freed, failed_now: FailedShapes::default() })
    }
}
