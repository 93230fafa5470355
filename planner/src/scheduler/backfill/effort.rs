//! Keeps a pass cheap: what each step costs, and which searches need not be repeated.

use std::collections::BTreeMap;

use berth_ledger::{Allocation, Span};

use crate::scheduler::queue::Shape;

/// The effort of looking at one allocation.
pub(super) const LOOK_EFFORT: usize = 1;
/// The effort of searching for one placement.
pub(super) const SEARCH_EFFORT: usize = 64;
/// What one tick may do before requests and heartbeats get their turn.
pub(super) const MAX_EFFORT_PER_TICK: usize = 4096;

/// The shortest limit with which each shape has failed to start now. No request with a longer limit can do better.
#[derive(Default)]
pub(super) struct FailedShapes(BTreeMap<Shape, Span>);

impl FailedShapes {
    pub fn rules_out(&self, allocation: &Allocation) -> bool {
        !self.0.is_empty()
            && self.0.get(&Shape::of(allocation)).is_some_and(|&limit| limit <= allocation.request().limit)
    }

    pub fn add(&mut self, allocation: &Allocation) {
        self.0.insert(Shape::of(allocation), allocation.request().limit);
    }
}
