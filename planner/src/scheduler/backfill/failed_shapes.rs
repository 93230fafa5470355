//! Remembers which searches a pass need not repeat.

use std::collections::BTreeMap;

use berth_ledger::{Allocation, Span};

use crate::scheduler::queue::Shape;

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
